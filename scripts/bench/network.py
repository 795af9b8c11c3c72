"""Private networks. No namespace has a name, so each vanishes with its last process."""

import ctypes
import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.case import Bench, Failed, Skipped
from bench.process import Process, run

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
BURST_BYTES = 32 << 10  # Small beside a step's traffic, or idle time would buy bandwidth.
QUEUE_BYTES = 8 << 20  # Large beside it, so that no packet is dropped.


@dataclass(frozen=True)
class Host:
    address: str
    device: str
    prefix: tuple[str, ...] = ()  # Runs a command there.


LOOPBACK = Host("127.0.0.1", "lo")


def isolate() -> bool:
    """Moves this process, which must have one thread, to a network that has only loopback."""
    unshare, user, group = ctypes.CDLL(None).unshare, os.getuid(), os.getgid()
    if unshare(CLONE_NEWNET) != 0:
        if unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            return False
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    run("ip link set dev lo up".split())
    return True


def new_namespace(stack: ExitStack) -> tuple[int, tuple[str, ...]]:
    """Returns the process that holds it, and the prefix that enters it."""
    holder = stack.enter_context(Process("a namespace's holder", [
        "unshare", "--net", "sh", "-c", "ip link set dev lo up && echo up && exec sleep infinity"]))
    holder.expect("^up$")
    return holder.pid, ("nsenter", f"--target={holder.pid}", "--net")


def bring_up(host: Host, congestion: str) -> None:
    for command in (f"ip address add {host.address}/24 dev {host.device}",
                    f"ip link set dev {host.device} up",
                    f"ip route replace 10.0.0.0/24 dev {host.device} congctl {congestion}"):
        run([*host.prefix, *command.split()])


def build_pair(stack: ExitStack, congestion: str) -> list[Host]:
    (_, near), (pid, far) = new_namespace(stack), new_namespace(stack)
    run([*near, *f"ip link add name eth0 type veth peer name eth0 netns {pid}".split()])
    hosts = [Host("10.0.0.1", "eth0", near), Host("10.0.0.2", "eth0", far)]
    for host in hosts:
        bring_up(host, congestion)
    return hosts


def build_hosts(stack: ExitStack, count: int, mbit: int, congestion: str) -> list[Host]:
    limit = f"root tbf rate {mbit}mbit burst {BURST_BYTES} limit {QUEUE_BYTES}"
    _, switch = new_namespace(stack)
    run([*switch, *"ip link add name switch0 up type bridge".split()])
    hosts = []
    for index in range(count):
        pid, prefix = new_namespace(stack)
        host, port = Host(f"10.0.0.{index + 1}", "eth0", prefix), f"port{index}"
        for where, command in [
            (switch, f"ip link add name {port} type veth peer name {host.device} netns {pid}"),
            (switch, f"ip link set dev {port} master switch0 up"),
            (switch, f"tc qdisc add dev {port} {limit}"),
            (prefix, f"tc qdisc add dev {host.device} {limit}"),
        ]:
            run([*where, *command.split()])
        bring_up(host, congestion)
        hosts.append(host)
    return hosts


@contextmanager
def built(bench: Bench, what: str,
          build: Callable[[ExitStack], list[Host]]) -> Iterator[list[Host]]:
    if not bench.isolated:
        raise Skipped("no privilege to make network namespaces")
    with ExitStack() as stack:
        try:
            hosts = build(stack)
        except Failed as error:
            raise Skipped(f"cannot build {what} here: {error}") from error
        yield hosts


def switched_hosts(bench: Bench, count: int) -> AbstractContextManager[list[Host]]:
    """Hosts on one bridge, each behind a link that is limited in both directions."""
    return built(bench, "a bridge with tbf links",
                 lambda stack: build_hosts(stack, count, bench.link_mbit, bench.congestion))


def paired_hosts(bench: Bench) -> AbstractContextManager[list[Host]]:
    """Two hosts on one link, which only their processors limit."""
    return built(bench, "a veth pair", lambda stack: build_pair(stack, bench.congestion))


def bytes_moved(host: Host) -> int:
    """On its link so far, in both directions."""
    command = f"ip -json -statistics link show dev {host.device}"
    counts = json.loads(run([*host.prefix, *command.split()]))[0]["stats64"]
    return int(counts["rx"]["bytes"] + counts["tx"]["bytes"])
