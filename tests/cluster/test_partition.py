"""Each process on a host of its own, made of a network namespace, and one host cut off."""

import contextlib
import subprocess
import uuid

import pytest

from faults import STORED, advance, endless, require, stop_and_compare, wait_ready

HOSTS = ["psd0", "psd1", "worker0", "worker1"]
BLACK_HOLE = """table inet cut {
    chain in { type filter hook input priority 0; iifname "eth0" drop; }
    chain out { type filter hook postrouting priority 0; oifname "eth0" drop; }
}"""


def run(*command, **options):
    subprocess.run(command, check=True, text=True, **options)


class Network:
    """Hosts on a bridge, which has a namespace too, so that the machine's network is untouched."""

    def __init__(self, cleanup):
        self.stem = f"psd-test-{uuid.uuid4().hex[:8]}-"
        for host in ["switch", *HOSTS]:
            run("ip", "netns", "add", self.stem + host)
            cleanup.callback(run, "ip", "netns", "delete", self.stem + host)
        self.ip("switch", "link add name switch up type bridge")
        for host in HOSTS:
            self.ip("switch",
                    f"link add {host} up master switch type veth "
                    f"peer name eth0 netns {self.stem}{host}")
            self.ip(host, f"address add {self.address(host)}/24 dev eth0",
                    "link set eth0 up", "link set lo up")

    def address(self, host):
        return f"192.0.2.{HOSTS.index(host) + 1}"

    def on(self, host):
        return ["ip", "netns", "exec", self.stem + host]

    def ip(self, host, *commands):
        run("ip", "-netns", self.stem + host, "-batch", "-", input="\n".join(commands) + "\n")

    @contextlib.contextmanager
    def cut_off(self, host):
        run(*self.on(host), "nft", "-f", "-", input=BLACK_HOLE + "\n")
        yield
        run(*self.on(host), "nft", "delete table inet cut")


@pytest.fixture
def network():
    require("nftables, iproute2 and the privilege to make network namespaces",
            "unshare", "--net", "--mount", "sh", "-ec",
            "test -w /run; ip link add type veth; ip link add type bridge; nft add table inet t")
    with contextlib.ExitStack() as cleanup:
        yield Network(cleanup)


def test_hosts_cut_off_and_reconnected_leave_the_same_bytes(network, make_job):
    job = make_job(endless({
        **STORED, "state.every_steps": 200, "timeouts.worker": 1,
        "security.key_file": "job.key", "cluster.address_dir": None,
        "cluster.ps": [f"{network.address(host)}:2222" for host in HOSTS[:2]]}))
    job.psctl("keygen", "job.key").wait()
    shards = [job.psd(task, prefix=network.on(f"psd{task}")) for task in range(2)]
    workers = [job.worker(task, prefix=network.on(f"worker{task}")) for task in range(2)]
    control = {"prefix": network.on("psd0")}
    assert {it["transport"] for it in wait_ready(job, **control)["workers"]} == {"tcp"}

    with network.cut_off("worker0"):
        shards[0].wait_log("worker 0 was silent")
        workers[0].wait_log(r"lost psd \d \(silent")
        advance(job, **control)
    wait_ready(job, **control)

    notice = "psd 1 was silent"
    for host in ("psd1", "psd0"):
        heard = shards[0].log.count(notice)
        with network.cut_off(host):
            job.wait_until(lambda: shards[0].log.count(notice) > heard, notice)
        wait_ready(job, **control)
        advance(job, **control)
    assert stop_and_compare(job, make_job, shards, workers, **control)["cluster"]["recoveries"] >= 2
