"""What the engine runs as `python -m plait`. Results go to stdout, and all else to stderr.

A refusal is a last line that starts with "refused: ", and exit status 2.
"""

import argparse
import contextlib
import datetime
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from plait.errors import InputError

# Each command imports only what it needs, because the engine is waiting.


def run_download(arguments: argparse.Namespace) -> Iterator[str]:
    """Print the folder of a model from the Hub."""
    from plait.hub import download

    yield str(download(arguments.name, arguments.revision, arguments.files, arguments.weights))


def run_fetch_data(arguments: argparse.Namespace) -> Iterator[str]:
    """Write a data set from the Hub as Parquet."""
    from plait.hub_data import fetch_data

    fetch_data(arguments.name, arguments.out)
    yield "done"


def run_convert(arguments: argparse.Namespace) -> Iterator[str]:
    """Write a model's pytorch_model.bin as safetensors."""
    from plait.old_weights import convert_weights

    convert_weights(arguments.model, arguments.out)
    yield "done"


def run_import(arguments: argparse.Namespace) -> Iterator[str]:
    """Write the graph of a transformers model."""
    from plait.importing.pretrained import write_import

    write_import(arguments.model, arguments.out, arguments.seq, arguments.image)
    yield "done"


def run_weights(arguments: argparse.Namespace) -> Iterator[str]:
    """Write a model's weights as transformers loads them, or as it starts them."""
    from plait.importing.weights import write_weights

    write_weights(arguments.model, arguments.out, arguments.seed)
    yield "done"


def run_give_template(arguments: argparse.Namespace) -> Iterator[str]:
    """Write a model's tokenizer with a new chat template, and print what it needs of the model."""
    from plait.new_template import give_template

    yield json.dumps(give_template(arguments.model, arguments.template, arguments.out))


def run_give_eos(arguments: argparse.Namespace) -> Iterator[str]:
    """Write a model's tokenizer with another EOS, and print its new stop tokens."""
    from plait.stop_tokens import give_eos

    yield json.dumps(give_eos(arguments.model, arguments.eos, arguments.out))


def run_give_tokens(arguments: argparse.Namespace) -> Iterator[str]:
    """Write a model's tokenizer with the tokens that an adapter's adds."""
    from plait.added_tokens import give_tokens

    give_tokens(arguments.model, arguments.adapter, arguments.words, arguments.out)
    yield "done"


def run_generation_config(arguments: argparse.Namespace) -> Iterator[str]:
    """Print the generation config that a model's config implies."""
    from plait.stop_tokens import implied_generation_config

    yield json.dumps(implied_generation_config(arguments.model))


def run_labels(arguments: argparse.Namespace) -> Iterator[str]:
    """Print each file's labels as a line of JSON."""
    from plait.labels import find_labels

    for path in arguments.files:
        yield json.dumps(find_labels(path, dict(arguments.column))._asdict())


def run_tokenize(arguments: argparse.Namespace) -> Iterator[str]:
    """Print each file's documents as JSON Lines, an empty line, and a line of notes."""
    from plait.documents import Encoder
    from plait.examples import Chats
    from plait.forms import Recognizer, Task
    from plait.pictured import PicturedEncoder
    from plait.prepare import Notes, prepare_file

    kind = PicturedEncoder if arguments.images else Encoder
    encoder = kind(arguments.model, Task(arguments.task), arguments.seq, arguments.date)
    recognizer = Recognizer(encoder.task, dict(arguments.column))
    for path in arguments.files:
        notes = Notes()
        yield from prepare_file(path, encoder, recognizer, Chats(arguments.chats), notes)
        yield "\n" + notes.to_json()


def run_image_format(arguments: argparse.Namespace) -> Iterator[str]:
    """Print the size of a model's prepared images, and how their bytes become its inputs."""
    from plait.images import Preparation

    yield json.dumps(Preparation(arguments.model, arguments.colors).measure()._asdict())


def run_decode_images(arguments: argparse.Namespace) -> Iterator[str]:
    """Append the prepared pixels of the listed images to a file."""
    from plait.images import Preparation, append_images

    append_images(Preparation(arguments.model, arguments.colors), arguments.list, arguments.out)
    yield "done"


def run_spell(arguments: argparse.Namespace) -> Iterator[str]:
    """Print the text of each list of ids as a JSON string."""
    from plait.tokenizer import load_tokenizer

    tokenizer = load_tokenizer(arguments.model)
    for ids in arguments.ids:
        yield json.dumps(tokenizer.backend.decode(ids, skip_special_tokens=False))


def run_converse(arguments: argparse.Namespace) -> Iterator[str]:
    """Answer each line of stdin: first with the tokens of some prompts, and then with texts."""
    from plait.conversation import Conversation, converse
    from plait.examples import Chats
    from plait.forms import Task

    task, chats = Task(arguments.task), Chats(arguments.chats)
    conversation = Conversation(arguments.model, task, chats, dict(arguments.column))
    return converse(conversation, sys.stdin)


def run_curves(arguments: argparse.Namespace) -> Iterator[str]:
    """Write a run's metrics for TensorBoard, and then the rows on stdin."""
    from plait.curves import write_curves

    # These reach the whole group, while the run still has a step to finish.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    return write_curves(arguments.out, arguments.metrics, sys.stdin)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m plait", description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(
        name: str, run: Callable[[argparse.Namespace], Iterator[str]], *paths: str
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=run.__doc__)
        added.set_defaults(run=run)
        for flag in paths:
            added.add_argument(flag, type=Path, required=True)
        return added

    download = command("download", run_download)
    download.add_argument("name")
    download.add_argument("--revision")
    download.add_argument("--weights", action="store_true")
    download.add_argument("--files", nargs="*", default=[], help="globs to fetch beside the config")

    command("fetch-data", run_fetch_data, "--out").add_argument("name")
    command("convert", run_convert, "--model", "--out")
    importer = command("import", run_import, "--model", "--out")
    importer.add_argument("--seq", type=int)
    importer.add_argument("--image", type=int, nargs=3, default=[])
    start = command("weights", run_weights, "--model", "--out").add_mutually_exclusive_group(
        required=True
    )
    start.add_argument("--stored", action="store_true")
    start.add_argument("--seed", type=int)
    command("give-template", run_give_template, "--model", "--out").add_argument("--template")
    command("give-eos", run_give_eos, "--model", "--out").add_argument("--eos", required=True)
    adding = command("give-tokens", run_give_tokens, "--model", "--adapter", "--out")
    adding.add_argument("--words", type=int, required=True)
    command("generation-config", run_generation_config, "--model")
    command("spell", run_spell, "--model").add_argument("ids", nargs="*", type=json.loads)
    command("curves", run_curves, "--out", "--metrics")

    for reader in (
        command("image-format", run_image_format, "--model"),
        command("decode-images", run_decode_images, "--model", "--list", "--out"),
    ):
        reader.add_argument("--colors", type=int, required=True)

    converse = command("converse", run_converse, "--model")
    converse.add_argument("--task", required=True)
    converse.add_argument("--chats", default="questions")

    tokenize = command("tokenize", run_tokenize, "--model")
    tokenize.add_argument("--task", required=True)
    tokenize.add_argument("--chats", default="questions")
    tokenize.add_argument("--seq", type=int)
    tokenize.add_argument("--date", type=datetime.date.fromisoformat)
    tokenize.add_argument("--images", action="store_true")
    labels = command("labels", run_labels)
    for reader in (tokenize, labels):
        reader.add_argument("files", nargs="+", type=Path)
    for reader in (tokenize, labels, converse):
        reader.add_argument(
            "--column", action="append", default=[], type=lambda pair: pair.split("=", 1)
        )
    return parser


def main() -> int:
    arguments = make_parser().parse_args()

    # The engine explains an interruption; a traceback would add nothing.
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    # None in `sys.modules` marks a package as absent. Importing torch would take seconds.
    if arguments.run not in (run_convert, run_import, run_weights, run_fetch_data):
        sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"  # or it remarks that torch is absent
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "true")  # unset, it warns at every fork

    results = sys.stdout
    try:
        with contextlib.redirect_stdout(sys.stderr):
            for line in arguments.run(arguments):
                print(line, file=results, flush=True)
    except BrokenPipeError:  # the engine is gone
        os._exit(1)
    except InputError as error:
        refusal = str(error)
    except ModuleNotFoundError as error:
        refusal = f"{sys.executable} lacks {error.name}; install it, or set PLAIT_PYTHON to another"
    else:
        return 0
    print("refused:", *refusal.encode(errors="replace").decode().splitlines(), file=results)
    return 2


if __name__ == "__main__":
    sys.exit(main())
