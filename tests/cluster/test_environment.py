"""Task indices and clusters that come from a scheduler's environment."""

import json
import socket
import sys

import pytest

from harness import BUILD, training
from python_support import ENVIRONMENT, needs_plain_library


def tf_config(cluster, kind, index):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": kind, "index": index}})}


def finished_tasks(job, shards, workers):
    job.finish(shards, workers)
    return [worker.result()["task"] for worker in workers]


@pytest.mark.parametrize("chief", ["chief", "master"])
def test_tf_config_gives_the_cluster_and_the_tasks(make_job, chief):
    job = make_job(training({"cluster.address_dir": None}, shards=1, workers=1))
    with socket.socket() as first, socket.socket() as second:
        for reservation in (first, second):
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            reservation.bind(("127.0.0.1", 0))
        cluster = {"ps": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)],
                   chief: ["a.invalid:1"], "worker": ["b.invalid:1", "c.invalid:1"]}
        shards = [job.psd(None, "--reuse-port", env=tf_config(cluster, "ps", index))
                  for index in (0, 1)]
        assert [shard.address() for shard in shards] == cluster["ps"]
        workers = [job.worker(None, env=tf_config(cluster, *task))
                   for task in [(chief, 0), ("worker", 0), ("worker", 1)]]
        assert finished_tasks(job, shards, workers) == [0, 1, 2]


def test_an_evaluator_has_nothing_to_do(make_job):
    job = make_job(training())
    env = tf_config({"ps": ["127.0.0.1:0"], "worker": ["a.invalid:1"]}, "evaluator", 0)
    for process in (job.psd(None, env=env), job.worker(None, env=env)):
        assert "evaluates by itself" in process.wait(0).log


@needs_plain_library
@pytest.mark.parametrize("guard", ["psd_client.exit_on_error()", "contextlib.nullcontext()"])
def test_an_evaluator_exits_0_from_python_but_its_mistakes_are_errors(make_job, guard):
    job = make_job(training())
    env = {**ENVIRONMENT, "PSD_CONFIG": str(job.file),
           **tf_config({"ps": ["127.0.0.1:0"], "worker": ["a.invalid:1"]}, "evaluator", 0)}

    def run(call):
        script = f"import contextlib, numpy, psd_client\nwith {guard}: {call}\nprint('went on')"
        return job.spawn("python", [sys.executable, "-c", script], env=env).wait(None)
    training_call = run("psd_client.Client().declare({'w': numpy.zeros(1, 'f4')}, rows=4)")
    assert (training_call.status, training_call.out) == (0, ""), training_call.log
    assert run("psd_client.Client('absent.yaml')").status > 0


def test_malformed_tf_config(make_job):
    job = make_job(training())
    for start in (job.psd, job.worker):
        assert "TF_CONFIG" in start(None, env={"TF_CONFIG": "{cluster"}).error(2)


@pytest.mark.parametrize("variable", ["PSD_TASK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "RANK",
                                      "PMI_RANK", "PMIX_RANK", "JOB_COMPLETION_INDEX"])
def test_a_variable_gives_the_task(make_job, variable):
    job = make_job(training(shards=2))
    shards, workers = ([start(None, env={variable: str(rank)}) for rank in (0, 1)]
                       for start in (job.psd, job.worker))
    assert finished_tasks(job, shards, workers) == [0, 1]
    assert variable in workers[1].log


@pytest.mark.parametrize("rank, size", [("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
                                        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
                                        ("PMI_RANK", "PMI_SIZE")])
def test_in_one_launch_the_workers_ranks_follow_the_shards(make_job, rank, size):
    job = make_job(training(shards=2))
    processes = [start(None, env={rank: str(index), size: "4"})
                 for index, start in enumerate([job.psd, job.psd, job.worker, job.worker])]
    assert finished_tasks(job, processes[:2], processes[2:]) == [0, 1]


def test_the_nearest_source_of_the_task_wins(make_job):
    job = make_job(training(workers=3))
    cluster = {"ps": ["127.0.0.1:0"], "worker": ["a.invalid:1"] * 3}
    rank = {"SLURM_PROCID": "9"}
    workers = [job.worker(0, env={"PSD_TASK": "2", **rank}),
               job.worker(None, env={"PSD_TASK": "1", **tf_config(cluster, "worker", 0)}),
               job.worker(None, env={**tf_config(cluster, "worker", 2), **rank})]
    assert finished_tasks(job, job.start_shards(), workers) == [0, 1, 2]


def test_psd_config_stands_in_for_the_option(make_job):
    job = make_job(training(workers=1))
    options = {"env": {"PSD_CONFIG": str(job.file)}, "cwd": job.folder / "logs"}
    psd = job.spawn("psd", [BUILD / "psd"], **options)
    assert job.spawn("psctl", [BUILD / "psctl", "get", "global_step"], **options).result() == 0
    job.spawn("worker", [BUILD / "psd-worker", "train"], **options).wait()
    psd.wait()
    assert job.weights()["layers.0.weight"].shape == (10, 5)
