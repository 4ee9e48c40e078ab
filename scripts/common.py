"""What the scripts share. `./run` needs only Python 3.9 or later, with no packages."""

from __future__ import annotations

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


def say(message: str) -> None:
    print(f"run: {message}", file=sys.stderr, flush=True)


def job_count() -> int:
    """How many compilers, linters or test programs run at once."""
    return int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))


def prepare(what: str, command: Sequence[str | Path], **options: Any) -> None:
    """Runs a set-up step, leaving standard input and output to the user's own command."""
    options = {"stdin": subprocess.DEVNULL, "stdout": sys.stderr, **options}
    result = subprocess.run(command, text=True, **options)
    if result.returncode != 0:
        sys.exit(f"{result.stdout or ''}run: could not {what}; the cause is above")


def all_succeed(commands: Sequence[Sequence[str | Path]], variables: dict[str, str]) -> bool:
    """Runs every command in the checkout, whether or not an earlier one has failed."""
    results = [subprocess.run(command, cwd=ROOT, env=variables) for command in commands]
    return all(result.returncode == 0 for result in results)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Holds a lock file and gives its descriptor. A child that inherits it holds the lock too."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another run, which holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()
