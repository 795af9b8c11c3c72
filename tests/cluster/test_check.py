"""psd --check, and the files in config/."""

import pytest

from harness import BUILD, ROOT, serving, training

SHIPPED = sorted((ROOT / "config").rglob("*.yaml"))


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_every_shipped_file_loads(make_job, path):
    check = make_job(serving()).spawn("psd", [BUILD / "psd", "-c", path, "--check", "--json"])
    assert check.result()["job"] == path.stem
    assert check.log == ""


def test_check_resolves_the_job_and_writes_nothing(make_job):
    job = make_job(training({"state.dir": "state"}))
    before = set(job.folder.iterdir())
    resolved = job.psd(None, "--check", "--json", "--run-dir", "elsewhere",
                       changes={"model.layers.0.units": 7}).result()
    assert resolved["sync"]["slots"] == 2
    assert resolved["optimizer"]["beta2"] == 0.999
    assert resolved["model"]["layers"][0]["units"] == 7
    assert resolved["data"]["train"] == str(job.folder / "data.csv")
    assert resolved["state"]["dir"] == str(job.folder / "elsewhere/state")
    assert set(job.folder.iterdir()) == before


def test_what_check_prints_is_the_same_job(make_job):
    job = make_job(training())
    printed = job.psd(None, "--check").wait().out
    job.file.write_text(printed)
    assert job.psd(None, "--check").wait().out == printed
    assert job.run()["weights_digest"] == make_job(training()).run()["weights_digest"]


def test_check_finds_a_mistake(make_job):
    check = make_job(training({"optimizer.name": "adom"})).psd(None, "--check")
    message = check.error(2)
    assert "adom" in message and "adam" in message
    assert check.out == ""


@pytest.mark.parametrize("program", ["psd", "psd-worker", "psctl"])
def test_help_and_version_need_no_file(make_job, program):
    job = make_job(serving())
    assert f"Usage: {program} " in job.spawn(program, [BUILD / program, "--help"]).wait().out
    assert job.spawn(program, [BUILD / program, "--version"]).wait().out.startswith(program)
