"""Notices a resume with other frozen weights, buffers or seed, which no checkpoint restores."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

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


def note_untrained(checkpoint: Path, tensors: dict[str, Tensor], seed: int) -> None:
    samples = {name: _sample_of(tensor).tolist() for name, tensor in tensors.items()}
    notes = {"version": _VERSION, "samples": samples, "seed": str(seed)}
    (checkpoint / _FILE).write_text(json.dumps(notes))


def _notes_in(checkpoint: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):  # a checkpoint is whole without the file
        notes: dict[str, Any] = json.loads((checkpoint / _FILE).read_text())
        if notes["version"] == _VERSION:
            return notes
    return {}


def warn_of_other_untrained(checkpoint: Path, tensors: dict[str, Tensor], seed: int) -> None:
    notes = _notes_in(checkpoint)
    samples: dict[str, list[float]] = notes.get("samples", {})
    if (before := notes.get("seed", str(seed))) != str(seed):
        warnings.warn(
            f"{checkpoint} was saved with seed={before}, and this engine has {seed}, so dropout "
            "draws other masks than an unbroken run would; give the same seed",
            stacklevel=3,
        )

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
