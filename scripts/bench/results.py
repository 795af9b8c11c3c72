"""A case's raw samples, as they are saved. Rows are computed from them when they are printed."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bench.case import Failed, Round, Sample

FORMAT_VERSION = 1


@dataclass
class Results:
    case: str
    machine: dict[str, str]
    options: list[str]
    rounds: list[Round] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # Reasons, by trial.
    failed: dict[str, str] = field(default_factory=dict)

    def setting(self) -> dict[str, str]:
        """The machine, and the versions that the trials reported."""
        return self.machine | {name: version for samples in self.rounds
                               for sample in samples.values()
                               for name, version in sample.versions.items()}


def save(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"{results.case}.tmp"
    draft.write_text(json.dumps({"version": FORMAT_VERSION, **asdict(results)}, indent=1) + "\n")
    draft.replace(draft.with_suffix(".json"))


def load(path: Path) -> Results:
    try:
        saved = json.loads(path.read_text())
        if saved.pop("version") != FORMAT_VERSION:
            raise ValueError(f"its version is not {FORMAT_VERSION}")
        saved["rounds"] = [{trial: Sample(**sample) for trial, sample in samples.items()}
                           for samples in saved["rounds"]]
        return Results(**saved)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise Failed(f"cannot read {path}: {error}; run the case again") from error
