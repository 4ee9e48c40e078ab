"""usage: ./run COMMAND

Each command first installs and builds what it needs.

  demo             fine-tune a real model on two ranks
  test             run all tests
  lint [PATH...]   check format, lint and types
  bench [FLAG...]  measure Plait beside PyTorch; --help lists the flags
  exec COMMAND...  run a command with a freshly built `plait` on PATH
  cuda [TARGET...] compile and link the CUDA configuration; needs no GPU

docs/development.md describes the environments and the variables that choose them.
"""

from __future__ import annotations

import os
import platform
import signal
import sys
from pathlib import Path
from typing import NoReturn

from build_tree import BuildTree
from common import ROOT, say
from environment import activated, chosen_backend
from lint import lint

CUDA_CHECK_FOLDER = ROOT / "build/cuda-check"


def backend_tree(backend: str) -> BuildTree:
    if backend == "cuda":
        return BuildTree(ROOT / "build/cuda", activated("cuda"), ["-DPLAIT_CUDA=ON"])
    return BuildTree(ROOT / "build", activated("cpu"), [])


def cuda_check_tree() -> BuildTree:
    """Nothing runs from this build, so it saves the time that optimizing takes."""
    options = ["-DPLAIT_CUDA=ON", "-DPLAIT_OPTIMIZATION=-O0"]
    return BuildTree(CUDA_CHECK_FOLDER, activated("cuda"), options)


def become(command: list[str], *more_targets: str) -> NoReturn:
    """Builds `plait`, then replaces this process with the command."""
    tree = backend_tree(chosen_backend())
    tree.build("plait", *more_targets)

    # Python ignores these two, and the command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, tree.variables)
    except OSError as error:
        say(f"cannot start {command[0]}: {error.strerror}")
        sys.exit(127)


def run_lint(names: list[str]) -> int:
    if missing := [name for name in names if not Path(name).exists()]:
        say(f"cannot lint {missing[0]}: there is no such file or folder")
        return 2
    chosen = [Path(name).resolve() for name in names] or [ROOT]
    cuda = cuda_check_tree() if CUDA_CHECK_FOLDER.exists() else None
    return 0 if lint(chosen, backend_tree("cpu"), cuda) else 1


def main(command: str = "", *rest: str) -> int:
    arguments = list(rest)
    if command in ("-h", "--help"):
        print(__doc__, end="")
        return 0
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        sys.exit("run: the environments are for Linux on x86-64; elsewhere, build with CMake")

    if command == "demo" and not arguments:
        become(["python", str(ROOT / "scripts/demo.py")])
    if command == "bench":
        become(["python", str(ROOT / "bench/compare.py"), *arguments], "bench")
    if command == "exec" and arguments:
        # The command alone has no use for Python's extension module, which is slow to compile.
        become(arguments, *([] if arguments[0] == "plait" else ["wheel"]))
    if command == "test" and not arguments:
        return 0 if backend_tree(chosen_backend()).test() else 1
    if command == "lint":
        return run_lint(arguments)
    if command == "cuda":
        cuda_check_tree().build(*arguments or ["plait"])
        say("the CUDA configuration compiles and links")
        return 0

    print(__doc__, end="", file=sys.stderr)
    return 2


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
