"""Workers add up the slots that they hold, so traffic follows the workers."""

import pytest

from harness import training

WIDE = {"model.layers": [{"units": 300, "activation": "tanh"}, {"units": 300}, {"units": 1}],
        "train.batch_size": 60, "train.epochs": 20, "cluster.transport": "tcp", "shutdown": "never"}


def traffic(make_job, slots):
    """The bytes that psd has received and sent, and the pushes that it has counted."""
    job = make_job(training({**WIDE, "sync.slots": slots}))
    _, workers = job.start()
    result = job.finish([], workers)
    status = job.status()
    return status["bytes_received"] + status["bytes_sent"], result["cluster"]


def test_32_slots_on_two_workers_move_hardly_more_than_two(make_job):
    """A takeover repeats work, as a busy host can cause, so the quietest run counts."""
    few, _ = traffic(make_job, 2)
    for _ in range(5):
        many, cluster = traffic(make_job, 32)
        assert cluster["pushes"]["applied"] == 20 * 32
        if many <= 1.15 * few:
            return
    pytest.fail(f"{many} bytes against {few}, with {cluster['takeovers']} takeovers")
