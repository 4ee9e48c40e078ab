"""A model's tensors, one at a time: its own, a folder's, or new ones for the meta device."""

import os
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import _plait
from plait.errors import InputError


def as_tensor(floats: _plait.Floats, like: Tensor) -> Tensor:
    return torch.frombuffer(floats, dtype=torch.float32).view(like.shape)


class ModelWeights:
    """What the engine does not hold itself: the start of all tensors, and the frozen ones."""

    def __init__(self, model: nn.Module, folder: str | os.PathLike[str] | None, seed: int) -> None:
        self._model = model
        self._seed = seed
        self.tensors: dict[str, Tensor] = {
            **dict(model.named_parameters(remove_duplicate=False)),
            **dict(model.named_buffers(remove_duplicate=False)),
        }

        # Those that are saved, with the other names of each that is tied.
        self.aliases: dict[str, list[str]] = {}
        first_names: dict[int, str] = {}
        for name in filter(self.tensors.__contains__, model.state_dict()):
            first = first_names.setdefault(id(self.tensors[name]), name)
            self.aliases.setdefault(first, []).extend([name] if name != first else [])

        # The current values of those that one loss trains and another reads.
        self.latest: dict[str, Tensor] = {}

        self._stored: Callable[[str], Tensor | None] = lambda _: None
        if folder is not None:
            self._stored = self._open(os.fspath(folder))

    def facts(self) -> list[tuple[str, list[str], list[int]]]:
        return [(name, more, list(self.tensors[name].shape)) for name, more in self.aliases.items()]

    def get(self, name: str) -> Tensor:
        if name in self.latest:
            return self.latest[name]
        if (stored := self._stored(name)) is not None:
            return stored
        tensor = self.tensors[name]
        return self._initialized(name) if tensor.is_meta else tensor.detach()

    def state_dict(self, trained: dict[str, Tensor]) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for name, aliases in self.aliases.items():
            tensor = trained[name] if name in trained else self.get(name).cpu().clone()
            state |= dict.fromkeys([name, *aliases], tensor)
        return state

    def _open(self, folder: str) -> Callable[[str], Tensor | None]:
        if not os.path.isdir(folder):
            raise InputError(f"there is no folder {folder}; give 'weights' one with safetensors")
        facts = [fact for fact in self.facts() if self.tensors[fact[0]].is_floating_point()]
        places = {fact[0]: index for index, fact in enumerate(facts)}
        base = getattr(self._model, "base_model_prefix", "")
        read = _plait.open_weights(folder, facts, f"{base}." if hasattr(self._model, base) else "")

        def stored(name: str) -> Tensor | None:
            if name not in places:
                return None
            if (floats := read(places[name])) is None:
                warnings.warn(f"{folder} lacks {name}, which starts untrained", stacklevel=1)
                return None
            return as_tensor(floats, self.tensors[name])

        return stored

    def _initialized(self, name: str) -> Tensor:
        """Gives one tensor memory, and lets the modules around it start it as they would."""
        *path, own = name.split(".")
        modules = [self._model.get_submodule(".".join(path[:end])) for end in range(len(path) + 1)]
        meta = self.tensors[name]
        tensor = torch.zeros_like(meta, device="cpu", requires_grad=False)
        if tensor.is_floating_point():
            tensor = tensor.float().fill_(torch.nan)
        if isinstance(meta, nn.Parameter):
            tensor = nn.Parameter(tensor, requires_grad=False)

        setattr(modules[-1], own, tensor)
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(zlib.crc32(f"{self._seed} {name}".encode()))
                _reset(modules)
            result: Tensor = getattr(modules[-1], own).detach()
        finally:
            setattr(modules[-1], own, meta)

        if result.is_meta or result.isnan().any():
            raise InputError(
                f"{name} is on the meta device, and no reset_parameters() sets it; add that method "
                f"to {type(modules[-1]).__name__}, or pass weights=FOLDER"
            )
        return result


def _reset(modules: list[nn.Module]) -> None:
    """From the innermost module outwards, as constructors run. transformers' rules come last."""
    for module in reversed(modules):
        for method in ("reset_parameters", "_reset_parameters"):
            if hasattr(module, method):
                getattr(module, method)()

    for depth in reversed(range(len(modules))):
        models: list[Any] = [m for m in modules[: depth + 1] if hasattr(m, "_init_weights")]
        if models:
            models[-1]._init_weights(modules[depth])
