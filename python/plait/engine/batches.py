"""Between a batch of any form and the named tensors that the engine reads."""

import copy
import dataclasses
import re
from collections import UserDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from plait.errors import InputError
from plait.importing.examples import Inputs as Inputs
from plait.importing.importer import ENGINE_INPUTS

Groups = dict[str, tuple[str, ...]]

_TAKEN = {*ENGINE_INPUTS, "tally"}


def _map_leaves(batch: Any, visit: Callable[[str, Any], Any], path: str = "") -> Any:
    """The same form, with what `visit` makes of each leaf and its name."""

    def inner(key: object, part: Any) -> Any:
        key = re.sub(r"[^\w-]", "_", str(key))
        return _map_leaves(part, visit, f"{path}.{key}" if path else key)

    if isinstance(batch, Mapping):
        items = {key: inner(key, part) for key, part in batch.items()}
        if not isinstance(batch, UserDict):
            return items
        alike = copy.copy(batch)  # a tokenizer's, whose keys are attributes too
        alike.data = items
        return alike
    if isinstance(batch, list | tuple):
        parts = [inner(index, part) for index, part in enumerate(batch)]
        return type(batch)(*parts) if hasattr(batch, "_fields") else type(batch)(parts)
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        mapped = copy.copy(batch)  # without its __post_init__, which expects tensors
        for field in dataclasses.fields(batch):
            object.__setattr__(mapped, field.name, inner(field.name, getattr(batch, field.name)))
        return mapped
    is_taken = path.partition(".")[0] in _TAKEN
    return visit(f"batch.{path}" if is_taken else path or "batch", batch)


def _leaves(batch: Any) -> dict[str, Any]:
    leaves: dict[str, Any] = {}

    def note(name: str, leaf: Any) -> None:
        if name in leaves:
            raise InputError(f"two parts of the batch are both called '{name}'; rename one")
        is_array = isinstance(leaf, Tensor | numpy.ndarray)
        leaves[name] = torch.as_tensor(leaf).detach().cpu() if is_array else leaf

    _map_leaves(batch, note)
    return leaves


class BatchForm:
    """The example's form. What is not a tensor in it becomes part of the compiled model."""

    def __init__(self, example: Any) -> None:
        self._leaves = _leaves(example)
        self._names = _map_leaves(example, lambda name, _: name)
        if not any(isinstance(leaf, Tensor) and leaf.ndim for leaf in self._leaves.values()):
            raise InputError("the example batch has no tensor with rows; pass a batch of tensors")

    def inputs(self, batch: Any) -> Inputs:
        """A batch's tensors on the CPU, with one that has rows first."""
        leaves = _leaves(batch)
        if leaves.keys() != self._leaves.keys():
            raise InputError(
                f"the batch has {', '.join(leaves) or 'nothing'}, and the example had "
                f"{', '.join(self._leaves)}; give every batch the example's form"
            )
        for name, example in self._leaves.items():
            _require_alike(name, leaves[name], example)

        names = [name for name, leaf in self._leaves.items() if isinstance(leaf, Tensor)]
        return {name: leaves[name] for name in sorted(names, key=lambda n: leaves[n].ndim == 0)}

    def batch(self, inputs: Inputs) -> Any:
        """The inverse of `inputs`."""
        return _map_leaves(self._names, lambda _, name: inputs.get(name, self._leaves[name]))


def _require_alike(name: str, leaf: Any, example: Any) -> None:
    if not isinstance(example, Tensor):
        if isinstance(leaf, Tensor) or leaf != example:
            raise InputError(
                f"the batch's '{name}' is {leaf!r}, and the example's was {example!r}; only "
                "tensors may change, so make it one in both, or leave it out"
            )
    elif not isinstance(leaf, Tensor):
        raise InputError(f"the batch's '{name}' is a {type(leaf).__name__}; pass a tensor")
    elif (leaf.ndim, leaf.is_floating_point()) != (example.ndim, example.is_floating_point()):
        raise InputError(
            f"the batch's '{name}' is {leaf.dtype} {list(leaf.shape)}, and the example's was "
            f"{example.dtype} {list(example.shape)}; give every batch the example's form"
        )


def rows_of(inputs: Inputs) -> int:
    return len(next(iter(inputs.values())))


def has_rows(inputs: Inputs) -> list[str]:
    """The inputs that are split by rows. The others are the same for all."""
    return [name for name, tensor in inputs.items() if tensor.shape[:1] == (rows_of(inputs),)]


def joined(parts: Sequence[Inputs], by_row: list[str]) -> Inputs:
    """The rows of all processes, in order."""
    for rank, part in enumerate(parts):
        if len(counts := {len(part[name]) for name in by_row}) > 1:
            raise InputError(
                f"the inputs of process {rank} have {' and '.join(map(str, sorted(counts)))} rows; "
                "give each the same number"
            )
    for name in by_row:
        if len(shapes := {part[name].shape[1:] for part in parts}) > 1:
            raise InputError(
                f"the rows of '{name}' have the shapes {sorted(map(list, shapes))} in "
                "different processes; pad them to one length"
            )
    return parts[0] | {name: torch.cat([part[name] for part in parts]) for name in by_row}


def _holds_tokens(tensor: Tensor) -> bool:
    return tensor.ndim == 2 and not tensor.is_floating_point()


def length_groups(inputs: Inputs, has_encoder: bool, least: int) -> Groups:
    """The inputs whose second dimension may be a number of tokens, by the name of that length."""
    matrices = [name for name in has_rows(inputs) if inputs[name].ndim > 1]
    names = [name for name in matrices if inputs[name].shape[1] >= least]
    sides = {"seq": names}
    if has_encoder:
        targets = [name for name in names if re.search("labels|decoder_", name)]
        sides = {"seq": targets, "source": [name for name in names if name not in targets]}

    groups = {}
    for side, members in sides.items():
        if tokens := [inputs[name] for name in members if _holds_tokens(inputs[name])]:
            groups[side] = tuple(n for n in members if inputs[n].shape[1] == tokens[0].shape[1])
    return groups


def told_apart(groups: Groups, example: Inputs, inputs: Inputs) -> Groups:
    """With what a later batch shows: that two texts are padded apart, or labels are no tokens."""
    side_of = {name: side for side, names in groups.items() for name in names}
    alike: dict[tuple[str | None, int, int], list[str]] = {}
    for name in has_rows(example):
        if example[name].ndim > 1:
            history = side_of.get(name), example[name].shape[1], inputs[name].shape[1]
            alike.setdefault(history, []).append(name)

    found = [
        tuple(names)
        for (side, before, now), names in alike.items()
        if (side or before != now) and any(_holds_tokens(example[name]) for name in names)
    ]
    is_new = len(found) <= 2 and set(found) != set(groups.values())
    return dict(zip(["seq", "source"], found, strict=False)) if is_new else groups
