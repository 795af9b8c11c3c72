"""Workers add up the slots that they hold, so traffic follows the workers."""

import pytest

from harness import training

STEPS = 4
WIDE = {"model.layers": [{"units": 300, "activation": "tanh"}, {"units": 300}, {"units": 1}],
        "train.batch_size": 60, "train.epochs": STEPS, "cluster.transport": "tcp",
        "shutdown": "never"}


def traffic(make_job, slots):
    """psd's bytes in and out. A busy host can make it move slots, and such a run does not count."""
    for _ in range(20):
        job = make_job(training({**WIDE, "sync.slots": slots}))
        _, workers = job.start()
        cluster = job.finish([], workers)["cluster"]
        assert cluster["pushes"]["applied"] == STEPS * slots
        if cluster["takeovers"] == 0 and cluster["slots"] == [STEPS * slots // 2] * 2:
            status = job.status()
            return status["bytes_received"] + status["bytes_sent"]
    pytest.fail(f"the workers never had equal shares: {cluster}")


def test_32_slots_on_two_workers_move_hardly_more_than_two(make_job):
    assert traffic(make_job, 32) <= 1.15 * traffic(make_job, 2)
