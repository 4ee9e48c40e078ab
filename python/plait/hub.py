"""Fetches the files of a model that training needs into the Hub's cache, and no others."""

import glob
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import errors, snapshot_download, try_to_load_from_cache
from huggingface_hub.utils import httpx  # which is httpx2 from its version 2 on
from huggingface_hub.utils.tqdm import disable_progress_bars

from plait.errors import InputError

CONFIG = "config.json"
SAFE_WEIGHTS, SAFE_INDEX = "model.safetensors", "model.safetensors.index.json"
OLD_WEIGHTS, OLD_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"

UNREACHABLE = (
    errors.LocalEntryNotFoundError,
    errors.OfflineModeIsEnabled,
    errors.HfHubHTTPError,
    httpx.TransportError,
)


def download(name: str, revision: str | None, files: Sequence[str], weights: bool) -> Path:
    """Return the model's folder. The engine checks that the files in it are whole."""
    if not weights or not sys.stderr.isatty():
        disable_progress_bars()

    safe = [SAFE_WEIGHTS, SAFE_INDEX] if weights else []
    folder = _fetch(name, revision, [CONFIG, *files, *safe])
    if not (folder / CONFIG).exists():
        raise InputError(f"{name} has no {CONFIG}, so it is not a model that transformers saved")
    if not weights:
        return folder

    # The folder is named after its commit, which keeps all the files together.
    if not any((folder / file).exists() for file in safe):
        _fetch(name, folder.name, [OLD_WEIGHTS, OLD_INDEX])
    for whole, index in ((SAFE_WEIGHTS, SAFE_INDEX), (OLD_WEIGHTS, OLD_INDEX)):
        if (folder / whole).exists():
            return folder
        if (folder / index).exists():
            return _fetch(name, folder.name, list(map(glob.escape, shards_in(folder / index))))
    raise InputError(
        f"found no safetensors and no {OLD_WEIGHTS} for {name}, on the Hub or in its cache; check "
        "the connection, or give --model a folder that transformers' save_pretrained wrote"
    )


def shards_in(index: Path) -> list[str]:
    try:
        return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{index} is damaged: {error!r}") from error


def _fetch(name: str, revision: str | None, patterns: list[str]) -> Path:
    unknown = f"--model {name} is not a folder here"
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except errors.HFValidationError as error:
        raise InputError(f"{unknown}, nor a valid name on the Hub; check its spelling") from error
    except errors.GatedRepoError as error:
        raise InputError(
            f"{name} is gated; accept its terms on the Hub, and set HF_TOKEN to your token"
        ) from error
    except errors.RevisionNotFoundError as error:
        raise InputError(f"{name} has no revision {revision}; check --revision") from error
    except errors.RepositoryNotFoundError as error:
        raise InputError(
            f"{unknown}, nor a model on the Hub; check its spelling, or HF_TOKEN if it is private"
        ) from error
    except UNREACHABLE as error:
        # An earlier download may have left enough, though not all that the patterns match.
        cached = try_to_load_from_cache(name, CONFIG, revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"{unknown}, nor in the Hub's cache, and the Hub did not supply it ({cause}); "
            "check its spelling, the connection and HF_TOKEN"
        ) from error
