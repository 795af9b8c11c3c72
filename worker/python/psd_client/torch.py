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

import contextlib
import syslog
from typing import Any, Callable, Collection, Iterable, Iterator, Mapping, Optional, Sequence

import torch

from ._client import Client, Slot, Work
from ._convert import RowCount, names
from ._errors import InvalidError, RefusedError
from ._handle import Warnings, log
from ._torch_embedding import Embedding, EmbeddingBag, load
from ._torch_evaluation import Evaluator, Figure, Score, to_float
from ._torch_loader import Loader, check_dataset, seed_others
from ._torch_state import ModelState
from ._torch_tables import Tables
from ._torch_watch import Watch, warn_of_large_embeddings, warn_of_lone_rows

__all__ = ["Embedding", "EmbeddingBag", "Worker", "load"]


class Worker:
    """One worker of a job. psd holds the optimizer, so the script has none.

    `validation` and `test` are each a row count and a function. The loop calls that with up to
    `evaluation_batch` row numbers, in eval mode and without autograd. It returns their mean loss,
    or a dict with "loss", the `metric`, any of the `means`, and "auc": (scores, labels).

    `statistics` names buffers and frozen parameters to be averaged over the slots, as batch-norm's
    are. The worker takes over `client`; by default it opens one from PSD_CONFIG and PSD_TASK.
    """

    def __init__(self, model: torch.nn.Module, rows: RowCount, *,
                 validation: Optional[tuple[RowCount, Score]] = None,
                 test: Optional[tuple[RowCount, Score]] = None, metric: Optional[str] = None,
                 means: Iterable[str] = (), evaluation_batch: int = 1024,
                 statistics: Collection[str] = (), metadata: Optional[Mapping[str, str]] = None,
                 data_digest: Optional[str] = None, client: Optional[Client] = None) -> None:
        self.model = model
        self.client = client or Client()
        self.slot: Optional[Slot] = None
        self._rows = rows
        self._loaders = contextlib.ExitStack()
        warnings = Warnings()
        try:
            self._state = ModelState(model, statistics)
            self._tables = Tables(self._state.anchors, self.client, warnings)
            self._watch = Watch(self._state, warnings)
            self._evaluator = Evaluator(model, self._state.constants, warnings, metric,
                                        evaluation_batch,
                                        {Work.VALIDATE: validation, Work.TEST: test})
            warn_of_large_embeddings(self._state, warnings)
            self._declare(
                metadata or {}, rows=rows, validation_rows=validation[0] if validation else 0,
                test_rows=test[0] if test else 0, metric=metric, means=names("means", means),
                data_digest=data_digest, tables=self._tables.declaration,
                build=f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads")
            warn_of_lone_rows(model, self.client, warnings)
            self._tables.attach()
        except BaseException:
            self.client.close()
            raise

    def _declare(self, metadata: Mapping[str, str], **common: Any) -> None:
        """A job that an older psd_client began accepts only the declaration which that gave."""
        try:
            return self.client.declare(**self._state.declaration(), **common,
                                       metadata={"format": "pt", **metadata})
        except RefusedError as error:
            refusals = [str(error)]
        try:
            self.client.declare(**self._state.flat_declaration(), **common, metadata=metadata)
        except RefusedError as error:
            refusals.append(str(error))
            if any("the first values" in refusal for refusal in refusals):
                raise RefusedError(
                    "the model's first values differ from the job's; in every worker, call "
                    "torch.manual_seed with the same number before building the model, or load "
                    "the same weights") from None
            raise RefusedError(refusals[0]) from None
        log(syslog.LOG_INFO, "the job was begun by an older psd_client or psd, and goes on as it "
            "began: any frozen and tied tensors travel in every step")

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """Counts as done only if the loop has ended and the block raised nothing."""
        self.slot = None
        self._state.detach()
        self._tables.detach()
        try:
            self._loaders.close()
        finally:
            self.client.__exit__(kind, error, traceback)

    @property
    def result(self) -> Optional[dict[str, Any]]:
        """The job's result, as --json prints it, once the loop has ended."""
        return self.client.result

    def slots(self) -> Iterator[torch.Tensor]:
        """Yields each training slot's row numbers, with the parameters fresh, the gradients zero
        and PyTorch's generator seeded. At the end the model holds what train.output does, but
        for the rows of embedding tables; see load()."""
        for slot in self._training_slots(self._seed):
            yield torch.from_numpy(slot.rows)

    def loader(self, dataset: Any, *, num_workers: int = 0,
               collate_fn: Optional[Callable[[list[Any]], Any]] = None,
               **options: Any) -> Iterator[Any]:
        """As slots(), but yields each slot's batch of `dataset`, which `num_workers` processes
        load ahead. The slot seeds PyTorch, NumPy and `random`, for loading and in the loop. The
        options are DataLoader's."""
        check_dataset(dataset, self._own_rows(self._rows))
        loader = Loader(dataset, self.client.preview, num_workers, collate_fn, options)
        self._loaders.callback(loader.close)

        def seed(value: int) -> None:
            self._seed(value)
            seed_others(value)

        def batches() -> Iterator[Any]:
            with contextlib.closing(loader):
                for slot in self._training_slots(seed):
                    batch = loader.batch(slot)
                    seed(slot.seed)  # Loading may have drawn numbers in this process.
                    yield batch

        return batches()

    def push(self, loss: Figure) -> None:
        """Hands in the parameters' gradients and the slot's mean loss."""
        if self.slot is None:
            raise InvalidError("there is no slot to push; slots() gives them")
        mean_loss = to_float("the loss", loss)
        self._watch.before_push()
        self._state.finish(self.slot.values, self.slot.gradients)
        gradients = self.slot.gradients
        self.slot = None  # First, as a second try would push rows twice.
        self._watch.see_gradients(gradients, has_rows=self._tables.finish())
        self.client.push(mean_loss)

    def _own_rows(self, rows: RowCount) -> int:
        return rows[self.client.task or 0] if isinstance(rows, Sequence) else rows

    def _seed(self, seed: int) -> None:
        if self._state.on_cpu:  # Seeding every kind of device takes far longer.
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def _training_slots(self, seed: Callable[[int], None]) -> Iterator[Slot]:
        """Answers the evaluation slots in between."""
        self._watch.before_load()
        self._evaluator.examine_rmse(self._own_rows)
        self._tables.hand_over()
        with self._watch.optimizers():
            for slot in self.client.slots():
                self._state.load(slot.values)
                self._tables.begin(slot)
                seed(slot.seed)
                if slot.work is not Work.TRAIN:
                    figures = self._evaluator.evaluate(slot)
                    self._tables.finish()
                    self.client.push(**figures)
                    continue
                self._watch.begin(slot)
                self._state.begin(slot.gradients)
                self.slot = slot
                yield slot
                self._watch.before_load()
        self._tables.end()
        # Without a digest it was stopped before it began, and psd does not wait for an extra.
        if self.result and self.result["weights_digest"] and not self.client.extra:
            values = self.client.values(frozen=False)
            self._state.load(values)
            self._watch.end(values)
