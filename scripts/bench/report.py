"""Turns results into tables, as plain text or as mdoc."""

import math
import statistics
from contextlib import suppress

from bench.case import Case, Round, Row
from bench.results import Results

HEADINGS = ["Measure", "Median", "Range", "Must", "Aim", "Slots, %"]


def number(value: float) -> str:
    """At least three significant digits, and no exponent."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{min(decimals, 3)}f}"


def values_of(row: Row, rounds: list[Round]) -> list[float]:
    values = []
    for samples in rounds:
        with suppress(KeyError):
            values.append(row.formula(samples))
    return values


def verdict(row: Row, bound: float | None, median: float) -> str:
    if bound is None:
        return ""
    met = median <= bound if row.at_most else median >= bound
    return f"{'<=' if row.at_most else '>='}{bound:g} {'met' if met else 'MISSED'}"


def shares(row: Row, rounds: list[Round]) -> str:
    runs = [samples[row.shares_of].slots for samples in rounds if row.shares_of in samples]
    totals = [sum(worker) for worker in zip(*runs)]
    return "/".join(f"{100 * total / sum(totals):.0f}" for total in totals)


def table(case: Case, results: Results) -> list[list[str]]:
    """The headings, and each row that has a figure. Columns that stay empty are left out."""
    lines = []
    for row in case.rows:
        if values := values_of(row, results.rounds):
            median = statistics.median(values)
            lines.append([row.label, f"{number(median)} {row.unit}".rstrip(),
                          f"{number(min(values))} to {number(max(values))}",
                          verdict(row, row.must, median), verdict(row, row.aim, median),
                          shares(row, results.rounds)])
    used = [column for column, cells in enumerate(zip(*lines)) if any(cells)]
    return [[line[column] for column in used] for line in [HEADINGS, *lines]] if lines else []


def notes(results: Results) -> list[str]:
    return ([f"{trial} skipped: {why}" for trial, why in results.skipped.items()]
            + [f"{trial} FAILED: {why}" for trial, why in results.failed.items()])


def as_text(case: Case, results: Results) -> str:
    lines = table(case, results)
    widths = [max(map(len, cells)) for cells in zip(*lines)]
    return "\n".join([
        f"{case.name}: {case.title} (rounds: {len(results.rounds)})",
        *("  " + "  ".join(map(str.ljust, line, widths)).rstrip() for line in lines),
        *(f"  {note}" for note in notes(results)), ""])


def setting_as_text(setting: dict[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in setting.items())


def mdoc_columns(lines: list[list[str]], headed: bool) -> list[str]:
    widest = " ".join(f'"{max(cells, key=len)}"' for cells in zip(*lines))
    items = [" Ta ".join(f'{"Sy " if headed and not index else ""}"{cell}"' if cell else r"\&"
                         for cell in line) for index, line in enumerate(lines)]
    return [f".Bl -column {widest}", *(f".It {item}" for item in items), ".El"]


def as_mdoc(case: Case, results: Results) -> str:
    """The figures alone: targets are for those who run the benchmark."""
    lines = [line[:3] for line in table(case, results)]
    return "\n".join([f'.\\" Results of {case.name} (rounds: {len(results.rounds)})',
                      *(f'.\\" {note.splitlines()[0]}' for note in notes(results)),
                      *(mdoc_columns(lines, headed=True) if lines else [])])


def setting_as_mdoc(setting: dict[str, str]) -> str:
    lines = [[name, value.replace('"', "'")] for name, value in setting.items()]
    return "\n".join(['.\\" The machine', *mdoc_columns(lines, headed=False)])
