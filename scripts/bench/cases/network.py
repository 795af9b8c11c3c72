"""Every process on a host of its own, behind a link slow enough to be the bottleneck."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from bench import frameworks, link_probe
from bench.case import Bench, Case, Round, Row, Sample, Trials, figure, rate_row, ratio
from bench.cluster import train_on_hosts
from bench.network import Host, switched_hosts
from bench.process import Process
from bench.workload import Workload

WORKERS = 4
MOST_SHARDS = 4
MODEL_MBIT = 235_146 * 32 / 1e6


def probe_link(bench: Bench, sender: Host, receiver: Host) -> Sample:
    probe = [sys.executable, "-I", link_probe.__file__]
    with Process("receiver", [*receiver.prefix, *probe, "receive", receiver.address]) as sink:
        sink.expect("^listening")
        with Process("sender", [*sender.prefix, *probe, "send", receiver.address]):
            mbit = sink.result()["mbit"]
    return Sample({"mbit": mbit, "of_limit": mbit / bench.link_mbit})


def train(bench: Bench, hosts: list[Host], steps: int, shards: int, compression: str) -> Sample:
    job = Workload(bench.size(steps, 4), workers=WORKERS).job(cluster={"compression": compression})
    return train_on_hosts(bench, job, hosts[WORKERS:WORKERS + shards], hosts[:WORKERS], tls=True)


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    ddp_work = Workload(bench.size(40, 4), workers=WORKERS, warmup=5)
    with switched_hosts(bench, WORKERS + MOST_SHARDS) as hosts:
        yield {
            "link": lambda: probe_link(bench, hosts[0], hosts[WORKERS]),
            "2-shards": lambda: train(bench, hosts, 24, 2, "none"),
            "1-shard": lambda: train(bench, hosts, 16, 1, "none"),
            "bf16": lambda: train(bench, hosts, 24, 1, "bf16"),
            "4-shards": lambda: train(bench, hosts, 40, MOST_SHARDS, "none"),
            "ddp": lambda: frameworks.ddp(bench, ddp_work, hosts[:WORKERS]),
        }


def lone_shard_link_use(samples: Round) -> float:
    """Near 100 when the network is the bottleneck and both directions are kept busy."""
    mbit = samples["1-shard"].figures["rate"] * WORKERS * MODEL_MBIT
    return 100 * mbit / samples["link"].figures["mbit"]


CASE = Case("network", "784-256-128-10, batch 256, 4 workers, limited links, TLS", trials, [
    Row("one TCP stream", "Mbit/s", figure("link", "mbit")),
    Row("the same / the limit", "%", figure("link", "of_limit", 100), must=100, at_most=True),
    rate_row("1 shard", "1-shard"),
    rate_row("1 shard, bf16", "bf16"),
    rate_row("2 shards", "2-shards"),
    rate_row("4 shards", "4-shards"),
    rate_row("DDP", "ddp"),
    Row("1 shard: its link's use", "%", lone_shard_link_use),
    Row("2 shards / 1", "x", ratio("2-shards", "1-shard"), must=1.7, aim=1.9),
    Row("bf16 / float32", "x", ratio("bf16", "1-shard"), must=1.7, aim=1.9),
    Row("4 shards / DDP", "x", ratio("4-shards", "ddp"), must=1.2, aim=1.4),
], frameworks=("torch",))
