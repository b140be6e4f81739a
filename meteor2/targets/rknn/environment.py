"""RKNN-Toolkit2's own Python environment. This file needs only the standard library.

The toolkit wants old versions of numpy, onnx and protobuf. It also imports torch, which it uses
for no step of ours: it borrows meteor2's, which saves gigabytes.
"""

import os
import platform
import subprocess
import sys
import venv
from collections.abc import Collection
from pathlib import Path

from meteor2.runtime.atomic import replacing_folder
from meteor2.spec.errors import InputError, ToolchainError

VARIABLE = "METEOR2_RKNN_ENV"
VERSION = "2.5.0"
_PACKAGES = f"""rknn-toolkit2=={VERSION}
fast-histogram==0.14
numpy==1.26.4
onnx==1.18.0
onnxruntime==1.23.2
opencv-python-headless==4.10.0.84
protobuf==4.25.4
psutil==7.0.0
ruamel.yaml==0.18.15
scipy==1.14.1
setuptools==80.9.0
tqdm==4.67.1
"""
_RECORD = "meteor2-packages.txt"
_NEWEST_PYTHON = (3, 12)
# torch's compiled modules fit one version of Python.
_PYTHON = "python{}.{}".format(*sys.version_info)


def folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    named = os.environ.get(VARIABLE) or data / "meteor2" / f"rknn-{_PYTHON}"
    return Path(named).expanduser().absolute()


def python() -> Path:
    if not _is_ready(folder()):
        raise ToolchainError(
            f"RKNN-Toolkit2 {VERSION} is not set up in {folder()}: run `meteor2 setup rk3588`"
        )
    return folder() / "bin" / "python"


def set_up(again: bool = False) -> Path:
    """Download and install it, unless it is there. A failure leaves what was there before."""
    home = folder()
    if _is_ready(home) and not again:
        return home
    if platform.system() != "Linux" or sys.version_info[:2] > _NEWEST_PYTHON:
        raise ToolchainError(
            f"RKNN-Toolkit2 {VERSION} is built for Linux and Python up to 3.12, and this is "
            f"{_PYTHON} on {platform.system()}: install meteor2 under Python 3.11 or 3.12 there"
        )
    if home.exists() and not _owned(home) and (home.is_file() or any(home.iterdir())):
        raise InputError(f"{home}: holds other files; set {VARIABLE} to a new folder")
    with replacing_folder(home, _owned) as new:
        venv.create(new, symlinks=True)
        (new / _RECORD).write_text(_PACKAGES, encoding="utf-8")
        _run(new, "ensurepip")
        # Its own pins would add a second torch, with CUDA.
        options = "--no-deps", "--no-compile", "--disable-pip-version-check"
        _run(new, "pip", "install", *options, "--requirement", _RECORD)
    return home


def _run(home: Path, *module: str) -> None:
    command = [str(home / "bin" / "python"), "-I", "-m", *module]
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, check=False)
    if done.returncode:
        last = (done.stderr or done.stdout).strip().rpartition("\n")[2]
        raise ToolchainError(
            f"{module[0]} failed ({last}); it needs Python's venv package and a way to PyPI"
        )


def _is_ready(home: Path) -> bool:
    if not ((home / "bin" / "python").exists() and (home / "lib" / _PYTHON).is_dir()):
        return False
    return (home / _RECORD).is_file() and (home / _RECORD).read_text("utf-8") == _PACKAGES


def _owned(home: Path) -> Collection[str]:
    return [each.name for each in home.iterdir()] if (home / _RECORD).is_file() else ()


if __name__ == "__main__":
    print(set_up())
