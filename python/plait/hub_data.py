"""Fetches a data set from the Hub as one Parquet file, with the optional `datasets` library."""

import sys
from pathlib import Path

from plait.errors import InputError


def fetch_data(name: str, out: Path) -> None:
    """`name` is hf:OWNER/NAME[:SUBSET[:SPLIT]], and the split may be a slice such as test[:100]."""
    try:
        import datasets
    except ImportError as error:
        raise InputError(
            f"the data {name} is on the Hub, which needs the datasets library ({error}); "
            f"run `{sys.executable} -m pip install datasets`"
        ) from error

    if not sys.stderr.isatty():
        datasets.disable_progress_bars()
    repository, subset, split = [*name.removeprefix("hf:").split(":", 2), "", ""][:3]
    try:
        datasets.load_dataset(repository, subset or None, split=split or "train").to_parquet(out)
    except Exception as error:  # the library has no common class of errors
        raise InputError(
            f"the data {name} cannot be loaded ({str(error).strip():.400}); write it as "
            "hf:OWNER/NAME:SUBSET:SPLIT, and check the connection and HF_TOKEN"
        ) from error
