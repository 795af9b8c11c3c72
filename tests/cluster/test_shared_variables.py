"""Shared variables through psctl."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import FULL, serving

STORE = {"variables": {"a": 8, "b": [5.0, 1.5]}, "shutdown": "never", "state.dir": "state"}
COUNTERS = {"global_step": 0, "epoch": 0}


@pytest.fixture
def job(make_job):
    return make_job(serving(STORE))


def test_clients_that_take_turns_count_on_across_kills(job):
    seen = []
    for _ in range(3):
        psd = job.psd()
        seen += [job.psctl("add", "a", 5).wait().out for _ in range(2)]
        psd.kill()
    assert seen == ["13\n", "18\n", "23\n", "28\n", "33\n", "38\n"]


def test_every_add_counts_once_while_psd_is_killed(job):
    clients, adds, kills = (8, 1000, 100) if FULL else (8, 25, 5)
    job.configure({"variables.a": 0})
    sums = []

    def count():
        for _ in range(adds):
            sums.append(job.ask("add", "a", 1))

    psd = job.psd()
    with ThreadPoolExecutor(clients) as pool:
        counters = [pool.submit(count) for _ in range(clients)]
        for kill in range(1, kills + 1):
            due = kill * clients * adds // (kills + 1)
            job.wait_until(lambda: len(sums) >= due, f"{due} adds")
            psd.kill()
            psd = job.psd()
        for counter in counters:
            counter.result()
    assert sorted(sums) == list(range(1, clients * adds + 1))
    assert job.ask("get", "a") == clients * adds


def test_numbers_and_arrays(job):
    job.psd()
    assert job.ask("add", "a", -0.5) == 7.5
    assert job.ask("add", "b", "[1, 0.25]") == [6, 1.75]
    assert job.ask("add", "b", 1) == [7, 2.75]
    assert job.ask("set", "new name", 0.1) == 0.1
    variables = {**COUNTERS, "a": 7.5, "b": [7, 2.75], "new name": 0.1}
    assert job.ask("list") == {"variables": variables, "model": {}}


@pytest.mark.parametrize("arguments, words", [
    (["get", "c"], 'no variable "c"'),
    (["add", "c", 1], 'no variable "c"'),
    (["add", "b", "[1, 2, 3]"], "array of 3"),
    (["add", "large", 1e308], "would not be finite"),
    (["set", "a", "eight"], "eight"),
    (["set", "global_step", 1], "can only be read"),
], ids=lambda value: "-".join(map(str, value)) if isinstance(value, list) else "")
def test_a_bad_request_changes_nothing(job, arguments, words):
    job.configure({"variables.large": 1e308})
    job.psd()
    assert words in job.psctl(*arguments).error(2)
    assert job.ask("list")["variables"] == {**COUNTERS, "a": 8, "b": [5, 1.5], "large": 1e308}


@pytest.mark.parametrize("state_dir, expected", [("state", 13), (None, 8)])
def test_values_outlive_a_restart_only_with_a_state_directory(job, state_dir, expected):
    job.configure({"state": state_dir and {"dir": state_dir}})
    psd = job.psd()
    assert job.ask("add", "a", 5) == 13
    psd.signal(signal.SIGTERM)
    psd.wait(0)
    job.psd()
    assert job.ask("get", "a") == expected
