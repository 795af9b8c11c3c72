"""A psd that is sent nonsense or flooded goes on serving, and its job ends with the same bytes."""

import contextlib
import random
import re
import shutil
import subprocess
import urllib.error
import urllib.request

import pytest

from faults import advance, endless, stop_and_compare, wait_ready
from harness import DEADLINE_SECONDS, serving
from raw_peer import RawPeer, frame, hello

DESCRIPTORS = 128
HUGE = 2**63 - 1
METRICS = {"metrics.listen": ["127.0.0.1:0"]}
NOT_PSD = [
    b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b"\xdd\xff\xff\xff\xff",  # An array of 4 billion elements,
    b"\xdf\xff\xff\xff\xff",  # a map of as many,
    b"\x81\xa4type\xdd\xff\xff\xff\xff",  # and the array inside a header.
    b"\x81\xa4type\xdb\xff\xff\xff\xff" + bytes(4096),
    b"\x81\xa1a" * 1000,
    hello(size=2**32 - 1) + b"\xc6\xff\xff\xff\xff",
    *(random.Random(seed).randbytes(4096) for seed in range(50)),
    *(b"\x83" + random.Random(seed).randbytes(4096) for seed in range(50)),
]
AFTER_HELLO = [
    (hello(), "out of place"),
    (frame("order", order="exit"), "out of place"),
    (frame("closed", step=HUGE), "out of place"),
    (frame("request", op="stop"), "out of place"),
    (frame("ready"), "ready before welcome"),
    (frame("push", bytes(4)), "before welcome"),
    (frame("pull", id=1), "values that do not exist"),
    (frame("pull", step="soon"), '"step" has a bad value'),
    (frame("score", kind="train"), "not an evaluation"),
    (frame("declare", b"{"), "not JSON"),
    (frame("declare", b"[" * 100000), "not JSON"),
    (frame("declare", b"[" + b"{}," * 200000 + b"{}]"), "more than 262144 values"),
    (frame("ping", b"x"), "the limit is 0"),
    (frame("offer", size=-1), "claims a payload"),
    (frame("offer", size=2) + b"\xc4\x01x", "its bin holds 1"),
    (frame("push", size=4, lent_region=1), "lends memory over TCP"),
]
AFTER_WELCOME = [
    (frame("push", bytes(4), step=HUGE), "not been handed out"),
    (frame("push", bytes(4), step=-HUGE), "not been handed out"),
    (frame("push", bytes(4), slot=-1), "does not exist"),
    (frame("push", bytes(4), slot=2**32), "does not exist"),
    (frame("push", bytes(4), offset=HUGE), "not one of this shard's chunks"),
    (frame("push", bytes(4), offset=-HUGE), "not one of this shard's chunks"),
    (frame("push", bytes(3)), "not one of this shard's chunks"),
    (frame("push"), "not one of this shard's chunks"),
    (frame("pull", step=-1), "values that do not exist"),
]


def peak_kib(process):
    with open(f"/proc/{process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1])


@pytest.fixture
def shards(make_job):
    """Of a job that trains throughout the test. The index of worker 2 is free."""
    job = make_job(endless({"sync.min_workers": 2}, shards=2, workers=3))
    shards = job.start_shards(prefix=["prlimit", f"--nofile={DESCRIPTORS}"])
    workers = [job.worker(task) for task in range(2)]
    job.wait_step(1)
    yield shards
    advance(job)
    job.psctl("done", "--task", 2).wait()
    assert stop_and_compare(job, make_job, shards, workers)["cluster"]["recoveries"] == 0
    assert not any("lost psd" in worker.log for worker in workers)


def test_other_protocols_noise_and_huge_claims_are_hung_up_on(shards):
    for shard in shards:
        for data in NOT_PSD:
            with RawPeer(shard.address()) as peer:
                peer.send(data)
                assert [it["type"] for it in peer.until_closed()] in ([], ["error"])


def test_malformed_messages_after_a_valid_hello_get_an_error(shards):
    with RawPeer(shards[0].address()) as peer:
        peer.send(hello() + frame("request", op="model", id=1))
        generation = peer.expect("accept")["generation"]
        declaration = peer.expect("reply")["payload"]
    joining = hello("worker", task=2, instance=1)
    openings = [(shards[0], joining, "accept", AFTER_HELLO),
                (shards[0], joining + frame("declare", declaration), "welcome", AFTER_WELCOME),
                (shards[1], hello("worker", task=2, shard=1, generation=generation), "welcome",
                 AFTER_WELCOME)]
    for shard, opening, answer, cases in openings:
        for data, complaint in cases:
            with RawPeer(shard.address()) as peer:
                peer.send(opening)
                peer.expect(answer)
                peer.send(data)
                assert complaint in peer.expect("error")["text"]


def test_a_client_that_never_reads_costs_bounded_memory_and_delays_nobody(shards):
    with RawPeer(shards[0].address()) as peer:
        peer.send(hello())
        generation = peer.expect("accept")["generation"]
    with RawPeer(shards[0].address()) as asker, RawPeer(shards[1].address()) as puller:
        puller.send(hello("worker", task=2, shard=1, generation=generation))
        asker.send(hello())
        before = [peak_kib(shard) for shard in shards]
        # Each flood asks for far more than the bound below.
        asker.send((frame("ping") * 10 + frame("request", op="status")) * 100000)
        puller.send(frame("pull", id=1, step=0) * 3000000)
        advance(shards[0].job)
        for shard, kib in zip(shards, before):
            assert peak_kib(shard) - kib < 64 * 1024


@pytest.mark.parametrize("opening", [b"", hello()[:5], hello()], ids=["mute", "partial", "hello"])
def test_more_idle_connections_than_descriptors_lock_nobody_out(shards, opening):
    job = shards[0].job
    with contextlib.ExitStack() as peers:
        for address in [shard.address() for shard in shards] * 2 * DESCRIPTORS:
            peers.enter_context(RawPeer(address)).send(opening)
        latecomer = job.worker(2)
        wait_ready(job)
        latecomer.kill()


def get(psd, path):
    url = psd.wait_log(r"metrics at (http://[^/]+)/")[1] + path
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(url, timeout=DEADLINE_SECONDS) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def samples(psd):
    lines = get(psd, "/metrics")[1].splitlines()
    return {name: float(value)
            for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}


def test_text_from_a_peer_forges_no_log_line_and_no_metric(make_job):
    job = make_job(serving(METRICS))
    psd = job.psd()
    forgery = 'x"} 1\r\n<0>psd 0: forged\x1b[2J\u009b\u2028\npsd_forged 1\n'
    with RawPeer(psd.address()) as peer:
        peer.send(hello(job=forgery))
        peer.expect("error")
    with RawPeer(psd.address()) as peer:
        peer.send(hello() + frame("request", bytes(8), op="set", name=forgery, id=1))
        peer.expect("reply")
    line, = [line for line in psd.log.splitlines() if "forged" in line]
    assert "job differs" in line and line.isprintable()
    assert not any(name.startswith("psd_forged") for name in samples(psd))


@pytest.fixture
def watched(make_job):
    job = make_job(endless({"metrics.listen": 2 * METRICS["metrics.listen"], "state.dir": "state",
                            "sync.on_worker_loss": "abort", "shutdown": "never"}, shards=2))
    processes = job.start()
    wait_ready(job)
    return job, *processes


def test_metrics_and_health_follow_the_job(watched):
    job, shards, workers = watched
    saved = job.ask("save")["step"]
    lead = samples(shards[0])
    assert lead["psd_checkpoint_step"] == saved <= lead["psd_step"] <= job.status()["step"]
    assert lead['psd_pushes_total{outcome="applied"}'] == 2 * lead["psd_step"]
    assert lead['psd_state{state="training"}'] == 1
    assert samples(shards[1])["psd_step"] >= saved
    assert [get(shard, "/healthz") for shard in shards] == 2 * [(200, "ok\n")]
    assert get(shards[0], "/../job.yaml")[0] == 404

    workers[1].kill()
    workers[0].wait(1)
    assert get(shards[0], "/healthz") == (503, "failed\n")


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_promtool_accepts_the_metrics(watched):
    for shard in watched[1]:
        text = get(shard, "/metrics")[1]
        assert "psd_step " in text
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
