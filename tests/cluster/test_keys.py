"""Who gets in: the key, shared memory, and addresses that other hosts can reach."""

import os
import re
import sys
from pathlib import Path

import pytest

from faults import endless, require, stop_and_compare, wait_ready
from harness import serving, training
from raw_peer import RawPeer, frame, hello

KEYED = {"security.key_file": "job.key"}
PRESENT_TOKEN = """
import os, sys
sys.path.insert(0, sys.argv[1])
from raw_peer import RawPeer, frame, hello
os.setuid(int(sys.argv[2]))
with RawPeer("\\0" + sys.argv[3]) as peer:
    peer.send(frame("local", magic="psd", text=sys.argv[4]) + hello())
    print(next(it["type"] for it in peer.values() if it["type"] != "local"))
"""


def with_keys(job):
    for name in ("job.key", "other.key"):
        job.psctl("keygen", name).wait()
    return job


def assert_keys_are_secret(job):
    keys = [path.read_text().strip() for path in job.folder.glob("*.key")]
    for path in job.folder.rglob("*"):
        if path.is_file() and path.suffix != ".key":
            assert not any(key[:16].encode() in path.read_bytes() for key in keys), path


@pytest.mark.parametrize("transport", ["auto", "tcp"])
def test_only_holders_of_the_key_get_in(make_job, transport):
    job = with_keys(make_job(endless({**KEYED, "cluster.transport": transport, "state.dir": "state",
                                      "variables": {"a": 8}}, shards=2)))
    shards, workers = job.start()
    assert {worker["transport"] for worker in wait_ready(job)["workers"]} == {
        "shm" if transport == "auto" else "tcp"}
    elsewhere = {"cluster.address_dir": None, "state.dir": "elsewhere",
                 "cluster.ps": [shards[0].address(), "127.0.0.1:0"]}
    for key, reason in [(None, "has none"), ("other.key", "does not have this process's key")]:
        changes = {"security.key_file": key}
        for stranger in [job.worker(1, changes=changes), job.psctl("set", "a", 1, changes=changes),
                         job.psd(1, changes={**changes, **elsewhere})]:
            assert reason in stranger.wait(4).log
    assert job.ask("get", "a") == 8
    assert stop_and_compare(job, make_job, shards, workers)["cluster"]["recoveries"] == 0
    assert_keys_are_secret(job)


def test_a_client_with_a_key_does_not_trust_a_psd_without(make_job):
    job = with_keys(make_job(training({"variables": {"a": 8}})))
    job.psd().address()
    for client in [job.worker(changes=KEYED), job.psctl("set", "a", 1, changes=KEYED)]:
        assert "psd has none" in client.wait(4).log
    assert job.ask("get", "a") == 8
    assert_keys_are_secret(job)


def test_psd_launch_and_a_malformed_key_file_give_no_key_away(make_job):
    job = with_keys(make_job(training(KEYED)))
    assert job.launch("--run-dir", "launched").result()["state"] == "finished"
    job.psd(0, "--check").wait()
    with open(job.folder / "job.key", "a") as key:
        key.write("and more")
    assert "is not a key" in job.psd().wait(2).log
    assert_keys_are_secret(job)


def local_socket_of(process):
    """The abstract socket that a psd listens on, whose name any user can read."""
    held = {os.readlink(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir()
            if fd.is_socket()}
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    name, = [row[7] for row in rows if len(row) > 7 and f"socket:[{row[6]}]" in held]
    return "\0" + name[1:]


def test_shared_memory_is_no_way_round_the_key(make_job):
    job = with_keys(make_job(training(KEYED)))
    psd = job.psd()
    for address, opening in [
            (psd.address(), frame("local", magic="psd")),
            (local_socket_of(psd), b""),
            (local_socket_of(psd), frame("local", magic="psd")),
            (local_socket_of(psd), frame("local", magic="psd", text="0" * 32))]:
        with RawPeer(address) as peer:
            peer.send(opening + hello())
            assert [(it["type"], it["status"]) for it in peer.until_closed()] == [("error", 4)]


def test_shared_memory_is_closed_to_another_user_even_with_the_token(make_job):
    require("the privilege to act as another user", "setpriv", "--reuid=65533", "true")
    job = make_job(training())
    with RawPeer(job.psd().address()) as peer:
        peer.send(frame("local", magic="psd"))
        offer = peer.expect("local")
    for user, answer in [(os.getuid(), "accept"), (65533, "error")]:
        client = job.spawn("client", [sys.executable, "-c", PRESENT_TOKEN, Path(__file__).parent,
                                      user, offer["name"], offer["text"]])
        assert client.wait().out.strip() == answer


@pytest.mark.parametrize("host", ["0.0.0.0", "192.0.2.1"])
def test_psd_serves_off_loopback_only_with_a_key_or_insecure(make_job, host):
    alone = ["unshare", "--net", "sh", "-ec",
             'ip link set lo up; ip address add 192.0.2.1/32 dev lo; exec "$@"', "sh"]
    require("iproute2 and the privilege to make a network namespace", *alone, "true")
    config = serving({"cluster.address_dir": None, "cluster.ps": [f"{host}:2222"]})
    job = with_keys(make_job(config))
    by_file = job.psd(prefix=alone)
    by_flag = job.psd(0, "--listen", f"{host}:2222", "--ps", "localhost:2222", prefix=alone)
    for psd in (by_file, by_flag):
        assert re.search("security.key_file.*insecure", psd.wait(2).log) and not psd.out
    for changes in (KEYED, {"security.insecure": True}):
        assert job.psd(prefix=alone, changes=changes).address() == f"{host}:2222"
