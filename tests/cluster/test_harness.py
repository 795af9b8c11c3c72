"""The harness lets no crash pass, however well the job recovers from it."""

import signal

import pytest

from harness import BUILD, Job, training


def launch_with_one_death(job, name):
    script = f'[ -e died ] && exec "{BUILD}/psd-worker" train; touch died; kill -{name} $$'
    launcher = job.launch("--", "sh", "-c", script, prefix=["prlimit", "--core=0"])
    assert launcher.result()["state"] == "finished"


@pytest.mark.parametrize("name, expected, words", [("KILL", 0, "explains 0 of these"),
                                                   ("SEGV", 1, "crashed")])
def test_a_restart_that_no_fault_explains_fails_the_test(tmp_path, name, expected, words):
    job = Job(tmp_path, training(workers=1))
    job.expect_restarts(expected)
    with pytest.raises(AssertionError, match=words), job:
        launch_with_one_death(job, name)


def test_a_declared_restart_passes(make_job):
    job = make_job(training(workers=1))
    job.expect_restarts(1)
    launch_with_one_death(job, "KILL")


def test_only_a_signal_that_the_test_sent_may_end_a_process(tmp_path):
    with pytest.raises(AssertionError, match="unbidden died of signal 9"):
        with Job(tmp_path, training()) as job:
            job.spawn("bidden", ["sleep", "1000"]).signal(signal.SIGTERM)
            job.spawn("unbidden", ["sh", "-c", "kill -KILL $$"]).wait(None)
