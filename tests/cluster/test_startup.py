"""What psd waits for, refuses or warns of when it starts, and what --check says beforehand."""

import json
import re
import socket

import pytest

from faults import require
from harness import serving, training


@pytest.fixture
def host():
    """host(job, HOSTS) makes a host called node, with only loopback and only that file for names.
    It gives the options that start a process there."""
    unshare = ["unshare", "--net", "--mount", "--uts", "sh", "-ec"]
    require("iproute2 and the privilege to make namespaces", *unshare, "ip link set lo up")

    def make(job, hosts):
        (job.folder / "hosts").write_text(hosts)
        (job.folder / "nsswitch.conf").write_text("hosts: files\n")
        keeper = job.spawn("host", [*unshare, """
            ip link set lo up; echo node >/proc/sys/kernel/hostname
            mount --bind hosts /etc/hosts; mount --bind nsswitch.conf /etc/nsswitch.conf
            echo up; exec sleep inf"""])
        keeper.wait_log("up")
        return {"prefix": ["nsenter", f"--target={keeper.pid}", "--net", "--mount", "--uts"]}
    return make


def test_psd_waits_for_its_own_name(make_job, host):
    job = make_job(training({"cluster.ps": ["late:2222"], "cluster.address_dir": None}))
    there = host(job, "")
    psd, workers = job.psd(**there), job.start_workers(**there)
    psd.wait_log("waiting for its own name, late")
    (job.folder / "hosts").write_text("127.0.0.1 late\n")
    assert job.finish([psd], workers)["state"] == "finished"


def test_a_name_that_never_comes_is_a_timeout(make_job, host):
    job = make_job(serving({"cluster.ps": ["late:2222"], "timeouts.connect": 0.3}))
    assert "gave up listening on late after 0.3 s" in job.psd(**host(job, "")).error(3)


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
@pytest.mark.parametrize("wildcard", ["0.0.0.0", "[::]"])
def test_a_wildcard_serves_both_families(make_job, host, wildcard):
    job = make_job(serving({"cluster.ps": [f"{wildcard}:0"], "security.insecure": True,
                            "variables.a": 8, "timeouts.connect": 10}))
    there = host(job, "")
    job.psd(**there).address()
    assert (job.folder / "run/ps-0").read_text().startswith("node:")
    for address in ["127.0.0.1", "::1"]:
        (job.folder / "hosts").write_text(f"{address} node\n")
        assert job.ask("get", "a", **there) == 8


def test_too_few_descriptors_are_refused_and_the_advice_suffices(make_job):
    job = make_job(training(workers=12))
    few = {"prefix": ["prlimit", "--nofile=32"]}
    assert "psd will refuse to start here" in job.psd(None, "--check", **few).wait().log
    advice = re.search(r"32 open files is too low for 12 workers; raise it to (\d+)",
                       job.psd(**few).error(2))
    shards = job.start_shards(prefix=["prlimit", f"--nofile={advice[1]}"])
    assert job.finish(shards, job.start_workers())["state"] == "finished"


def test_the_fewest_descriptors_that_are_accepted_will_do(make_job):
    job = make_job(training({"timeouts.connect": 30}, workers=20))
    job.psd(prefix=["prlimit", "--nofile=60"]).wait(2)
    shards = job.start_shards(prefix=["prlimit", "--nofile=61"])
    assert job.finish(shards, job.start_workers())["state"] == "finished"


@pytest.mark.parametrize("address, security, warning", [
    ("192.0.2.1:1", {}, "psd 1 will refuse to start: 192.0.2.1:1 can be reached"),
    ("[::]:1", {}, "psd 1 will refuse to start: [::]:1 can be reached"),
    ("far:1", {}, "psd 1 will refuse to start: far:1 can be reached"),
    ("unknown:1", {}, "psd 1 will refuse to start, unless its name resolves to loopback there"),
    ("near:1", {}, ""),
    ("far:1", {"insecure": True}, ""),
    ("far:1", {"key_file": "made-later.key"}, ""),
])
def test_check_warns_of_an_address_that_needs_a_key(make_job, host, address, security, warning):
    job = make_job(serving({"cluster.ps": ["localhost:1", address], "security": security}))
    check = job.psd(None, "--check", "--json", **host(job, "192.0.2.1 far\n127.0.0.2 near\n"))
    assert check.result()["cluster"]["ps"][1] == address
    assert warning in check.log and bool(warning) == bool(check.log)


def test_check_looks_at_listen_in_place_of_the_file(make_job):
    job = make_job(serving())
    assert "psd will refuse to start" in job.psd(None, "--check", "--listen=0.0.0.0:0").wait().log
    assert not job.psd(None, "--check", "--ps=0.0.0.0:1", "--listen=127.0.0.1:0").wait().log
    assert "--listen" in job.psd(None, "--check", "--listen=no port").error(2)


@pytest.mark.parametrize("mode, is_exposed", [(0o600, False), (0o640, False), (0o644, True)])
def test_a_key_that_anybody_can_read_draws_a_warning(make_job, mode, is_exposed):
    job = make_job(serving({"security.key_file": "job.key"}))
    job.psctl("keygen", "job.key").wait()
    (job.folder / "job.key").chmod(mode)
    for process in [job.psd(None, "--check").wait(), *job.start_shards()]:
        assert ("warning: other users can read the key file" in process.log) == is_exposed


def test_check_refuses_a_state_path_that_psd_would(make_job):
    job = make_job(training({"state.dir": "/".join(["d" * 170] * 3)}))
    assert "state.dir is too long" in job.psd(None, "--check").error(2)


def test_a_sparse_tf_config_runs_a_job_of_two_shards(make_job):
    job = make_job(training(shards=2))

    def sparse(kind, index, **cluster):
        return {"TF_CONFIG": json.dumps({"sparseCluster": {"worker": {}, **cluster},
                                         "task": {"type": kind, "index": index}})}
    shards = [job.psd(None, env=sparse("ps", index, ps=[f"127.0.0.{index + 2}:0"]))
              for index in (0, 1)]
    addresses = [shard.address() for shard in shards]
    assert [address.split(":")[0] for address in addresses] == ["127.0.0.2", "127.0.0.3"]
    workers = [job.worker(None, env=sparse("worker", index, ps=addresses, worker={index: "w:1"}))
               for index in (0, 1)]
    job.finish(shards, workers)
    assert [worker.result()["task"] for worker in workers] == [0, 1]
