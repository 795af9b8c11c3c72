"""The mpirun example, for an ordinary user of a real Open MPI with two nodes."""

import pytest

from machine import EXAMPLES, NODES, USER

TINY = f"{EXAMPLES}/tiny.yaml"


@pytest.fixture(scope="module")
def machine(boot):
    machine = boot()
    machine.install_downloads("mpi", "mpirun")
    machine.install_psd()
    machine.add_nodes()
    machine.write("/etc/openmpi/openmpi-default-hostfile",
                  "".join(f"{node} slots=3\n" for node in NODES))
    machine.run("mkdir .ssh; ssh-keygen -q -N '' -f .ssh/id_rsa;"
                "cp .ssh/id_rsa.pub .ssh/authorized_keys;"
                "echo StrictHostKeyChecking accept-new >.ssh/config", user=USER)
    machine.run(f"usermod -p '*' {USER}; mkdir /run/sshd; ssh-keygen -q -N '' -f /run/sshd.key")
    sshd = machine.start("exec /usr/sbin/sshd -De -f /dev/null -h /run/sshd.key", node="two")
    sshd.wait_log("Server listening")
    return machine


def test_the_example_trains_the_same_model_over_two_nodes(machine):
    assert "two" in machine.run("mpirun -np 5 hostname", user=USER, node="one").split()
    machine.run(f"sh {EXAMPLES}/mpirun.sh {TINY} run 4", user=USER, node="one")
    machine.run(f"psd-launch -c {TINY} --run-dir plain; "
                "cmp plain/tiny.safetensors run/tiny.safetensors", user=USER)


def test_a_failed_job_fails_mpirun(machine):
    machine.run(f"cp {EXAMPLES}/tiny.csv .; "
                f"sed 's/name: adam/name: sgd/; s/rate: .*/rate: 1e20/' {TINY} >bad.yaml",
                user=USER)
    mpirun = machine.start(f"sh {EXAMPLES}/mpirun.sh bad.yaml bad 4", user=USER, node="one")
    assert "diverged" in mpirun.wait(1).log
