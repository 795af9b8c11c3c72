"""Runs a case: every trial once a round, so that a drift in the machine's speed hits all alike."""

import sys
import time
from collections.abc import Callable

from bench.case import Bench, Case, Failed, Sample, Skipped, Trials
from bench.results import Results


def run_trial(results: Results, name: str, trial: Callable[[], Sample]) -> None:
    started_at = time.monotonic()
    try:
        sample = results.rounds[-1][name] = trial()
        outcome = f"{sample.figures['rate']:.1f} steps/s" if "rate" in sample.figures else "done"
    except Skipped as reason:
        results.skipped[name], outcome = str(reason), "skipped"
    except (Failed, OSError) as error:
        results.failed[name], outcome = str(error), "FAILED"
    print(f"bench: {results.case}, round {len(results.rounds)}, {name}: {outcome}"
          f" ({time.monotonic() - started_at:.1f} s)", file=sys.stderr)


def choose(trials: Trials, wanted: list[str]) -> list[str]:
    chosen = [name for name in trials if name in wanted or not wanted]
    if not chosen:
        raise Skipped(f"none was chosen of {','.join(trials)}")
    return chosen


def run_case(bench: Bench, case: Case, results: Results, repeats: int, wanted: list[str]) -> None:
    """Fills in `results`. A trial that has failed or was skipped is not tried again."""
    try:
        with case.trials(bench) as trials:
            names = choose(trials, wanted)
            for _ in range(repeats):
                results.rounds.append({})
                for name in names:
                    if name not in results.skipped | results.failed:
                        run_trial(results, name, trials[name])
                names.reverse()  # No trial always runs in the wake of the same other.
    except Skipped as reason:
        results.skipped["every trial"] = str(reason)
    except (Failed, OSError) as error:
        results.failed["every trial"] = str(error)
