"""Reads or starts the weights of a transformers model, and writes them for the engine."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

from plait.errors import InputError
from plait.importing.architectures import new_model, read_config, task_and_class

_CHANGES = "plait_changes.json"  # as in src/io/pretrained.h


def new_head(model: Any) -> dict[str, tuple[float, float]]:
    """The mean and deviation of an encoder's head, should the weights lack it."""
    if task_and_class(model.config)[0] not in ("classification", "masked_lm"):
        return {}
    deviation = getattr(model.config, "initializer_range", 0.02)
    return {
        name: (0, deviation) if parameter.ndim > 1 else (int(name.endswith("weight")), 0)
        for name, parameter in model.named_parameters()
        if not name.startswith(f"{model.base_model_prefix}.") or ".pooler." in name
    }


def saved_tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """Each floating-point tensor of the state once, under its first name."""
    first: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        if tensor.is_floating_point():
            first.setdefault(id(tensor), (name, tensor))
    return dict(first.values())


def save_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """Plait reads only floating-point tensors."""
    stored = {
        name: x.detach() if x.is_floating_point() else x.float() for name, x in tensors.items()
    }
    save_file({name: x.contiguous() for name, x in stored.items()}, path)


def _has_other_classes(folder: Path) -> bool:
    changes = folder / _CHANGES
    return changes.exists() and json.loads(changes.read_text())["other_classes"]


def write_weights(folder: Path, out: Path, seed: int | None) -> None:
    """Under the modules' own names: as transformers loads them, or starts them from a seed."""
    config = read_config(folder)
    if seed is not None:
        torch.manual_seed(seed)
        model, missing = new_model(config, with_weights=True), set()
    else:
        try:
            load = task_and_class(config)[1].from_pretrained
            options = {"output_loading_info": True, "ignore_mismatched_sizes": True}
            model, report = load(folder, config=config, dtype="auto", **options)
        except Exception as error:
            raise InputError(
                f"transformers cannot load the weights in {folder}; repair them, or train with "
                f"--from-scratch: {error}"
            ) from error
        misfits = {name for name, *_ in report["mismatched_keys"]}
        missing = set(report["missing_keys"]) & dict(model.named_parameters()).keys() | misfits
        if misfits and not _has_other_classes(folder):
            raise InputError(
                f"the model's weight '{min(misfits)}' has another shape than its config.json "
                "gives it; check that they belong together"
            )
        if lacking := sorted(missing - new_head(model).keys()):
            raise InputError(
                f"the model lacks the weight '{lacking[0]}'; check that its config.json and "
                "weights belong together"
            )

    tensors = {name: x for name, x in saved_tensors(model).items() if name not in missing}
    save_tensors(tensors, out / "model.safetensors")
