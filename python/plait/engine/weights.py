"""A model's tensors, one at a time: its own, a folder's, or new ones for the meta device."""

import contextlib
import os
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

import _plait
from plait.errors import InputError

# As safetensors spells them.
_INTEGER_TYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
}


def as_tensor(floats: _plait.Floats, like: Tensor) -> Tensor:
    if like.numel() == 0:
        return torch.empty(like.shape)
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

        # Converting or moving the model, as for an evaluation, leaves these as they were.
        self._frozen = {name: x.detach() for name, x in self.tensors.items() if not x.requires_grad}

        # The current values of those that one loss trains and another reads.
        self.latest: dict[str, Tensor] = {}

        self._stored: Callable[[str], Tensor | None] = lambda _: None
        self._has_folder = folder is not None
        if folder is not None:
            self._stored = self._open(os.fspath(folder))

    def facts(self) -> list[tuple[str, list[str], list[int], str]]:
        return [
            (name, more, list(tensor.shape), _INTEGER_TYPES.get(tensor.dtype, ""))
            for name, more in self.aliases.items()
            for tensor in [self.tensors[name]]
        ]

    def untrained(self, statistics: set[str]) -> dict[str, Tensor]:
        """The frozen weights and the buffers that the model itself holds, and no step changes."""
        return {
            name: tensor
            for name, tensor in self._frozen.items()
            if name in self.aliases
            and name not in statistics
            and not (self._has_folder or tensor.is_meta or name.endswith("num_batches_tracked"))
        }

    def get(self, name: str) -> Tensor:
        if name in self.latest:
            return self.latest[name]
        if (stored := self._stored(name)) is not None:
            return stored
        tensor = self._frozen.get(name, self.tensors[name])
        return self._initialized(name) if tensor.is_meta else tensor.detach()

    def in_fp32(self, name: str) -> Tensor:
        """As the engine holds it."""
        tensor = self.get(name).cpu()
        if tensor.dtype in _INTEGER_TYPES and not tensor.float().to(tensor.dtype).equal(tensor):
            raise InputError(
                f"{name} has integers that fp32 lacks, and Plait holds buffers in fp32; keep them "
                "within 16,777,216"
            )
        return tensor.float()

    @contextlib.contextmanager
    def real_buffers(self) -> Iterator[None]:
        """Gives the model's buffers the values of the run, on which a trace may rely."""
        real: dict[int, Tensor] = {}
        for name, buffer in self._model.named_buffers():
            if name in self.tensors:
                with contextlib.suppress(InputError):  # it comes again if a loss reads the buffer
                    real[id(buffer)] = self.get(name).to(buffer.dtype)

        with contextlib.ExitStack() as undo:
            for module in self._model.modules():
                for key, own in module._buffers.items():
                    if id(own) in real:
                        undo.callback(module._buffers.__setitem__, key, own)
                        module._buffers[key] = real[id(own)]
            yield

    def state_dict(self, trained: dict[str, Tensor]) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for name, aliases in self.aliases.items():
            tensor = trained[name] if name in trained else self.get(name).cpu().clone()
            state |= dict.fromkeys([name, *aliases], tensor)
        return state

    def _open(self, folder: str) -> Callable[[str], Tensor | None]:
        if not os.path.isdir(folder):
            raise InputError(f"there is no folder {folder}; give 'weights' one with safetensors")
        renamed = _saved_names(self._model)
        facts = [
            (name, more + renamed.get(name, []) + _old_weight_norm_names(name), shape, integer_type)
            for name, more, shape, integer_type in self.facts()
            if not self.tensors[name].is_complex()
        ]
        places = {fact[0]: index for index, fact in enumerate(facts)}
        base = getattr(self._model, "base_model_prefix", "")
        read = _plait.open_weights(folder, facts, f"{base}." if base else "")

        def stored(name: str) -> Tensor | None:
            if name not in places:
                return None
            like = self.tensors[name]
            if (floats := read(places[name])) is not None:
                tensor = as_tensor(floats, like)
                return tensor if like.is_floating_point() else tensor.to(like.dtype)
            if like.is_floating_point():
                warnings.warn(f"{folder} lacks {name}, which starts untrained", stacklevel=1)
            return None

        return stored

    def _initialized(self, name: str) -> Tensor:
        """What no module sets keeps its filler, and NaN equals nothing."""
        if self.tensors[name].is_floating_point():
            result = other = self._started(name, torch.nan)
        else:
            result, other = self._started(name, 0), self._started(name, 1)

        if result.is_meta or (result != other).any():
            owner = self._model.get_submodule(name.rpartition(".")[0])
            raise InputError(
                f"{name} is on the meta device, and no reset_parameters() sets it; add that method "
                f"to {type(owner).__name__}, or pass weights=FOLDER"
            )
        return result

    def _started(self, name: str, filler: float) -> Tensor:
        """Gives one tensor memory, and lets the modules around it start it as they would."""
        *path, own = name.split(".")
        modules = [self._model.get_submodule(".".join(path[:end])) for end in range(len(path) + 1)]
        meta = self.tensors[name]
        dtype = torch.float32 if meta.is_floating_point() else meta.dtype
        tensor = torch.full_like(meta, filler, dtype=dtype, device="cpu", requires_grad=False)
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
        return result


def _saved_names(model: Any) -> dict[str, list[str]]:
    """transformers saves some architectures' weights under the names of an earlier version."""
    if not hasattr(model, "base_model_prefix"):
        return {}
    from transformers import PreTrainedModel
    from transformers.core_model_loading import revert_weight_conversion

    if not isinstance(model, PreTrainedModel):
        return {}
    state = {name: tensor.to("meta") for name, tensor in model.state_dict().items()}
    names = {id(tensor): name for name, tensor in state.items()}

    # One that is cut up or joined on the way is another tensor.
    saved = revert_weight_conversion(model, dict(state))
    return {names[id(x)]: [name] for name, x in saved.items() if names.get(id(x), name) != name}


def _old_weight_norm_names(name: str) -> list[str]:
    owner, found, index = name.rpartition("parametrizations.weight.original")
    return [f"{owner}weight_{'gv'[int(index)]}"] if found and index in ("0", "1") else []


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
