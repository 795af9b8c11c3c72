"""What make install lays down, and the example jobs that it ships."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PSD_BUILD", ROOT / "build"))


def run(*command, **variables):
    done = subprocess.run(command, env={"PATH": os.environ["PATH"], **variables}, text=True,
                          capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def make(target, prefix, destination="", *variables):
    # With a DESTDIR, even root leaves the loader's cache alone.
    run("make", "-C", ROOT, "--old-file=all", target, f"BUILD={BUILD}", f"PREFIX={prefix}",
        f"DESTDIR={destination or '/'}", *variables)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    make("install", folder)
    return folder


@pytest.mark.parametrize("file", sorted(ROOT.glob("config/**/*.yaml")), ids=lambda file: file.name)
def test_each_example_is_a_valid_job(file):
    assert json.loads(run(BUILD / "psd", "-c", file, "--check", "--json"))["cluster"]["ps"]


def test_the_installed_launcher_finds_psd_and_trains_an_example(prefix, tmp_path):
    out = run(prefix / "bin/psd-launch", "-c", prefix / "share/psd/examples/tiny.yaml",
              "--run-dir", tmp_path, "--json")
    assert json.loads(out)["state"] == "finished"


def test_pkg_config_finds_the_library(prefix):
    flags = run("pkg-config", "--cflags", "--libs", "psd",
                PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    assert flags.split() == [f"-I{prefix}/include", f"-L{prefix}/lib", "-lpsd"]
    assert (prefix / "lib/libpsd.so").resolve().is_file()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
@pytest.mark.parametrize("name", ["psd", "psd@", "psd-worker@"])
def test_each_unit_is_valid_and_confined(prefix, name):
    unit = prefix / f"lib/systemd/system/{name}.service"
    run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit)
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


@pytest.mark.parametrize("version, loads_keys", [(249, False), (251, True)])
def test_only_a_systemd_that_can_load_a_folder_of_keys_is_asked_to(tmp_path, version, loads_keys):
    make("install", tmp_path, "", f"SYSTEMD_VERSION={version}")
    unit = (tmp_path / "lib/systemd/system/psd@.service").read_text()
    assert "ProtectSystem=strict" in unit
    assert ("\nLoadCredential=keys:/etc/psd/keys\n" in unit) == loads_keys


@pytest.mark.parametrize("variables, workers", [({"SLURM_NTASKS": "5"}, 5),
                                                ({"SLURM_NTASKS_PER_NODE": "2"}, 6), ({}, 3)])
def test_the_sbatch_example_counts_its_workers(tmp_path, variables, workers):
    (tmp_path / "psd-launch").symlink_to("/bin/echo")
    out = run("sh", ROOT / "config/examples/train.sbatch", "job.yaml", SLURM_JOB_ID="1",
              SLURM_JOB_NUM_NODES="3", PATH=f"{tmp_path}:{os.environ['PATH']}", **variables)
    assert f"cluster.worker={workers}" in out.split()


def test_uninstall_removes_every_file(tmp_path):
    make("install", "/usr", tmp_path / "staged tree")
    assert (tmp_path / "staged tree/usr/sbin/psd").is_file()
    make("uninstall", "/usr", tmp_path / "staged tree")
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []
