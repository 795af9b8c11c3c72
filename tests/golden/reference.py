"""Trains the golden cases with PyTorch, in one process and in float64.

    python3 tests/golden/reference.py [CASE]...

A case starts as a folder with its cluster file. Whichever of data.csv, init.safetensors and
expected.safetensors it lacks are written. An expected file that exists is checked, never replaced.
Needs torch, safetensors, numpy and PyYAML.
"""

import sys
import zlib
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import torch
import yaml
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.optim import lr_scheduler

ROWS, FEATURES = 90, 5
TOLERANCE = 1e-6
ACTIVATIONS = {"linear": lambda x: x, "relu": torch.relu, "tanh": torch.tanh,
               "sigmoid": torch.sigmoid, "gelu": functional.gelu}
LOSSES = {"mse": functional.mse_loss, "mae": functional.l1_loss, "huber": functional.huber_loss,
          "cross_entropy": functional.cross_entropy,
          "binary_cross_entropy": functional.binary_cross_entropy_with_logits}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW,
              "adagrad": torch.optim.Adagrad, "rmsprop": torch.optim.RMSprop}
OPTION_NAMES = {"learning_rate": "lr", "epsilon": "eps",
                "initial_accumulator": "initial_accumulator_value"}
CYCLE_KEYS = ("pct_start", "div_factor", "final_div_factor")
OTHER_KEYS = ("name", "groups", "match", "clip_norm", "schedule", *CYCLE_KEYS)


class Net(torch.nn.Module):
    def __init__(self, inputs, layers):
        super().__init__()
        widths = [inputs] + [layer["units"] for layer in layers]
        self.layers = torch.nn.ModuleList(map(torch.nn.Linear, widths, widths[1:]))
        self.activations = [ACTIVATIONS[layer.get("activation", "linear")] for layer in layers]

    def forward(self, x):
        for layer, activation in zip(self.layers, self.activations):
            x = activation(layer(x))
        return x


def write_data(path, config, random):
    """Classes are unequal in size, errors fall on both sides of 1, and some weights are 0."""
    model = config["model"]
    columns = {f"x{i}": random.normal(size=ROWS) for i in range(FEATURES)}
    target = columns["x0"] - columns["x1"] * columns["x2"] + random.normal(size=ROWS) / 2
    if "cross_entropy" in model["loss"]:
        classes = max(model["layers"][-1]["units"], 2)
        target = np.digitize(target, np.quantile(target, 1 - 0.3 ** np.arange(1, classes)))
    if "weight" in config["data"]:
        columns[config["data"]["weight"]] = random.uniform(-0.3, 3, ROWS).clip(0)
    columns["y"] = target
    np.savetxt(path, np.column_stack(list(columns.values())), "%.4g", ",",
               header=",".join(columns), comments="")


def class_weights(setting, labels):
    counts = torch.bincount(labels)
    if setting == "balanced":
        return len(labels) / (len(counts) * counts.double())
    return torch.tensor([setting.get(label, 1) for label in range(len(counts))]).double()


def read_data(path, config):
    """Returns the features, the targets and each row's weight."""
    table = np.genfromtxt(path, np.float32, delimiter=",", names=True)
    columns = {name: torch.tensor(table[name].tolist()).double() for name in table.dtype.names}
    targets = columns.pop("y")
    weights = columns.pop(config["data"].get("weight"), torch.ones_like(targets))
    if "class_weight" in config["model"]:
        weights *= class_weights(config["model"]["class_weight"], targets.long())[targets.long()]
    by_class = config["model"]["loss"] == "cross_entropy"
    features = torch.column_stack(list(columns.values()))
    return features, targets.long() if by_class else targets[:, None], weights


def parameter_groups(net, groups):
    members = [[] for _ in range(len(groups) + 1)]
    for name, parameter in net.named_parameters():
        matching = (index for index, group in enumerate(groups)
                    if any(fnmatchcase(name, pattern) for pattern in group["match"]))
        members[next(matching, len(groups))].append(parameter)
    return [{"params": parameters, **options_of(group)}
            for parameters, group in zip(members, [*groups, {}])]


def options_of(section):
    return {OPTION_NAMES.get(key, key): value for key, value in section.items()
            if key not in OTHER_KEYS}


def scheduler_of(section, optimizer, steps):
    if section.get("schedule") == "one_cycle":
        return lr_scheduler.OneCycleLR(
            optimizer, [group["lr"] for group in optimizer.param_groups], steps,
            cycle_momentum=False, **{key: section[key] for key in CYCLE_KEYS if key in section})
    end = {"constant": 1, "linear": 0}[section.get("schedule", "constant")]
    return lr_scheduler.LinearLR(optimizer, 1, end, steps)


def train(net, config, data):
    """Returns the share of the steps that were clipped."""
    section, size = config["optimizer"], config["train"]["batch_size"]
    optimizer = OPTIMIZERS[section["name"]](parameter_groups(net, section.get("groups", [])),
                                            **options_of(section))
    loss = LOSSES[config["model"]["loss"]]
    batches = [batch for batch in zip(*(part.split(size) for part in data))
               if len(batch[0]) == size or not config["train"].get("drop_last")]
    batches *= config["train"]["epochs"]
    scheduler = scheduler_of(section, optimizer, len(batches))
    clipped = 0
    for features, targets, weights in batches:
        optimizer.zero_grad()
        (loss(net(features), targets, reduction="none").flatten() * weights).mean().backward()
        if limit := section.get("clip_norm"):
            clipped += torch.nn.utils.clip_grad_norm_(net.parameters(), limit) > limit
        optimizer.step()
        scheduler.step()
    return clipped / len(batches)


def complete(case):
    """Returns whether the case's expected weights are PyTorch's."""
    config = yaml.safe_load((case / f"{case.name}.yaml").read_text())
    table, init, expected = (
        case / name for name in ("data.csv", "init.safetensors", "expected.safetensors"))
    seed = zlib.crc32(case.name.encode())
    torch.manual_seed(seed)
    if not table.exists():
        write_data(table, config, np.random.default_rng(seed))
    data = read_data(table, config)
    net = Net(data[0].shape[1], config["model"]["layers"])
    if not init.exists():
        save_file(net.state_dict(), init)
    net.load_state_dict(load_file(init))
    clipped = train(net.double(), config, data)
    weights = net.float().state_dict()
    if not expected.exists():
        save_file(weights, expected)

    def distance(path):
        return max(float((weights[name] - other).abs().max())
                   for name, other in load_file(path).items())
    print(f"{case.name}: moved by {distance(init):.1e}, {distance(expected):.1e} from expected, "
          f"{clipped:.0%} of the steps clipped")
    return distance(expected) <= TOLERANCE


if __name__ == "__main__":
    folder = Path(__file__).parent
    cases = [folder / Path(name).name for name in sys.argv[1:]]
    cases = cases or sorted(path.parent for path in folder.glob("*/*.yaml"))
    sys.exit(0 if all([complete(case) for case in cases]) else 1)
