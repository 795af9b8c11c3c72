"""What a case is: trials, which are run once a round, and the rows computed from each round."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20


class Skipped(Exception):
    """This machine, or this run's options, leave a trial or a case out."""


class Failed(Exception):
    """A trial gave no figure that can be trusted."""


@dataclass(frozen=True)
class Bench:
    """What every trial may use."""

    build: Path
    scratch: Path  # Emptied after each case.
    smoke: bool
    link_mbit: int
    congestion: str  # TCP's congestion control on those links.
    click_steps: int  # In a trial of the case `sparse`.
    table_rows: int  # In the case `rows`.
    overrides: list[str]  # As --set takes them, for every psd job.
    isolated: bool  # Whether we are in a network namespace of our own.
    pythons: dict[str, str | Skipped]  # By framework.

    def size(self, real: int, smoke: int) -> int:
        return smoke if self.smoke else real

    def python(self, framework: str) -> str:
        python = self.pythons[framework]
        if isinstance(python, Skipped):
            raise python
        return python


@dataclass(frozen=True)
class Sample:
    figures: dict[str, float]
    slots: list[int] = field(default_factory=list)  # How many each worker did.
    versions: dict[str, str] = field(default_factory=dict)


Trials = dict[str, Callable[[], Sample]]
Round = dict[str, Sample]
Formula = Callable[[Round], float]  # Raises KeyError if a trial that it needs is absent.


@dataclass(frozen=True)
class Row:
    label: str
    unit: str
    formula: Formula
    must: float | None = None
    aim: float | None = None
    at_most: bool = False  # Whether `must` and `aim` are upper bounds.
    shares_of: str | None = None  # The trial whose workers' shares go beside the row.


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    trials: Callable[[Bench], AbstractContextManager[Trials]]
    rows: list[Row]
    frameworks: tuple[str, ...] = ()
    repeats: int = 5


def figure(trial: str, name: str, scale: float = 1) -> Formula:
    return lambda samples: samples[trial].figures[name] * scale


def ratio(above: str, below: str, name: str = "rate") -> Formula:
    return lambda samples: samples[above].figures[name] / samples[below].figures[name]


def rate_row(label: str, trial: str) -> Row:
    return Row(label, "steps/s", figure(trial, "rate"), shares_of=trial)
