"""libpsd as a C program meets it: installed, and found through pkg-config."""

import os
import re

import pytest

from harness import BUILD, ROOT, serving
from python_support import CLIENTS, LIBRARY, needs_plain_library

pytestmark = needs_plain_library

EXAMPLES = ROOT / "config/examples"


@pytest.fixture(scope="module")
def tools(make_module_job):
    """A job whose folder holds a staged installation."""
    job = make_module_job(serving())
    job.spawn("make", ["make", "-C", ROOT, "--old-file=all", "install", f"BUILD={BUILD}",
                       "PREFIX=/opt/psd", f"DESTDIR={job.folder}"], env={"MAKEFLAGS": ""}).wait()
    return job


def compile_client(tools, source, *options):
    """Returns the program, and the environment in which it finds the library."""
    libraries = tools.folder / "opt/psd/lib"
    flags = tools.spawn("pkg-config", ["pkg-config", "--cflags", "--libs", "psd"], env={
        "PKG_CONFIG_PATH": str(libraries / "pkgconfig"),
        "PKG_CONFIG_SYSROOT_DIR": str(tools.folder)}).wait().out.split()
    program = tools.folder / source.stem
    tools.spawn("cc", [os.environ.get("CC", "cc"), "-std=c99", "-Wall", "-Wextra", "-pedantic",
                       "-Werror", *options, source, *flags, "-o", program]).wait()
    return program, {"LD_LIBRARY_PATH": str(libraries)}


def symbols(tools, kind):
    out = tools.spawn("nm", ["nm", "--dynamic", "--portability", kind, LIBRARY]).wait().out
    return {re.split("[ @]", line)[0] for line in out.splitlines()}


def test_the_c_example_is_short_and_fits_its_line(tools):
    source = EXAMPLES / "line.c"
    assert len(source.read_text().splitlines()) < 60
    program, env = compile_client(tools, source)
    launch = tools.spawn("psd-launch", [BUILD / "psd-launch", "-c", EXAMPLES / "line.yaml",
                                        "--run-dir", "line-run", "--", program], env=env)
    assert launch.wait().out.count("y = 3.00 x + 2.00\n") == 2


def test_misuse_returns_errors_with_no_output_and_no_change_to_signals(tools, make_job):
    program, env = compile_client(tools, CLIENTS / "misuse.c", "-D_GNU_SOURCE")
    job = make_job(serving({"optimizer": {"name": "sgd", "learning_rate": 1},
                            "train": {"steps": 3, "batch_size": 4}}, workers=1))
    shard, = job.start_shards()
    client = job.spawn("misuse", [program],
                       env={**env, "PSD_CONFIG": str(job.file), "PSD_TASK": "0"}).wait()
    assert client.out + client.log == ""
    shard.wait()


def test_it_exports_exactly_what_its_header_declares(tools):
    header = (tools.folder / "opt/psd/include/psd.h").read_text()
    declared = set(re.findall(r"^PSD_API .*?\b(psd_\w+)\(", header, re.MULTILINE))
    assert "psd_open" in declared
    assert symbols(tools, "--defined-only") == declared


def test_it_imports_nothing_that_exits_prints_or_handles_signals(tools):
    imported = symbols(tools, "--undefined-only")
    assert "malloc" in imported
    assert not imported & {"exit", "_exit", "abort", "stdout", "stderr", "printf", "__printf_chk",
                           "puts", "perror", "syslog", "signal", "sigaction", "setlocale"}
