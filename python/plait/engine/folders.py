"""What an engine's folders hold beside the files that its ranks write."""

import copy
import os
from pathlib import Path
from typing import Any

import torch

from plait.errors import InputError

Folder = str | os.PathLike[str]


def last_common_step(folders: list[Path]) -> int:
    """A save that was cut short leaves a step that only some losses have."""

    def steps_in(folder: Path) -> set[int]:
        names = [path.parent.name.removeprefix("step-") for path in folder.glob("*/manifest.json")]
        return {int(name) for name in names if name.isdigit()}

    if not (common := set.intersection(*map(steps_in, folders))):
        raise InputError(
            f"there is no checkpoint of all these losses in {folders[0].parent}; name a folder "
            "that `save` wrote to"
        )
    return max(common)


def save_config(model: Any, folder: Path, dtype: torch.dtype) -> None:
    if not hasattr(getattr(model, "config", None), "save_pretrained"):
        return
    for name in ("config.json", "generation_config.json"):
        if (folder / name).is_symlink():  # or transformers would write into another model's
            contents = (folder / name).read_bytes()
            (folder / name).unlink()
            (folder / name).write_bytes(contents)

    config = copy.deepcopy(model.config)
    config.architectures = [type(model).__name__]
    config.dtype = dtype
    config.save_pretrained(folder)
    if generation := getattr(model, "generation_config", None):
        generation.save_pretrained(folder)
