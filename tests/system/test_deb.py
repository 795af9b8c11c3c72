"""Installing psd, from the package and from the sources, and training away from the checkout."""

import subprocess

import pytest

from harness import ROOT
from machine import EXAMPLES, HOME, USER, last_json

BUILD_SECONDS = 1200


def train_fashion(machine, user, prefix="/usr"):
    result = last_json(machine.run(
        f"{prefix}/bin/psd-launch -c {prefix}/share/psd/examples/fashion.yaml --run-dir run --json",
        user=user))
    assert (result["state"], result["epochs"]) == ("finished", 5)
    assert result["test_accuracy"] > 0.85
    machine.run("test -s run/fashion.safetensors", user=user)


@pytest.fixture
def packaged(boot):
    machine = boot()
    machine.install_psd()
    return machine


@pytest.fixture
def cloned(boot):
    """A machine where the user has cloned the committed sources into ~/psd."""
    machine = boot()
    bundle = subprocess.run(["git", "-C", ROOT, "bundle", "create", "-", "HEAD"],
                            capture_output=True)
    if bundle.returncode != 0:
        pytest.skip("needs a git checkout")
    machine.path("/tmp/psd.bundle").write_bytes(bundle.stdout)
    machine.run(f"git clone --bare /tmp/psd.bundle psd.git; git clone file://{HOME}/psd.git",
                user=USER)
    return machine


@pytest.mark.parametrize("user", ["root", USER])
def test_the_package_trains_fashion_mnist(packaged, user):
    train_fashion(packaged, user)


def test_the_package_registers_its_library(packaged):
    assert "libpsd.so.0" in packaged.run("ldconfig -p")


def test_reinstalling_and_purging_keep_jobs_keys_and_state(packaged):
    packaged.run(f"cp {EXAMPLES}/cluster.yaml /etc/psd; psctl keygen /etc/psd/keys/job.key;"
                 "install -D /dev/null /var/lib/psd/cluster/kept")
    packaged.install_psd()
    packaged.run("dpkg --purge psd-cluster")
    assert packaged.run("find /etc/psd /var/lib/psd -type f | sort").split() == [
        "/etc/psd/cluster.yaml", "/etc/psd/keys/job.key", "/var/lib/psd/cluster/kept"]
    assert not packaged.path("/usr/sbin/psd").exists()


def test_a_user_installs_a_clone_and_trains_without_it(cloned):
    cloned.run('make -s -j"$(nproc)" -C psd install PREFIX="$HOME/.local"; rm -rf psd',
               user=USER, seconds=BUILD_SECONDS)
    train_fashion(cloned, USER, f"{HOME}/.local")


def test_the_tarball_builds_and_trains_without_the_optional_libraries(cloned):
    cloned.run("make -s -C psd dist; tar xf psd/build/psd-*.tar.gz; rm -rf psd; mv psd-* dist;"
               'make -s -j"$(nproc)" -C dist SYSTEMD= MICROHTTPD= CFLAGS="-O0 -Werror"',
               user=USER, seconds=BUILD_SECONDS)
    libraries = cloned.run("ldd dist/build/psd", user=USER)
    assert "libsystemd" not in libraries and "libmicrohttpd" not in libraries

    launch = "dist/build/psd-launch -c dist/config/tiny.yaml --run-dir run --json"
    assert last_json(cloned.run(launch, user=USER))["state"] == "finished"
    refused = cloned.start(f"{launch} --set 'metrics.listen=[localhost:0]'", user=USER).wait(2)
    assert "libmicrohttpd" in refused.log
