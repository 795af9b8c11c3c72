"""Two stand-in hosts, each with a worker and a shard on one core: a small cluster's layout."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from bench import frameworks
from bench.case import MIB, Bench, Case, Row, Sample, Trials, figure, rate_row, ratio
from bench.cluster import train_on_hosts
from bench.network import Host, bytes_moved, paired_hosts
from bench.workload import EPOCH_STEPS, Workload


def train(bench: Bench, hosts: list[Host], work: Workload, tls: bool,
          **sections: dict[str, Any]) -> Sample:
    cores = [replace(host, prefix=(*host.prefix, *map(str, frameworks.pinned(index))))
             for index, host in enumerate(hosts)]
    return train_on_hosts(bench, work.job(**sections), cores, cores, tls)


def traffic(bench: Bench, hosts: list[Host], slots: int) -> Sample:
    work = Workload(bench.size(100, 10))
    before = bytes_moved(hosts[0])
    sample = train(bench, hosts, work, False, sync={"slots": slots})
    return replace(sample, figures={"step_bytes": (bytes_moved(hosts[0]) - before) / work.steps})


@contextmanager
def trials(bench: Bench) -> Iterator[Trials]:
    main = Workload(bench.size(3 * EPOCH_STEPS, 40))
    wide = Workload(bench.size(30, 3), layers=(784, 2048, 2048, 10), batch=512, warmup=5)
    with paired_hosts(bench) as hosts:
        yield {
            "tls": lambda: train(bench, hosts, main, True),
            "ddp": lambda: frameworks.ddp(bench, main, hosts),
            "plain": lambda: train(bench, hosts, main, False),
            "wide-tls": lambda: train(bench, hosts, wide, True),
            "wide-ddp": lambda: frameworks.ddp(bench, wide, hosts),
            "wide-plain": lambda: train(bench, hosts, wide, False),
            "2-slots": lambda: traffic(bench, hosts, 2),
            "32-slots": lambda: traffic(bench, hosts, 32),
        }


CASE = Case("hosts", "2 hosts of one core, each with a worker and a shard", trials, [
    rate_row("psd, TLS", "tls"),
    rate_row("psd, no TLS", "plain"),
    rate_row("DDP", "ddp"),
    Row("psd, TLS / DDP", "x", ratio("tls", "ddp"), must=1.3, aim=1.6),
    Row("psd, no TLS / DDP", "x", ratio("plain", "ddp"), must=1.5, aim=1.8),
    rate_row("wide: psd, TLS", "wide-tls"),
    rate_row("wide: psd, no TLS", "wide-plain"),
    rate_row("wide: DDP", "wide-ddp"),
    Row("wide: psd, TLS / DDP", "x", ratio("wide-tls", "wide-ddp")),
    Row("wide: psd, no TLS / DDP", "x", ratio("wide-plain", "wide-ddp"), must=1.05, aim=1.2),
    Row("between the hosts, a step", "MiB", figure("2-slots", "step_bytes", 1 / MIB)),
    Row("the same, 32 slots / 2", "x", ratio("32-slots", "2-slots", "step_bytes"), must=1.15,
        at_most=True),
], frameworks=("torch",), repeats=11)
