"""The packaged units, unchanged, under a real systemd and journald."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import ENDLESS, changed, training
from machine import EXAMPLES, USER, need

SYSTEMD = "/usr/lib/systemd/systemd"
STORED = {"state": {"dir": "state", "every_steps": 200},
          "security.key_file": "keys/job.key"}
SHARDS = ["psd@job:0", "psd@job:1"]
WORKERS = ["psd-worker@job:0", "psd-worker@job:1"]
ERROR, INFO = 3, 6


class Host:
    def __init__(self, machine):
        self.machine, self.run, self.wait_until = machine, machine.run, machine.job.wait_until

    def configure(self, name, config):
        self.machine.write(f"/etc/psd/{name}.yaml", json.dumps(config))

    def systemctl(self, verb, *units, status=0):
        return self.run(f"systemctl {verb} {' '.join(units)}", status=status)

    def show(self, unit, name):
        return self.systemctl(f"show --value -p {name}", unit)

    def wait_for(self, unit, name, pattern):
        try:
            return self.wait_until(lambda: re.fullmatch(pattern, self.show(unit, name)),
                                   f"{name}={pattern} of {unit}")
        except AssertionError:
            print(self.run("journalctl --lines 60"))
            raise

    def wait_end(self, units, status):
        """Waits for units to end for good. One that is to be restarted is "activating"."""
        for unit in units:
            self.wait_for(unit, "ActiveState", "failed" if status else "inactive")
            assert (self.show(unit, "ExecMainStatus"), self.show(unit, "NRestarts")) == (
                str(status), "0")

    def psctl(self, words, job="job"):
        return json.loads(self.run(
            f"psctl -c /etc/psd/{job}.yaml --run-dir /var/lib/psd/{job} --json {words}"))

    def wait_progress(self, job="job"):
        """Waits until the job trains, and has committed a checkpoint beyond its present step."""
        step = self.psctl("status", job)["step"]

        def has_advanced():
            status = self.psctl("status", job)
            return status["state"] == "training" and (status["checkpoint"] or {}).get(
                "step", 0) > step
        self.wait_until(has_advanced, f"a checkpoint after step {step}")

    def journal(self, unit):
        """The priority and the text of each line about the unit, since the test began."""
        self.run("journalctl --sync")
        lines = self.run(f"journalctl -o json -u {unit} --after-cursor '{self.cursor}'")
        return [(int(entry["PRIORITY"]), entry["MESSAGE"])
                for entry in map(json.loads, lines.splitlines())]

    def reset(self):
        self.run("""
            systemctl stop psd.socket 'psd*.service'
            systemctl reset-failed
            rm -rf /var/lib/psd /etc/psd/*.yaml /etc/psd/keys /run/systemd/system/psd*
            systemctl daemon-reload
            install -d -m 700 /etc/psd/keys
            psctl keygen /etc/psd/keys/job.key
            journalctl --sync""")
        self.cursor = json.loads(self.run("journalctl -o json --lines 1"))["__CURSOR"]


@pytest.fixture(scope="module")
def cgroup():
    """A control group below our own, for systemd to take as its root."""
    need("systemctl", "curl")
    mounts = subprocess.run(["findmnt", "-nt", "cgroup2", "-o", "TARGET"], text=True,
                            capture_output=True).stdout.split()
    if not mounts or not os.access(mounts[0], os.W_OK):
        pytest.skip("needs a writable cgroup2 file system")
    ours = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)[1]
    group = Path(f"{mounts[0]}{ours}/psd-test-{os.getpid()}")
    group.mkdir()
    yield group
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


@pytest.fixture(scope="module")
def booted(cgroup, boot):
    machine = boot(
        prefix=["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', cgroup],
        init=["/bin/sh", "-c", "mount -t cgroup2 cgroup2 /sys/fs/cgroup && "
              f"exec {SYSTEMD} --unit=systemd-journald.service"])
    machine.job.wait_until(machine.path("/run/systemd/journal/stdout").exists)
    machine.run("systemctl start systemd-journald")
    machine.install_psd()
    machine.write("/etc/psd/data.csv", (machine.job.folder / "data.csv").read_text())
    return Host(machine)


@pytest.fixture
def host(booted):
    booted.reset()
    return booted


def start_training(host, changes=None):
    host.configure("job", changed(training(STORED, shards=2), changes))
    host.systemctl("start", *WORKERS, *SHARDS)


def start_store(host):
    host.run(f"cp {EXAMPLES}/cluster.yaml /etc/psd")
    host.systemctl("start", "psd")


def assert_same_model_as_undisturbed(host, job, units):
    step = host.psctl("stop", job)["step"]
    for unit in units:
        host.wait_for(unit, "ActiveState", "inactive")
    host.systemctl("stop", "psd.socket")
    host.run(f"rm -rf plain; psd-launch -c /etc/psd/{job}.yaml --run-dir plain "
             f"--set state=null --set train.steps={step}")
    host.run(f"cmp plain/model.safetensors /var/lib/psd/{job}/model.safetensors")


def test_the_socket_starts_psd_and_outlives_it(host):
    host.run(f"cp {EXAMPLES}/cluster.yaml /etc/psd")
    host.systemctl("start", "psd.socket")
    assert host.show("psd", "ActiveState") == "inactive"
    assert host.run("psctl -c /etc/psd/cluster.yaml add a 5", user=USER) == "13"
    assert host.show("psd", "ActiveState") == "active"
    host.systemctl("stop", "psd")
    assert host.run("psctl -c /etc/psd/cluster.yaml get a", user=USER) == "13"


def test_psd_listens_when_start_returns_and_is_not_root(host):
    start_store(host)
    pid = host.show("psd", "MainPID")
    assert f"pid={pid}," in host.run("ss -Hltnp sport 2222")
    assert host.run(f"stat -c %U /proc/{pid}") == "psd"


def test_no_folder_of_keys_is_needed(host):
    host.run("rm -r /etc/psd/keys")
    start_store(host)
    assert host.psctl("get a", "cluster") == 8


def test_the_key_arrives_although_only_root_can_read_it(host):
    host.configure("cluster", {"cluster": {"ps": ["127.0.0.1:2222"]}, "variables": {"a": 8},
                               "security": {"key_file": "keys/job.key"}})
    host.systemctl("start", "psd")
    host.run("test -r /etc/psd/keys/job.key", user="psd", status=1)
    assert host.psctl("get a", "cluster") == 8
    host.run("psctl -c /etc/psd/cluster.yaml --set security=null get a", status=4)


def test_a_key_can_be_named_where_systemd_cannot_load_a_folder(host):
    host.machine.write("/run/systemd/system/psd.service.d/key.conf",
                       "[Service]\nLoadCredential=\nSetCredential=\n"
                       "LoadCredential=job.key:/etc/psd/keys/job.key\n")
    host.systemctl("daemon-reload")
    host.configure("cluster", {"cluster": {"ps": ["127.0.0.1:2222"]}, "variables": {"a": 8},
                               "security": {"key_file": "keys/job.key"}})
    host.systemctl("start", "psd")
    assert host.run("ls /run/credentials/psd.service") == "job.key"
    assert host.psctl("get a", "cluster") == 8


def test_the_watchdog_spares_a_live_psd_and_replaces_a_frozen_one(host):
    host.machine.write("/run/systemd/system/psd.service.d/quick.conf", "[Service]\nWatchdogSec=5\n")
    host.systemctl("daemon-reload")
    start_store(host)
    assert host.psctl("add a 1", "cluster") == 9
    started = int(host.show("psd", "ExecMainStartTimestampMonotonic"))
    host.wait_until(lambda: int(host.show("psd", "WatchdogTimestampMonotonic")) > started + 6e6)
    assert host.show("psd", "NRestarts") == "0"

    host.systemctl("kill --signal STOP", "psd")
    host.wait_for("psd", "NRestarts", "1")
    assert host.psctl("get a", "cluster") == 9
    assert any("Watchdog timeout" in text for _, text in host.journal("psd"))


def test_status_text_and_metrics_follow_training(host):
    start_training(host, {**ENDLESS, "metrics.listen": ["localhost:9222", "localhost:9223"]})
    pattern = r".*training, step ([1-9]\d*) of \d+, loss .*"
    first = host.wait_for(SHARDS[0], "StatusText", pattern)[1]
    host.wait_until(lambda: host.wait_for(SHARDS[0], "StatusText", pattern)[1] != first)
    metrics = host.run("curl -fsS localhost:9222/metrics")
    assert 'psd_state{state="training"} 1' in metrics
    assert 'transport="shm"} 1' in metrics


def test_kills_and_restarts_of_the_templates_change_no_weight(host):
    start_training(host, ENDLESS)
    for unit in [*SHARDS, WORKERS[0]]:
        host.wait_progress()
        host.systemctl("kill --signal KILL", unit)
        host.wait_for(unit, "NRestarts", "1")
        host.wait_progress()
        host.systemctl("restart", unit)
    host.wait_progress()
    assert_same_model_as_undisturbed(host, "job", SHARDS + WORKERS)


def test_a_kill_and_a_restart_of_psd_service_behind_its_socket_change_no_weight(host):
    host.configure("cluster", training({**STORED, **ENDLESS, "cluster.ps": ["127.0.0.1:2222"],
                                        "cluster.address_dir": None}))
    workers = ["psd-worker@cluster:0", "psd-worker@cluster:1"]
    host.systemctl("start", "psd.socket", *workers)
    for verb in ["kill --signal KILL", "restart"]:
        host.wait_progress("cluster")
        host.systemctl(verb, "psd")
    host.wait_progress("cluster")
    assert_same_model_as_undisturbed(host, "cluster", ["psd", *workers])


def test_a_finished_job_is_not_restarted(host):
    start_training(host)
    host.wait_end(SHARDS + WORKERS, 0)
    assert host.machine.path("/var/lib/psd/job/model.safetensors").exists()
    assert [text for priority, text in host.journal("'psd*'") if priority <= ERROR] == []
    assert any(priority == INFO and text.startswith("psd 0: ")
               for priority, text in host.journal(SHARDS[0]))


def test_a_diverged_job_is_not_restarted(host):
    start_training(host, {"optimizer": {"name": "sgd", "learning_rate": 1e20}})
    host.wait_end(SHARDS + WORKERS, 1)
    assert any(priority == ERROR and "diverged" in text
               for priority, text in host.journal(SHARDS[0]))


@pytest.mark.parametrize("unit", ["psd", "psd@cluster:0", "psd-worker@cluster:0"])
def test_a_bad_file_is_an_error_in_the_journal_and_is_not_retried(host, unit):
    host.configure("cluster", training({"train.epocs": 3}))
    host.systemctl("start", unit, status=None)
    host.wait_end([unit], 2)
    assert [priority for priority, text in host.journal(unit) if "epocs" in text] == [ERROR]


def test_a_socket_gives_up_on_a_psd_that_cannot_start(host):
    host.configure("cluster", training({"train.epocs": 3}))
    host.systemctl("start", "psd.socket")
    host.run("curl --max-time 60 127.0.0.1:2222", status=None)
    host.wait_for("psd.socket", "Result", "service-start-limit-hit")


def test_stopping_is_no_failure(host):
    start_training(host, ENDLESS)
    host.wait_progress()
    host.systemctl("stop", *SHARDS, *WORKERS)
    assert [host.show(unit, "ActiveState") for unit in SHARDS + WORKERS] == ["inactive"] * 4


@pytest.mark.parametrize("unit", ["psd.service", "psd@job:0.service", "psd-worker@job:0.service"])
def test_exposure_is_at_most_2(host, unit):
    report = host.run(f"systemd-analyze security --no-pager {unit}")
    assert float(re.search(r"exposure level for \S+ (\d+\.\d)", report)[1]) <= 2.0
