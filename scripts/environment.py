"""Installs the conda-forge environments into the user's cache, and activates them."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

from common import ROOT, locked, prepare, say

FILES = {"cpu": ROOT / "environment.yml", "cuda": ROOT / "environment-cuda.yml"}
PREFIX_VARIABLES = {"cpu": "PLAIT_PREFIX", "cuda": "PLAIT_CUDA_PREFIX"}
RATTLER = "py-rattler<0.31"  # its interface still changes between releases


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "plait"


def has_nvidia_driver() -> bool:
    # The second is how WSL provides the driver.
    return any(map(os.path.exists, ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"]))


def chosen_backend() -> str:
    backend = os.environ.get("PLAIT_BACKEND") or ("cuda" if has_nvidia_driver() else "cpu")
    if backend not in FILES:
        sys.exit(f"run: PLAIT_BACKEND is '{backend}'; set it to cpu or cuda, or unset it")
    return backend


def packages(backend: str) -> list[str]:
    """The entries under `dependencies:`. The system's Python has no YAML parser."""
    dependencies = FILES[backend].read_text().partition("\ndependencies:")[2]
    return re.findall(r"^ +- (\S+)", dependencies, re.MULTILINE)


def find_conda() -> str | None:
    # Where these are shell functions, only the variables lead to the programs.
    names = ["micromamba", "mamba", "conda", os.getenv("MAMBA_EXE"), os.getenv("CONDA_EXE")]
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


def fetch_rattler() -> Path:
    """The folder that holds py-rattler, a conda installer that comes from PyPI."""
    folder = cache_folder() / f"py-rattler-{sys.implementation.cache_tag}"
    with locked(cache_folder() / "py-rattler.lock"):
        if not folder.exists():
            partial = folder.with_name(folder.name + ".partial")
            shutil.rmtree(partial, ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", partial]
            prepare("install py-rattler with pip (micromamba would do too)", [*pip, RATTLER])
            partial.rename(folder)
    return folder


def install(backend: str, prefix: Path, lock: int) -> None:
    variables = dict(os.environ)
    if backend == "cuda" and not has_nvidia_driver():
        variables.setdefault("CONDA_OVERRIDE_CUDA", "13.0")

    if conda := find_conda():
        channel = ["--override-channels", "--channel", "conda-forge"]
        command = [conda, "create", "--yes", "--quiet", *channel, "--prefix", prefix]
    else:
        variables["PYTHONPATH"] = str(fetch_rattler())
        command = [sys.executable, ROOT / "scripts/install_with_rattler.py", prefix]

    # The installer shares the lock, so that it stays alone even if it outlives this process.
    what = f"install {FILES[backend].name}"
    prepare(what, [*command, *packages(backend)], env=variables, pass_fds=[lock])


def installed_prefix(backend: str) -> Path:
    """The backend's environment, which this installs unless an earlier run has finished it."""
    variable = PREFIX_VARIABLES[backend]
    if given := os.environ.get(variable):
        if not Path(given, "conda-meta").is_dir():
            sys.exit(f"run: {variable} names {given}, which is not a conda environment; unset it")
        return Path(given).resolve()

    digest = hashlib.sha256(" ".join(packages(backend)).encode()).hexdigest()[:12]
    prefix = cache_folder() / "environments" / f"{backend}-{digest}"

    # An environment cannot be renamed into place, so a marker tells that it is whole.
    marker = prefix / ".complete"
    with locked(prefix.with_suffix(".lock")) as lock:
        if not marker.exists():
            say(f"installing {FILES[backend].name} into {prefix}; this happens once")
            shutil.rmtree(prefix, ignore_errors=True)
            install(backend, prefix, lock)
            marker.touch()
    return prefix


def prepend(variables: dict[str, str], name: str, folder: Path) -> None:
    variables[name] = os.pathsep.join(filter(None, [str(folder), variables.get(name)]))


def activated(backend: str) -> dict[str, str]:
    """This process's variables, as they are inside the backend's environment."""
    prefix = installed_prefix(backend)
    toolchain = prefix / "bin/x86_64-conda-linux-gnu"
    variables = {
        "CCACHE_DIR": str(cache_folder() / "ccache"),
        **os.environ,
        "PLAIT_BACKEND": backend,
        "CONDA_PREFIX": str(prefix),
        "CMAKE_PREFIX_PATH": str(prefix),
        "CC": f"{toolchain}-gcc",
        "CXX": f"{toolchain}-g++",
        "CUDAHOSTCXX": f"{toolchain}-g++",
        "PYTHONNOUSERSITE": "1",
        # With relative paths, all checkouts share their objects.
        "CCACHE_BASEDIR": str(ROOT),
        "CCACHE_NOHASHDIR": "1",
    }
    variables.pop("PYTHONHOME", None)
    prepend(variables, "PATH", prefix / "bin")
    return variables
