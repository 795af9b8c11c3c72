"""Embedding tables in the state directory, and as psctl and the metrics show them."""

import json
import os
import random
import re
import shutil
import subprocess
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from faults import advance
from harness import DEADLINE_SECONDS, ROOT, changed, training

FIXTURE = ROOT / "tests/fixtures/embeddings-v1"
USERS, ITEMS = "embeddings.user", "embeddings.item"
JOB = {"sync.slots": 2, "model.embeddings": {"columns": ["user", "item"], "dim": 3},
       "train.batch_size": 10, "train.epochs": 2, "state": {"dir": "state", "every_steps": 5}}
LONG = {"train.epochs": 10**7, "state": None}
STOPPING = {"model.embeddings.min_count": 2, "model.embeddings.expire_steps": 15,
            "optimizer.embeddings.learning_rate": 0.5, "data.validation_split": 0.2,
            "train.epochs": 50, "train.early_stopping": {"patience": 2}}


def prepared(make_job, changes=None, shards=2):
    """An epoch is 20 steps. Users are numbers from -20, and items are words."""
    job = make_job(changed(training(JOB, shards=shards, workers=1), changes))
    generator = random.Random(1)
    rows = (f"{generator.randrange(-20, 40)},item{generator.randrange(9)},{generator.random():.2f},"
            f"{generator.random():.2f}\n" for _ in range(200))
    (job.folder / "data.csv").write_text("user,item,x,y\n" + "".join(rows))
    return job


def exported(job, *flags):
    step = job.ask("export", "copy.safetensors", *flags)["step"]
    return step, (job.folder / "copy.safetensors").read_bytes()


@pytest.fixture(scope="module")
def served(make_module_job):
    """A job that has finished, and whose shards are still up."""
    job = prepared(make_module_job, {"shutdown": "never", "metrics.listen": ["127.0.0.1:0"] * 2})
    job.shards = job.start_shards()
    job.finish([], job.start_workers())
    return job


@pytest.fixture(scope="module")
def longer_model(make_module_job):
    job = prepared(make_module_job, {"train.epochs": 3, "state": None}, shards=1)
    job.run()
    return job.model()


def test_both_exports_have_the_bytes_of_the_output(served):
    assert exported(served) == exported(served, "--offline") == (40, served.model())


def test_an_export_in_mid_training_is_the_model_of_its_step(make_job):
    job = prepared(make_job, LONG, shards=3)
    job.start()
    job.wait_step(30)
    step, model = exported(job)
    job.wait_step(step + 1)
    job.close()
    plain = prepared(make_job, {**LONG, "train.steps": step}, shards=1)
    plain.run()
    assert model == plain.model()


def test_exports_under_early_stopping_have_the_best_epoch(make_job):
    job = prepared(make_job, {**STOPPING, "shutdown": "never"})
    job.start_shards()
    result = job.finish([], job.start_workers())
    assert result["state"] == "early_stopped"
    assert exported(job)[1] == exported(job, "--offline")[1] == job.model()


@pytest.mark.parametrize("source", [[], ["--model", "model.safetensors"]])
def test_rows_are_printed_exactly(served, source):
    weights = served.weights()
    stored = dict(zip(weights[f"{USERS}.keys"].tolist(), weights[f"{USERS}.weight"].tolist()))
    asked = [*range(-150, 150), 7, 7]  # More than one request takes.
    rows = served.ask("rows", USERS, *asked, *source)["rows"]
    assert [(row["id"], row["key"]) for row in rows] == [(str(key), key) for key in asked]
    assert [row["values"] and np.float32(row["values"]).tolist() for row in rows] \
        == [stored.get(key) for key in asked]
    assert {row.get("step") for row in rows} == {None if source else 40}

    lines = served.psctl("rows", ITEMS, "item3", "new\nitem", *source).wait().out.splitlines()
    assert np.float32(json.loads(lines[0].removeprefix("item3\t"))).tolist() \
        in weights[f"{ITEMS}.weight"].tolist()
    assert lines[1:] == ["new\\x0aitem\tno row"]
    assert "no embedding table" in served.psctl("rows", "user", 1, *source).error(2)


def test_status_list_and_metrics_show_each_table(served):
    counts = {name: len(served.weights()[f"{name}.keys"]) for name in (USERS, ITEMS)}
    status = served.wait_status(
        lambda status: {table["name"]: table["rows"] for table in status["tables"]} == counts)
    assert served.ask("list")["tables"] == {USERS: 3, ITEMS: 3}
    assert re.search(rf"^ +3 +9 +[\d.]+ \w*B  {ITEMS}$", served.psctl("status").wait().out, re.M)
    url = served.shards[0].wait_log(r"metrics at (\S+)")[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=DEADLINE_SECONDS) as reply:
        lines = reply.read().decode().splitlines()
    for table in status["tables"]:
        for figure in ("rows", "bytes"):
            assert f'psd_table_{figure}{{table="{table["name"]}"}} {table[figure]}' in lines
    assert served.ask("get", "layers.1.bias") == pytest.approx(served.weights()["layers.1.bias"])


@pytest.fixture(scope="module")
def ended(make_module_job):
    job = prepared(make_module_job)
    job.run()
    return job


def resumable(ended, make_job, shards=2):
    job = prepared(make_job, {"train.epochs": 3}, shards)
    shutil.copytree(ended.folder / "state", job.folder / "state")
    return job


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_the_newest_checkpoint_outlasts_a_bad_copy_of_every_file(ended, make_job, longer_model,
                                                                 shards):
    job = resumable(ended, make_job, shards)
    for number, path in enumerate(sorted(job.folder.glob("state/*.copy-0.rows"))):
        content = path.read_bytes()
        path.unlink()
        if number % 2:
            path.write_bytes(content[:50] + bytes([content[50] ^ 1]) + content[51:])
    processes = job.start()
    assert job.finish(*processes)["resumed_from"] == 40
    assert "its other copy was used" in processes[0][0].log
    assert job.model() == longer_model


def test_without_both_copies_the_checkpoint_before_is_used(ended, make_job, longer_model):
    job = resumable(ended, make_job)
    for path in job.folder.glob("state/step-000000040-*.shard-1-of-2.*.rows"):
        path.unlink()
    refusal = job.psctl("export", "--offline", "copy").wait(1).log
    assert re.search("(?s)lacks the rows that shard 1 of 2 stored at step 40.*finished with",
                     refusal)
    assert job.run()["resumed_from"] == 35
    assert job.model() == longer_model


def test_rows_that_are_deleted_under_a_running_job_are_stored_anew(make_job):
    job = prepared(make_job, {"train.epochs": LONG["train.epochs"], "state.every_steps": 10**6})
    shards, workers = job.start()
    job.wait_status(lambda status: status["checkpoint"])
    for path in job.folder.glob("state/*.rows"):
        path.unlink()
    for _ in range(2):  # The first finds the gap; the second may be under way before it is known.
        advance(job, 1)
        job.ask("save")
    advance(job, 1)
    job.ask("stop")
    job.finish(shards, workers)
    assert "the next checkpoint will hold every row" in shards[1].log
    assert exported(job, "--offline")[1] == job.model()


@pytest.mark.parametrize("number", [1, 5, 8, 9])
def test_a_failed_write_of_rows_fails_the_job_and_loses_nothing(ended, make_job, longer_model,
                                                                number):
    """tests/unit/store/records.c fails every call in turn."""
    job = resumable(ended, make_job)
    shim = ended.folder / "fail_io.so"
    if not shim.exists():
        subprocess.run([*os.environ.get("CC", "cc").split(), "-D_GNU_SOURCE", "-shared", "-fPIC",
                        Path(__file__).with_name("fail_io.c"), "-o", shim, "-ldl"], check=True)
    env = {"LD_PRELOAD": str(shim), "FAIL_IO_NUMBER": str(number),
           "ASAN_OPTIONS": "verify_asan_link_order=0"}
    for process in [job.psd(0), job.psd(1, env=env), *job.start_workers()]:
        assert re.search("cannot save step 45.*rows: Input/output error", process.wait(1).log)
    assert job.run()["resumed_from"] == 40
    assert job.model() == longer_model


def test_a_finished_job_writes_its_output_again_only_if_it_has_changed(ended, make_job):
    job = resumable(ended, make_job)
    job.configure({"train.epochs": 2})
    output, model = job.folder / "model.safetensors", ended.model()
    output.write_bytes(model)
    inode = output.stat().st_ino
    job.run()
    assert output.stat().st_ino == inode
    at = model.index(ended.weights()[f"{ITEMS}.weight"].tobytes())
    output.write_bytes(model[:at] + bytes([model[at] ^ 1]) + model[at + 1:])
    job.run()
    assert job.model() == model


def test_reset_moves_the_rows_aside(ended, make_job):
    job = resumable(ended, make_job)
    names = {path.name for path in job.folder.glob("state/*.rows")}
    job.psctl("reset").wait()
    assert names and names == {path.name for path in job.folder.glob("state/reset-*/*.rows")}


def test_a_stored_job_of_the_first_format_is_exported_and_resumes(make_job):
    """Never regenerate the fixture: add another."""
    job = make_job(json.loads((FIXTURE / "job.yaml").read_text()))
    shutil.copytree(FIXTURE, job.folder, dirs_exist_ok=True)
    assert exported(job, "--offline")[1] == job.model()
    job.configure({"train.epochs": 4})
    assert job.run()["resumed_from"] == 48
