# mypy: disable-error-code="import"
"""Trains a PyTorch module through psd. See psd_client(3).

    torch.manual_seed(1)
    model = build()
    with Worker(model, rows=len(x)) as worker:
        for rows in worker.slots():
            loss = cross_entropy(model(x[rows]), y[rows])
            loss.backward()
            worker.push(loss)
"""

from typing import Any, Callable, Collection, Iterator, Mapping, Optional, Union

import numpy as np
import torch

from ._client import Client, Slot, Work
from ._convert import RowCount, count
from ._errors import InvalidError
from ._torch_state import ModelState

__all__ = ["Worker"]

Figure = Union[float, torch.Tensor]
Score = Callable[[torch.Tensor], Union[Figure, tuple[Figure, Figure]]]


def to_float(what: str, figure: Figure) -> float:
    if not isinstance(figure, torch.Tensor):
        return float(figure)
    if figure.numel() != 1:
        raise InvalidError(f"{what} has shape {tuple(figure.shape)}; expected one number, the "
                           "mean over the rows")
    return float(figure.item())


class Worker:
    """One worker of a job. psd holds the optimizer, so the script has none.

    `validation` and `test` are each a row count and a function. slots() calls that with up to
    `evaluation_batch` row numbers, in eval mode and without autograd. It returns their mean loss
    or, if there is a `metric`, the loss and the metric as Client.push takes them.

    `statistics` names buffers to be averaged over the slots, as batch-norm's are. The worker takes
    over `client`; by default it opens one from PSD_CONFIG and PSD_TASK.
    """

    def __init__(self, model: torch.nn.Module, rows: RowCount, *,
                 validation: Optional[tuple[RowCount, Score]] = None,
                 test: Optional[tuple[RowCount, Score]] = None, metric: Optional[str] = None,
                 evaluation_batch: int = 1024, statistics: Collection[str] = (),
                 metadata: Optional[Mapping[str, str]] = None, data_digest: Optional[str] = None,
                 client: Optional[Client] = None) -> None:
        self.model = model
        self.client = client or Client()
        self.slot: Optional[Slot] = None
        self._evaluation_batch = evaluation_batch
        try:
            if count("evaluation_batch", evaluation_batch) == 0:
                raise InvalidError("evaluation_batch is 0; expected at least one row")
            self._scores = {work: self._score_of(pair) for work, pair in
                            ((Work.VALIDATE, validation), (Work.TEST, test)) if pair is not None}
            self._state = ModelState(model, statistics)
            self.client.declare(
                self._state.first_values(), rows, untrained=self._state.untrained_names(),
                validation_rows=validation[0] if validation else 0,
                test_rows=test[0] if test else 0, metric=metric, metadata=metadata,
                data_digest=data_digest,
                build=f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
        except BaseException:
            self.client.close()
            raise

    @staticmethod
    def _score_of(pair: tuple[RowCount, Score]) -> Score:
        if not isinstance(pair, tuple) or len(pair) != 2 or not callable(pair[1]):
            raise InvalidError("validation and test are each a pair: a row count and a function")
        return pair[1]

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """Counts as done only if the loop has ended and the block raised nothing."""
        self.slot = None
        self._state.detach()
        self.client.__exit__(kind, error, traceback)

    @property
    def result(self) -> Optional[dict[str, Any]]:
        """The job's result, as --json prints it, once the loop has ended."""
        return self.client.result

    def slots(self) -> Iterator[torch.Tensor]:
        """Yields each training slot's row numbers, with the parameters fresh, the gradients zero
        and PyTorch's generator seeded. At the end the model holds what train.output does."""
        for slot in self.client.slots():
            self._state.load(slot.values)
            if self._state.on_cpu:  # Seeding every kind of device takes far longer.
                torch.default_generator.manual_seed(slot.seed)
            else:
                torch.manual_seed(slot.seed)
            if slot.work is Work.TRAIN:
                self._state.begin(slot.gradients)
                self.slot = slot
                yield torch.from_numpy(slot.rows)
            else:
                self.client.push(*self._evaluate(slot))
        if self.result and self.result["weights_digest"]:  # Else it was stopped before it began.
            self._state.load(self.client.values())

    def push(self, loss: Figure) -> None:
        """Hands in the parameters' gradients and the slot's mean loss."""
        if self.slot is None:
            raise InvalidError("there is no slot to push; slots() gives them")
        mean_loss = to_float("the loss", loss)
        self._state.finish(self.slot.values, self.slot.gradients)
        self.slot = None
        self.client.push(mean_loss)

    def _evaluate(self, slot: Slot) -> list[float]:
        batches = torch.from_numpy(slot.rows).split(self._evaluation_batch)
        modes = [(module, module.training) for module in self.model.modules()]
        self.model.eval()
        try:
            with torch.no_grad():
                scores = [self._scores[slot.work](rows) for rows in batches]
        finally:
            for module, training in modes:
                module.training = training
        figures = [[to_float("an evaluation's result", figure)
                    for figure in (score if isinstance(score, tuple) else (score,))]
                   for score in scores]
        return list(np.average(figures, axis=0, weights=[len(rows) for rows in batches]))
