# mypy: disable-error-code="import", allow-subclassing-any
"""Builds libpsd with make and puts it in the wheel. Away from psd's sources there is nothing to
build, and the package uses the system's library."""

import os
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

try:
    from setuptools.command.bdist_wheel import bdist_wheel
except ImportError:  # Before setuptools 70.1.
    import wheel.bdist_wheel
    bdist_wheel = wheel.bdist_wheel.bdist_wheel

ROOT = (Path(__file__).resolve().parent / "../..").resolve()
BUILD = os.environ.get("PSD_BUILD", "build")
LIBRARY = "libpsd.so.0"


class BuildWithLibrary(build_py):
    def run(self) -> None:
        super().run()
        make = ["make", "-C", str(ROOT), f"-j{os.cpu_count() or 1}", f"BUILD={BUILD}"]
        if subprocess.run([*make, f"{BUILD}/{LIBRARY}"]).returncode != 0:
            raise SystemExit(f"could not build libpsd; `{ROOT}/scripts/install-deps build` "
                             "installs what it needs")
        package = Path(self.build_lib, "psd_client")
        package.mkdir(parents=True, exist_ok=True)
        self.copy_file(str(ROOT / BUILD / LIBRARY), str(package / LIBRARY))


class BinaryDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """With ctypes, the wheel depends on the platform but not on the interpreter."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


if (ROOT / "common/client/psd.h").is_file():
    scratch = ROOT / BUILD / "python"
    scratch.mkdir(parents=True, exist_ok=True)
    setup(distclass=BinaryDistribution,
          cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": WheelForAnyPython},
          options={"build": {"build_base": str(scratch)}, "egg_info": {"egg_base": str(scratch)}})
else:
    setup()
