"""Notices if a model resumes with other frozen weights or buffers, which no checkpoint holds."""

import contextlib
import json
import warnings
from pathlib import Path

import torch
from torch import Tensor

_FILE = "untrained.json"
_VERSION = 1
_SAMPLED = 16  # elements of each tensor


def _sample_of(tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided:
        return torch.empty(0, dtype=torch.float32)
    stride = max(1, tensor.numel() // _SAMPLED)
    return tensor.flatten()[::stride][:_SAMPLED].cpu().real.float()


def note_untrained(checkpoint: Path, tensors: dict[str, Tensor]) -> None:
    samples = {name: _sample_of(tensor).tolist() for name, tensor in tensors.items()}
    (checkpoint / _FILE).write_text(json.dumps({"version": _VERSION, "samples": samples}))


def warn_of_other_untrained(checkpoint: Path, tensors: dict[str, Tensor]) -> None:
    samples: dict[str, list[float]] = {}
    with contextlib.suppress(OSError, ValueError):  # a checkpoint is whole without the file
        noted = json.loads((checkpoint / _FILE).read_text())
        samples = noted["samples"] if noted["version"] == _VERSION else {}

    def differs(name: str) -> bool:
        """By more than a copy in 16 bits would."""
        own, saved = _sample_of(tensors[name]), torch.tensor(samples[name], dtype=torch.float32)
        return own.shape != saved.shape or not own.allclose(saved, 1e-2, 1e-6, equal_nan=True)

    if other := next(filter(differs, sorted(samples.keys() & tensors.keys())), None):
        warnings.warn(
            f"'{other}' had other values when {checkpoint} was saved, and a checkpoint holds only "
            "what is trained; build the model from the same seed or weights",
            stacklevel=3,
        )
