"""Each mistake gets one message and the right status, and writes no model."""

import socket

import pytest

from harness import serving, synthetic_rows, training, write_table

STARTS = {"psd": ["psd"], "psd-worker": ["psd-worker", "train"], "psctl": ["psctl", "status"]}
each_program = pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)


@each_program
def test_missing_cluster_file(make_job, start):
    job = make_job(training())
    job.file.unlink()
    message = job.program(*start).error(2)
    assert str(job.file) in message and "No such file" in message


@each_program
@pytest.mark.parametrize("text, words", [
    ("cluster:\n  ps: [127.0.0.1:0\n  worker: 2\n", ["job.yaml:"]),
    ("cluster:\n  ps: [127.0.0.1:0]\n  wroker: 2\n", ["job.yaml:3", "wroker", "worker"]),
    ("cluster:\n  ps: [127.0.0.1:0]\n  worker: two\n", ["job.yaml:3", "cluster.worker", "two"]),
    ("", ["job.yaml", "cluster"]),
], ids=["malformed", "misspelt", "mistyped", "empty"])
def test_bad_cluster_file(make_job, start, text, words):
    job = make_job(training())
    job.file.write_text(text)
    message = job.program(*start).error(2)
    assert all(word in message for word in words), message


def test_port_in_use(make_job):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        message = make_job(serving({"cluster.ps": [address]})).psd().error(2)
    assert message == f"cannot listen on {address}: Address already in use"


def test_task_index_out_of_range(make_job):
    job = make_job(training(shards=2, workers=3))
    assert "task 2 is out of range: the job has 2 shards" in job.psd(2).error(4)
    assert "task 3 is out of range: the job has 3 workers" in job.worker(3).error(4)


def test_worker_index_taken(make_job):
    job = make_job(training())
    shards, first = job.start_shards(), job.worker(0)
    job.wait_joined(0)
    assert "task index 0 is taken" in job.worker(0).error(4)
    assert job.finish(shards, [first, job.worker(1)])["state"] == "finished"


@pytest.mark.parametrize("task", [0, 1])
def test_shard_index_taken(make_job, task):
    job = make_job(training(shards=2))
    shards = job.start_shards()
    assert f"task index {task} is taken" in job.psd(task).error(4)
    assert job.finish(shards, job.start_workers())["state"] == "finished"


@pytest.mark.parametrize("changes, words", [
    ({"model.layers.0.units": 11}, ["model.layers.0.units", "10", "11"]),
    ({"optimizer.learning_rate": 0.5}, ["optimizer.learning_rate", "0.01", "0.5"]),
    ({"train.seed": 7}, ["train.seed", "1", "7"]),
    ({"data.train": "shorter.csv"}, ["rows", "59", "60"]),
    ({"data.train": "edited.csv"}, ["data's content"]),
], ids=["model", "optimizer", "seed", "rows", "content"])
def test_worker_that_disagrees_is_refused_and_harms_nothing(make_job, changes, words):
    job = make_job(training())
    rows = synthetic_rows()
    write_table(job.folder / "shorter.csv", rows[1:])
    write_table(job.folder / "edited.csv", rows[:-1] + [[0.5, *rows[-1][1:]]])
    shards, first = job.start_shards(), job.worker(0)
    job.wait_joined(0)
    odd = job.worker(1, changes=changes)
    message = odd.error(4)
    assert all(word in message for word in ["worker 1", *words]), message
    assert odd.result(4)["state"] == "failed"

    result = job.finish(shards, [first, job.worker(1)])
    assert result["weights_digest"] == make_job(training()).run()["weights_digest"]


def test_the_same_data_under_another_name_is_accepted(make_job):
    job = make_job(training())
    write_table(job.folder / "copy.csv", synthetic_rows())
    workers = [job.worker(0), job.worker(1, changes={"data.train": "copy.csv"})]
    assert job.finish(job.start_shards(), workers)["state"] == "finished"


def test_label_out_of_range(make_job):
    job = make_job(training({"model": {"layers": [{"units": 3}], "loss": "cross_entropy"}}))
    write_table(job.folder / "data.csv", [[row, row % 4] for row in range(20)])
    job.start_shards()
    message = job.worker(0).error(2)
    assert "3" in message and "units" in message
    assert job.status()["step"] == 0


@pytest.mark.parametrize("shards", [1, 3])
def test_divergence_fails_every_process_and_keeps_the_old_model(make_job, shards):
    job = make_job(training({"optimizer": {"name": "sgd", "learning_rate": 1e15}}, shards=shards))
    (job.folder / "model.safetensors").write_bytes(b"an earlier model")
    servers, workers = job.start()
    for process in servers + workers:
        assert process.wait(1).log.count("not finite") == 1, process.log
    assert workers[0].result(1)["state"] == "failed"
    assert job.model() == b"an earlier model"


def test_output_that_cannot_be_written_is_found_at_the_start(make_job):
    job = make_job(training({"train.output": "data.csv/model.safetensors"}))
    psd = job.psd()
    assert "train.output" in psd.error(2)
    assert psd.out == ""
