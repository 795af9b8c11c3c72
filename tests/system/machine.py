"""A throwaway copy of this host, in which tests install packages and start daemons.

It has its own files, processes and network, with no route out. Killing its process 1 ends it all.
"""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, ROOT

USER = "psd-tester"
HOME = f"/home/{USER}"
EXAMPLES = "/usr/share/psd/examples"
NODES = {"one": "10.0.0.1", "two": "10.0.0.2"}
UNSHARE = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--net", "--ipc", "--uts",
           "--cgroup"]
# A shell reaps the orphans that it inherits while it waits.
IDLE_INIT = ["/bin/sh", "-c", "sleep infinity & wait"]


def need(*programs):
    if os.geteuid() != 0:
        pytest.skip("needs root, to make namespaces and overlays")
    for program in ["unshare", "nsenter", "ip", *programs]:
        if not shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"):
            pytest.skip(f"needs {program}")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0:
        pytest.skip("may not make namespaces here")


def last_json(text):
    return json.loads(text.splitlines()[-1])


class Machine:
    """Its commands are processes of `job`, and so have deadlines, and logs in a failure."""

    def __init__(self, job, init=IDLE_INIT, prefix=()):
        self.job = job
        (job.folder / "machine").mkdir()
        self.outer = job.spawn("machine", [
            *UNSHARE, ROOT / "tests/system/boot-machine", job.folder / "machine", BUILD, *init],
            prefix=prefix)
        self.pid = job.wait_until(self.booted_init, "the machine to boot")

    def booted_init(self):
        if not self.outer.running:
            self.job.fail("the machine did not boot")
        pid = Path(f"/proc/{self.outer.pid}/task/{self.outer.pid}/children").read_text().strip()
        return pid and Path(f"/proc/{pid}/root/run/booted").exists() and int(pid)

    def close(self):
        for process in self.job.processes:
            if process.running:
                process.expected_signals.add(signal.SIGKILL)
        os.kill(self.pid, signal.SIGKILL)
        self.outer.wait(None)

    def path(self, path):
        """Where a file of the machine is seen from outside."""
        return Path(f"/proc/{self.pid}/root{path}")

    def write(self, path, text, mode=0o644):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text)
        self.path(path).chmod(mode)

    def start(self, script, *, user="root", node=None):
        """Starts a shell script in the user's home, with the PATH that Debian gives that user."""
        home, path = HOME, "/usr/local/bin:/usr/bin"
        if user == "root":
            home, path = "/root", f"{path}:/usr/sbin"
        return self.job.spawn(user, [
            "nsenter", "--target", self.pid, "--all",
            *(["nsenter", f"--net=/run/netns/{node}", f"--uts=/run/uts/{node}"] if node else []),
            "setpriv", "--reuid", user, "--regid", user, "--init-groups",
            "env", "-i", "-C", home, f"HOME={home}", f"PATH={path}", "sh", "-ec", script])

    def run(self, script, *, status=0, seconds=300, **options):
        """Waits for the script to exit with `status`, and returns its output."""
        return self.start(script, **options).wait(status, seconds).out.strip()

    def install_psd(self):
        release = subprocess.check_output([BUILD / "psd", "--version"], text=True).split()[1]
        if not list(BUILD.glob(f"psd-cluster_{release}_*.deb")):
            pytest.skip("needs the package from make deb")
        self.run(f"dpkg -i /mnt/psd-cluster_{release}_*.deb")

    def install_downloads(self, group, program):
        """Installs what `install-deps --download` has fetched because this host lacks it."""
        if list(BUILD.glob(f"downloads/{group}/*.deb")):
            self.run("DEBIAN_FRONTEND=noninteractive dpkg --force-unsafe-io --no-triggers -i "
                     f"/mnt/downloads/{group}/*.deb")
        if not self.run(f"command -v {program} || true"):
            pytest.skip(f"needs {program}, which make test-{group} fetches")

    def add_nodes(self):
        """Makes the NODES: hosts with a name and an address each, which share the files."""
        self.run("mkdir /run/uts; mount --bind --make-private /run/uts /run/uts;"
                 "ip link add one type veth peer two")
        for node, address in NODES.items():
            self.run(f"""
                echo {address} {node} >>/etc/hosts
                touch /run/uts/{node}
                unshare --uts=/run/uts/{node} hostname {node}
                ip netns add {node}
                ip link set {node} netns {node} name eth0
                ip -n {node} address add {address}/24 dev eth0
                ip -n {node} link set eth0 up
                ip -n {node} link set lo up""")

    def plain_digest(self, file, flags=""):
        """The weights that a job reaches on one host, left in peace."""
        out = self.run(f'psd-launch -c {file} --run-dir "$(mktemp -d)" --json {flags}')
        return last_json(out)["weights_digest"]
