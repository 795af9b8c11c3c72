"""The Fashion-MNIST jobs in config/ reach their accuracy."""

from pathlib import Path

import pytest

from harness import BUILD, FULL, ROOT, serving

TRAINING_SECONDS = 600

pytestmark = pytest.mark.skipif(not Path("/usr/share/datasets/fashion-mnist").is_dir(),
                                reason="the package dataset-fashion-mnist is not installed")


def train(make_job, name, *arguments):
    command = [BUILD / "psd-launch", "-c", ROOT / "config" / name, "--run-dir", "run", "--json"]
    launch = make_job(serving()).spawn("psd-launch", [*command, *arguments])
    result = launch.result(0, TRAINING_SECONDS)
    print(name, *arguments, result)
    return result


@pytest.fixture(scope="module")
def demo(make_module_job):
    return train(make_module_job, "fashion.yaml")


def test_sync_reaches_86_percent(demo):
    assert (demo["state"], demo["steps"]) == ("finished", 5 * 235)
    assert demo["test_accuracy"] >= 0.86


def test_bf16_is_within_half_a_point(make_job, demo):
    result = train(make_job, "fashion.yaml", "--set", "cluster.compression=bf16")
    assert result["weights_digest"] != demo["weights_digest"]
    assert result["test_accuracy"] == pytest.approx(demo["test_accuracy"], abs=0.005)


def test_async_reaches_84_percent(make_job):
    # Timing decides an async result. A falling rate keeps its spread well clear of the mark.
    result = train(make_job, "fashion.yaml", "--set", "sync.mode=async",
                   "--set", "optimizer.schedule=cosine")
    assert 1 <= result["cluster"]["max_staleness"] <= 2
    assert result["test_accuracy"] >= 0.84


@pytest.mark.skipif(not FULL, reason="runs under make test-full")
def test_the_tuned_job_passes_the_published_figure(make_job):
    assert train(make_job, "fashion-tuned.yaml")["test_accuracy"] > 0.8833
