"""The cases in tests/golden end at PyTorch's weights, however the model is sharded."""

import numpy as np
import pytest

from harness import BUILD, ROOT, read_safetensors, serving

CASES = sorted(path.parent for path in (ROOT / "tests/golden").glob("*/*.yaml"))
TOLERANCE = 1e-5
CACHE_LINE_BYTES = 64  # The least that a shard is given.


@pytest.mark.parametrize("shards", [1, 2, 3])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_weights_match_pytorch_with_no_shard_empty(make_job, case, shards):
    job = make_job(serving())
    check = [BUILD / "psd", "-c", case / f"{case.name}.yaml", "--check", "--json"]
    job.config = job.spawn("check", check).result()
    job.configure({"memory": None, "cluster.ps": ["127.0.0.1:0"] * shards, "shutdown": "never",
                   "cluster.address_dir": "run", "train.output": "model.safetensors"})
    job.start_shards()
    job.finish([], job.start_workers())

    expected, _ = read_safetensors(case / "expected.safetensors")
    weights = job.weights()
    assert weights.keys() == expected.keys()
    for name, tensor in expected.items():
        assert weights[name].shape == tensor.shape
        np.testing.assert_allclose(weights[name], tensor, rtol=0, atol=TOLERANCE, err_msg=name)

    sizes = [shard["bytes"] for shard in job.status()["shards"]]
    assert sum(sizes) == sum(tensor.nbytes for tensor in expected.values())
    assert len(sizes) == shards
    assert min(sizes) > 0 or sum(sizes) < shards * CACHE_LINE_BYTES
