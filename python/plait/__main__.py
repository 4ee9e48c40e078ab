"""What the engine runs as `python -m plait`. Results go to stdout, and all else to stderr.

A refusal is a last line that starts with "refused: ", and exit status 2.
"""

import argparse
import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from plait.errors import InputError

# Each command imports only what it needs, because the engine is waiting.


def run_download(arguments: argparse.Namespace) -> Iterator[str]:
    from plait.hub import download

    yield str(download(arguments.name, arguments.revision, arguments.files, arguments.weights))


def run_tokenize(arguments: argparse.Namespace) -> Iterator[str]:
    from plait.documents import Task, row_records, text_records
    from plait.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(arguments.model)
    for is_text, path in arguments.sources:
        read = text_records if is_text else row_records
        for record in read(path, tokenizer, Task(arguments.task)):
            yield json.dumps(record, separators=(",", ":"))
        yield ""


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m plait", description=__doc__)
    commands = parser.add_subparsers(required=True)

    download = commands.add_parser("download", help="print the folder of a model from the Hub")
    download.set_defaults(run=run_download)
    download.add_argument("name")
    download.add_argument("--revision")
    download.add_argument("--weights", action="store_true")
    download.add_argument("--files", nargs="*", default=[], help="globs to fetch beside the config")

    tokenize = commands.add_parser(
        "tokenize", help="print each file's documents as JSON Lines, then an empty line"
    )
    tokenize.set_defaults(run=run_tokenize, sources=[])
    tokenize.add_argument("--model", type=Path, required=True)
    tokenize.add_argument("--task", required=True)
    tokenize.add_argument("--text", dest="sources", action="append", type=lambda p: (True, Path(p)))
    tokenize.add_argument(
        "--rows", dest="sources", action="append", type=lambda p: (False, Path(p))
    )
    return parser


def main() -> int:
    arguments = make_parser().parse_args()

    # The engine explains an interruption; a traceback would add nothing.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    # None in `sys.modules` marks a package as absent. Importing torch would take seconds.
    sys.modules["torch"] = None  # type: ignore[assignment]

    results = sys.stdout
    try:
        with contextlib.redirect_stdout(sys.stderr):
            for line in arguments.run(arguments):
                print(line, file=results, flush=not line)
    except BrokenPipeError:  # the engine is gone
        os._exit(1)
    except InputError as error:
        refusal = str(error)
    except ModuleNotFoundError as error:
        refusal = f"{sys.executable} lacks {error.name}; install it, or set PLAIT_PYTHON to another"
    else:
        return 0
    print("refused:", *refusal.splitlines(), file=results)
    return 2


if __name__ == "__main__":
    sys.exit(main())
