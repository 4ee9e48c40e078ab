"""Finds the compiled parts of an installed Plait, and checks that they fit its PyTorch."""

import importlib.util
import os
import re
import signal
import sys

PACKAGE = os.path.dirname(os.path.abspath(__file__))


def _version_in(path: str) -> str | None:
    """The first version in a file, such as 2.10.0."""
    try:
        with open(path, encoding="utf-8") as file:
            found = re.search(r"\d+\.\d+\.\d+", file.read())
    except FileNotFoundError:
        return None
    return found[0] if found else None


def torch_mismatch() -> str | None:
    """What is wrong with the installed PyTorch, if anything. Importing it would take seconds."""
    built = _version_in(os.path.join(PACKAGE, "torch_version.txt"))
    if built is None:
        return None  # a checkout, which rebuilds itself

    torch = importlib.util.find_spec("torch")
    origin = torch.origin if torch else None
    installed = origin and _version_in(os.path.join(os.path.dirname(origin), "version.py"))
    if installed == built:
        return None
    return (
        f"this Plait was built for PyTorch {built}, and {sys.executable} has "
        f"{installed or 'none'}; run `pip install torch=={built}`, or build Plait again with "
        "`pip install --force-reinstall --no-deps --no-cache-dir` and its source"
    )


def command() -> None:
    """A wheel's `plait` command, which becomes the program."""
    if problem := torch_mismatch():
        print(f"plait: error: {problem}", file=sys.stderr)
        sys.exit(2)
    if not os.environ.get("PLAIT_PYTHON"):
        os.environ["PLAIT_PYTHON"] = sys.executable

    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(os.path.join(PACKAGE, "bin", "plait"), ["plait", *sys.argv[1:]])
