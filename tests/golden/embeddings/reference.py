"""Trains the golden cases of embedding tables with PyTorch, in one process and in float64.

    python3 tests/golden/embeddings/reference.py

cases.json has each case's `optimizer`. Whichever of data.csv, init.safetensors and CASE.safetensors
are missing are written. One that exists is checked, never replaced. Needs torch, safetensors and
numpy.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.optim import lr_scheduler

FOLDER = Path(__file__).parent
ROWS, BATCH, EPOCHS = 60, 14, 3
WIDTHS = {"user": 19, "item": 4}
TOLERANCE = 1e-6


class RowwiseAdagrad(torch.optim.Optimizer):
    """Keeps one sum for each row, of the mean of its gradient's squares."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        group, = self.param_groups
        for table in group["params"]:
            sums = self.state[table].setdefault("sums", table.new_zeros(len(table)))
            gradient = table.grad.coalesce()
            for row, values in zip(gradient.indices()[0], gradient.values()):
                sums[row] += values.square().mean()
                table[row] -= group["lr"] * values / (sums[row].sqrt() + 1e-10)


OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}
ROW_OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.SparseAdam,
                  "adagrad": torch.optim.Adagrad, "rowwise_adagrad": RowwiseAdagrad}
OPTION_NAMES = {"learning_rate": "lr", "epsilon": "eps",
                "initial_accumulator": "initial_accumulator_value"}


def write_inputs():
    """Some ids are common and some rare, and each table's last is never used."""
    random = np.random.default_rng(1)
    first, columns = {"bias": torch.zeros(1)}, []
    for name, width in WIDTHS.items():
        ids = np.array([-2**63, -1, 0, 2**63 - 1, *random.integers(-2**62, 2**62, 9)])
        chances = 1 / np.arange(1, len(ids))
        columns.append(random.choice(ids[:-1], ROWS, p=chances / chances.sum()))
        first[f"{name}.keys"] = torch.tensor(np.sort(ids))
        first[f"{name}.weight"] = torch.tensor(random.uniform(-1, 1, (len(ids), width))).float()
        first[f"{name}_mix"] = torch.tensor(random.normal(0, width**-0.5, width)).float()
    lines = [f"{user},{item},{random.normal():.3f}\n" for user, item in zip(*columns)]
    (FOLDER / "data.csv").write_text("".join(["user,item,y\n", *lines]))
    save_file(first, FOLDER / "init.safetensors")


def optimizer_of(kinds, section, parameters):
    options = {OPTION_NAMES[key]: value for key, value in section.items() if key in OPTION_NAMES}
    if "beta1" in section:
        options["betas"] = section["beta1"], section["beta2"]
    return kinds[section["name"]](parameters, **options)


def clip(parameters, limit):
    """clip_grad_norm_ takes no sparse gradient, so it works on dense copies. Returns the factor."""
    copies = [torch.zeros_like(parameter) for parameter in parameters]
    for copy, parameter in zip(copies, parameters):
        copy.grad = parameter.grad.to_dense().clone()
    torch.nn.utils.clip_grad_norm_(copies, limit)
    factor = copies[0].grad.norm() / parameters[0].grad.norm()
    for parameter in parameters:
        parameter.grad *= factor
    return factor


def train(section, first, data):
    """Returns the model, and the share of the steps that were clipped."""
    model = {name: tensor.double().requires_grad_() if tensor.is_floating_point() else tensor
             for name, tensor in first.items()}
    dense = [model["bias"], *(model[f"{name}_mix"] for name in WIDTHS)]
    tables = [model[f"{name}.weight"] for name in WIDTHS]
    optimizers = [optimizer_of(OPTIMIZERS, section, dense),
                  optimizer_of(ROW_OPTIMIZERS, section["embeddings"], tables)]
    batches = [data[start:start + BATCH] for start in range(0, ROWS, BATCH)] * EPOCHS
    schedulers = [lr_scheduler.OneCycleLR(it, it.defaults["lr"], len(batches), cycle_momentum=False)
                  for it in optimizers if section.get("schedule") == "one_cycle"]
    clipped = 0
    for batch in batches:
        user, item = (torch.nn.functional.embedding(
            torch.searchsorted(model[f"{name}.keys"], torch.tensor(batch[name].tolist())),
            model[f"{name}.weight"], sparse=True) @ model[f"{name}_mix"] for name in WIDTHS)
        (user * item + model["bias"] - torch.tensor(batch["y"].tolist())).square().mean().backward()
        if "clip_norm" in section:
            clipped += clip(dense + tables, section["clip_norm"]) < 1
        for stepper in optimizers + schedulers:
            stepper.step()
        for optimizer in optimizers:
            optimizer.zero_grad()
    trained = {name: tensor.detach().to(first[name].dtype) for name, tensor in model.items()}
    return trained, clipped / len(batches)


def complete(case, section):
    """Returns whether the case's expected model is PyTorch's."""
    first, expected = load_file(FOLDER / "init.safetensors"), FOLDER / f"{case}.safetensors"
    data = np.loadtxt(FOLDER / "data.csv", [("user", "i8"), ("item", "i8"), ("y", "f4")],
                      delimiter=",", skiprows=1)
    model, clipped = train(section, first, data)
    if not expected.exists():
        save_file(model, expected)

    def distance(other, names):
        return max(float((model[name] - other[name]).abs().max()) for name in names)
    error = distance(load_file(expected), model)
    print(f"{case}: rows moved by {distance(first, ['user.weight', 'item.weight']):.1e}, "
          f"{error:.1e} from expected, {clipped:.0%} of the steps clipped")
    return error <= TOLERANCE


if __name__ == "__main__":
    if not (FOLDER / "data.csv").exists():
        write_inputs()
    cases = json.loads((FOLDER / "cases.json").read_text())
    sys.exit(0 if all([complete(*case) for case in cases.items()]) else 1)
