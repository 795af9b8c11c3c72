"""The benchmark's driver: its arithmetic on made-up samples, and one real run with no peers."""

import json
import os
import re
import subprocess
import sys

from harness import BUILD, ROOT

SAVED = ROOT / "tests" / "fixtures" / "bench-v1"


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "bench", "--build", BUILD, *arguments],
                          env={**os.environ, "PYTHONPATH": str(ROOT / "scripts")},
                          capture_output=True, text=True, timeout=300)


def cells(output, label):
    rows = [re.split(r"  +", line.strip()) for line in output.splitlines()]
    return next(row[1:] for row in rows if row[0] == label)


def test_ratios_are_taken_within_a_round_and_judged_on_their_median():
    output = bench("--show", "text", "--results", SAVED).stdout
    assert cells(output, "psd") == ["4,000 steps/s", "3,000 to 9,000", "40/20/20/20"]
    assert cells(output, "psd / DDP") == ["20.0 x", "10.0 to 30.0", ">=10 met", ">=40 MISSED"]
    assert cells(output, "idlest worker / even share") == ["80.0 %", "80.0 to 80.0", ">=95 MISSED"]
    assert "tcp skipped: a reason" in output


def test_saved_results_print_as_mdoc():
    lines = bench("--show", "mdoc", "--results", SAVED).stdout.splitlines()
    assert r'.It "psd / DDP" Ta "20.0 x" Ta "10.0 to 30.0"' in lines


def test_a_run_saves_its_samples_and_says_what_it_left_out(tmp_path):
    done = bench("--cases", "tiny", "--smoke", "--no-peers", "--repeats", "2",
                 "--results", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    saved = json.loads((tmp_path / "tiny.json").read_text())
    assert [list(samples) for samples in saved["rounds"]] == [["shm", "tcp"], ["tcp", "shm"]]
    assert sum(saved["rounds"][0]["shm"]["slots"]) == 200 * 4
    assert list(saved["skipped"]) == ["ddp"]


def test_a_failed_trial_fails_the_run_and_shows_why(tmp_path):
    done = bench("--cases", "tiny", "--smoke", "--no-peers", "--set", "train.no_such_key=1",
                 "--results", tmp_path)
    assert done.returncode == 1
    assert "shm FAILED" in done.stdout and "no_such_key" in done.stdout
