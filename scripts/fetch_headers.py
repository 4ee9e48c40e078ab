"""fetch_headers.py FOLDER PACKAGE...: fills FOLDER/include with those libraries' headers."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

from common import ROOT, prepare
from environment import fetch_rattler

# The environment's packages, and their folders of headers.
LIBRARIES = {
    "fmt": "fmt",
    "nlohmann_json": "nlohmann",
    "cli11": "CLI",
    "tomlplusplus": "toml++",
    "libhwy": "hwy",
}

# src/kernels/cpu/instruction_sets.cpp stands in for this version's library.
VERSIONS = {"libhwy": "=1.4"}


def main(folder: Path, packages: list[str]) -> None:
    variables = dict(os.environ)
    if importlib.util.find_spec("rattler") is None:
        variables["PYTHONPATH"] = str(fetch_rattler())

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        prefix, headers = Path(scratch, "prefix"), Path(scratch, "include")
        specs = [package + VERSIONS.get(package, "") for package in packages]
        command = [sys.executable, ROOT / "scripts/install_with_rattler.py", prefix, *specs]
        prepare(f"fetch {', '.join(packages)}", command, env=variables)
        for name in (LIBRARIES[package] for package in packages):
            shutil.copytree(prefix / "include" / name, headers / name)
        shutil.rmtree(folder / "include", ignore_errors=True)
        headers.rename(folder / "include")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
