"""Converts pytorch_model.bin, whole or in shards, to safetensors. No code in the pickle runs."""

import json
import pickle
import zipfile
from pathlib import Path

import torch
from safetensors.torch import save_file

from plait.errors import InputError
from plait.hub import OLD_INDEX, OLD_WEIGHTS, SAFE_INDEX, shards_in


def convert_weights(model: Path, out: Path) -> None:
    """Holds one shard at a time."""
    names = [OLD_WEIGHTS] if (model / OLD_WEIGHTS).exists() else shards_in(model / OLD_INDEX)
    weight_map: dict[str, str] = {}
    for number, name in enumerate(names, start=1):
        if Path(name).name != name or not (model / name).exists():
            raise InputError(
                f"{model / OLD_INDEX} names the shard {name}, which is not in its folder; "
                "download the model again"
            )
        shard = f"model-{number:05}-of-{len(names):05}.safetensors"
        tensors = _apart(_load(model / name))
        save_file(tensors, out / shard, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, shard)
    (out / SAFE_INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def _load(path: Path) -> dict[str, torch.Tensor]:
    try:
        # Files from before PyTorch 1.6 are not zip archives, and cannot be mapped.
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if "not in the zipfile format" in str(error):
            raise InputError(
                f"{path} is damaged, or has the format from before PyTorch 1.6, which PyTorch "
                f"{torch.__version__} opens only by running its code; if you trust it, "
                "write it as safetensors with save_pretrained"
            ) from error
        raise InputError(
            f"{path} is damaged, or holds more than tensors, and opening it could run code; "
            "download it again, or if you trust it, write it as safetensors with save_pretrained"
        ) from error
    except Exception as error:  # a damaged pickle can raise anything
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path} is truncated or damaged ({cause:.120}); download it again"
        ) from error

    items = stored.items() if isinstance(stored, dict) else ()
    tensors = {name: value for name, value in items if isinstance(value, torch.Tensor)}
    if not tensors:
        raise InputError(f"{path} holds no named tensors; save the model's state_dict() in it")
    return tensors


def _apart(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Safetensors takes no tensors that share memory, as tied weights do."""
    storages = set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = (tensor.clone() if storage in storages else tensor).detach().contiguous()
        storages.add(storage)
    return tensors
