"""How processes find each other."""

import select
import signal
import socket
from pathlib import Path

import pytest

from harness import serving, training

STORE = {"variables.a": 8, "shutdown": "never"}


def port_of(address):
    return int(address.rpartition(":")[2])


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def listening_sockets(process):
    """The local addresses of its listening TCP sockets, as /proc/net/tcp spells them."""
    folder = Path(f"/proc/{process.pid}")
    held = {str(link.readlink()) for link in (folder / "fd").iterdir()}
    rows = [line.split() for table in (folder / "net").glob("tcp*")
            for line in table.read_text().splitlines()]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]


def test_psd_binds_and_publishes_just_its_address(make_job):
    job = make_job(serving(STORE))
    psd = job.psd()
    address = psd.address()
    assert listening_sockets(psd) == [f"0100007F:{port_of(address):04X}"]
    assert (job.folder / "run/ps-0").read_text() == address + "\n"
    psd.signal(signal.SIGTERM)
    psd.wait(0)
    assert not (job.folder / "run/ps-0").exists()


def test_psd_comes_back_on_another_port(make_job):
    job = make_job(training({"state.dir": "state"}))
    psd, first = job.psd(), job.worker(0)
    job.wait_joined(0)
    first.freeze()
    psd.kill()
    with socket.socket() as old_port:
        old_port.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        old_port.bind(("127.0.0.1", port_of(psd.address())))
        first.thaw()
        successor = job.psd()
        result = job.finish([successor], [first, job.worker(1)])
    assert successor.address() != psd.address()
    assert result["weights_digest"] == make_job(training()).run()["weights_digest"]


def test_ps_wins_over_a_stale_address_file(make_job):
    job = make_job(serving({"variables.a": 8, "shutdown": "never"}))
    job.start_shards()[0].kill()
    other = job.psd(changes={"cluster.address_dir": "elsewhere"})
    assert (job.folder / "run/ps-0").exists()
    assert job.ask("--ps", other.address(), "get", "a") == 8


def test_printed_addresses_do_without_a_shared_folder(make_job):
    job = make_job(training({"cluster.address_dir": None}, shards=2))
    assert "pass --ps" in job.worker(0).error(2)
    lead = job.psd(0)
    other = job.psd(1, "--ps", f"{lead.address()},127.0.0.1:0")
    workers = job.start_workers("--ps", f"{lead.address()},{other.address()}")
    assert job.finish([lead, other], workers)["state"] == "finished"


def test_listen_replaces_the_address_in_the_file(make_job):
    job = make_job(serving(STORE))
    assert job.psd(0, "--listen", "127.0.0.2:0").address().startswith("127.0.0.2:")
    assert job.ask("get", "a") == 8


def test_listen_fd_serves_a_client_that_came_before_psd(make_job):
    with socket.create_server(("127.0.0.1", 0)) as inherited:
        address, fd = f"127.0.0.1:{inherited.getsockname()[1]}", inherited.fileno()
        job = make_job(serving({**STORE, "cluster.ps": [address], "cluster.address_dir": None}))
        client = job.psctl("get", "a")
        job.wait_until(lambda: select.select([inherited], [], [], 0)[0], "a connection")
        assert job.psd(0, "--listen-fd", fd, pass_fds=[fd]).address() == address
        assert client.result() == 8


def test_listen_fd_needs_a_listening_socket(make_job):
    message = make_job(serving()).psd(0, "--listen-fd", 0).error(2)
    assert message == "descriptor 0 is not a listening TCP socket"


def test_reuse_port_binds_a_reserved_port(make_job):
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        reservation.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reservation.getsockname()[1]}"
        job = make_job(serving({**STORE, "cluster.ps": [address], "cluster.address_dir": None}))
        assert "Address already in use" in job.psd().error(2)
        assert job.psd(0, "--reuse-port").address() == address
        assert job.ask("get", "a") == 8


@pytest.mark.parametrize("host", [
    "localhost",
    pytest.param("[::1]", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6 loopback")),
])
def test_host_names_and_ipv6(make_job, host):
    job = make_job(training({"cluster.ps": [f"{host}:0"] * 2, "cluster.transport": "tcp"}))
    shards, workers = job.start()
    assert shards[0].address().startswith(f"{host}:")
    assert job.finish(shards, workers)["state"] == "finished"


@pytest.mark.parametrize("spelling", ["[localhost: {}]", '["localhost: {}"]',
                                      "\n    - localhost: {}", "localhost:{}"])
def test_a_stray_space_in_an_address(make_job, spelling):
    job = make_job(serving())
    text = "cluster:\n  ps: " + spelling + "\nvariables:\n  a: 8\n"
    job.file.write_text(text.format(0))
    job.file.write_text(text.format(port_of(job.psd().address())))
    assert job.ask("get", "a") == 8


def test_twenty_clusters_at_once(make_job):
    jobs = [make_job(training({"train.seed": seed})) for seed in range(20)]
    clusters = [([job.psd()], job.start_workers()) for job in jobs]
    digests = [job.finish(*cluster)["weights_digest"] for job, cluster in zip(jobs, clusters)]
    assert len(set(digests)) == 20
    for seed, job in enumerate(jobs):
        alone = make_job(training({"train.seed": seed, "sync.slots": 2}, workers=1))
        alone.run()
        assert job.model() == alone.model()


def test_another_jobs_processes_are_refused_and_harm_nothing(make_job):
    ours = make_job(training({"job": "ours", "variables.a": 8}))
    shards, first = ours.start_shards(), ours.worker(0)
    theirs = make_job(training({"job": "theirs", "cluster.ps": [shards[0].address()]}))
    for stray in (theirs.worker(0), theirs.worker(1), theirs.psctl("add", "a", 1),
                  theirs.psctl("stop")):
        assert 'serves "ours", not "theirs"' in stray.error(4)
    assert ours.ask("get", "a") == 8
    result = ours.finish(shards, [first, ours.worker(1)])
    assert result["weights_digest"] == make_job(training()).run()["weights_digest"]
