"""The benchmark's command line."""

import argparse
import os
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from bench import frameworks, machine, network, report, results
from bench.case import ROOT, Bench, Case, Failed, Skipped
from bench.cases import CASES
from bench.rounds import run_case

CLICK_STEPS = 160
TABLE_ROWS = 50_000_000


def names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def cases(text: str) -> list[Case]:
    for name in names(text):
        if name not in CASES:
            raise argparse.ArgumentTypeError(f"no case {name}; there are {','.join(CASES)}")
    return [CASES[name] for name in names(text)]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text!r}; expected a whole number from 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench", description="See psd-performance(7).")
    add = parser.add_argument
    add("--build", type=Path, default=ROOT / "build", help="the folder with the programs")
    add("--cases", type=cases, default=list(CASES.values()), help=",".join(CASES))
    add("--trials", type=names, default=[], help="only these trials of each case")
    add("--repeats", type=positive, help="rounds, in place of each case's own number")
    add("--no-peers", action="store_true", help="leave PyTorch and TensorFlow out")
    add("--smoke", action="store_true", help="tiny sizes, to test the benchmark itself")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="for every psd job")
    add("--link-mbit", type=positive, default=200, help="the network case's link rate")
    add("--congestion", default="cubic", help="TCP's congestion control on those links")
    add("--click-steps", type=positive, default=CLICK_STEPS, help="in a trial of the sparse case")
    add("--table-rows", type=positive, default=TABLE_ROWS, help="in the rows case")
    add("--results", type=Path, help="the folder for the results")
    add("--show", choices=["text", "mdoc"], help="only print the saved results")
    arguments = parser.parse_args()
    arguments.build = arguments.build.resolve()
    # A quick look never replaces the figures of a full run.
    partial = (arguments.trials or arguments.no_peers or arguments.smoke or arguments.set
               or (arguments.click_steps, arguments.table_rows) != (CLICK_STEPS, TABLE_ROWS))
    default = arguments.build / "bench" / ("partial" if partial else "results")
    arguments.results = arguments.results or default
    return arguments


def prepare(arguments: argparse.Namespace) -> Bench:
    needed = {framework for case in arguments.cases for framework in case.frameworks}
    pythons = {name: Skipped("the peers were left out") if arguments.no_peers
               else frameworks.find_python(name, arguments.build) for name in needed}
    isolated = network.isolate()  # Only now: installing a peer needs the real network.
    if not isolated:
        pythons = dict.fromkeys(needed, Skipped(
            "the peers listen on every address, and there is no privilege to isolate them"))
    return Bench(build=arguments.build, scratch=arguments.build / "bench", smoke=arguments.smoke,
                 link_mbit=arguments.link_mbit, congestion=arguments.congestion,
                 click_steps=arguments.click_steps, table_rows=arguments.table_rows,
                 overrides=arguments.set, isolated=isolated, pythons=pythons)


def measure(arguments: argparse.Namespace) -> int:
    bench = prepare(arguments)
    bench.scratch.mkdir(exist_ok=True)
    description, status = machine.describe(bench), 0
    setting = dict(description)
    for case in arguments.cases:
        outcome = results.Results(case.name, description, sys.argv[1:])
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=bench.scratch) as scratch:
            run_case(replace(bench, scratch=Path(scratch)), case, outcome,
                     arguments.repeats or case.repeats, arguments.trials)
        results.save(outcome, arguments.results)
        print(report.as_text(case, outcome), flush=True)
        setting |= outcome.setting()
        status |= bool(outcome.failed)
    print(report.setting_as_text(setting | {"saved in": str(arguments.results)}))
    return status


def show(arguments: argparse.Namespace) -> int:
    mdoc = arguments.show == "mdoc"
    setting: dict[str, str] = {}
    for case in arguments.cases:
        if (path := arguments.results / f"{case.name}.json").exists():
            saved = results.load(path)
            print((report.as_mdoc if mdoc else report.as_text)(case, saved))
            setting = saved.setting() | setting
    if not setting:
        raise Failed(f"no results in {arguments.results}; run `make bench` first")
    print((report.setting_as_mdoc if mdoc else report.setting_as_text)(setting))
    return 0


def main() -> int:
    arguments = parse_arguments()
    os.environ["PATH"] += ":/usr/sbin:/sbin"  # For tc.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return show(arguments) if arguments.show else measure(arguments)
    except (Failed, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
