"""Random ops as functions of uniform numbers, which Plait draws alike in every layout."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from plait.importing.program import aten, name_of, named_arguments

# While an import is checked, every uniform number is this one, with which dropout up to that
# rate keeps everything.
STEADY_DRAW = 0.96875

Apply = Callable[..., Any]  # calls an elementwise operator, or emits it
Recipe = Callable[[Apply, Any, Mapping[str, Any]], Any]


def _stretch(do: Apply, x: Any, factor: Any, offset: Any) -> Any:
    return do(aten.add.Tensor, do(aten.mul.Tensor, x, factor), offset)


def _uniform(do: Apply, u: Any, args: Mapping[str, Any]) -> Any:
    low = args.get("from", 0)
    return _stretch(do, u, args.get("to", 1) - low, low)


def _normal(do: Apply, u: Any, args: Mapping[str, Any]) -> Any:
    standard = do(aten.mul.Tensor, do(aten.erfinv.default, _stretch(do, u, 2, -1)), math.sqrt(2))
    return _stretch(do, standard, args.get("std", 1), args.get("mean", 0))


def _bernoulli(do: Apply, u: Any, args: Mapping[str, Any]) -> Any:
    total = do(aten.add.Tensor, u, args.get("p", args["self"]))  # which may round up to 2
    return do(aten.floor.default, do(aten.clamp_max.default, total, 1))


def _integer(do: Apply, u: Any, args: Mapping[str, Any]) -> Any:
    low = args.get("low", 0)
    steps = do(aten.floor.default, do(aten.mul.Tensor, u, args["high"] - low))
    return do(aten.add.Tensor, steps, low)  # before the floor, this could round up to `high`


def _exponential(do: Apply, u: Any, args: Mapping[str, Any]) -> Any:
    return do(aten.div.Tensor, do(aten.log.default, u), -args["lambd"])


_RECIPES: dict[str, Recipe] = {
    "rand": _uniform,
    "uniform": _uniform,
    "randn": _normal,
    "normal": _normal,
    "bernoulli": _bernoulli,
    "randint": _integer,
    "exponential": _exponential,
}


def recipe_for(target: Any) -> Recipe | None:
    return _RECIPES.get(name_of(target).split("_")[0]) if draws(target, {}) else None


def draws(target: Any, args: Mapping[str, Any]) -> bool:
    """Some operators, such as an LSTM, draw numbers only for their dropout."""
    rate = args.get("dropout", args.get("dropout_p", 1))
    is_on = args.get("train", args.get("training", True))
    return torch.Tag.nondeterministic_seeded in target.tags and bool(rate and is_on)


class SteadyDraws(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Has PyTorch compute what an imported graph does while it is checked."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if recipe := recipe_for(func):
            u = torch.full(result.shape, STEADY_DRAW)
            named = named_arguments(func, args, kwargs or {})
            result.copy_(recipe(lambda target, *operands: target(*operands), u, named))
        return result
