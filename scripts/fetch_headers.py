"""fetch_headers.py FOLDER: fills FOLDER/include with the small libraries that the build needs."""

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
LIBRARIES = {"fmt": "fmt", "nlohmann_json": "nlohmann", "cli11": "CLI", "tomlplusplus": "toml++"}


def main(folder: Path) -> None:
    variables = dict(os.environ)
    if importlib.util.find_spec("rattler") is None:
        variables["PYTHONPATH"] = str(fetch_rattler())

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        prefix, headers = Path(scratch, "prefix"), Path(scratch, "include")
        command = [sys.executable, ROOT / "scripts/install_with_rattler.py", prefix, *LIBRARIES]
        prepare(f"fetch {', '.join(LIBRARIES)}", command, env=variables)
        for name in LIBRARIES.values():
            shutil.copytree(prefix / "include" / name, headers / name)
        shutil.rmtree(folder / "include", ignore_errors=True)
        headers.rename(folder / "include")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
