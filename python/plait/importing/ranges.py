"""What a size, or a condition on sizes, does over all the rows and lengths that may occur."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from plait.importing.sizes import BATCH, Binding, Limits, Size, bind, plain, symbols_in

# By the names of sympy's and PyTorch's functions.
_ON_ARRAYS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Mul": np.multiply,
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], np.power),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], np.divide),
    **dict.fromkeys(["floor", "FloorToInt"], np.floor),
    **dict.fromkeys(["ceiling", "CeilToInt"], np.ceil),
    "TruncToInt": np.trunc,
    "OpaqueUnaryFn_sqrt": np.sqrt,
    "ToFloat": np.positive,
    "Min": np.minimum,
    "Max": np.maximum,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], np.floor_divide),
    **dict.fromkeys(["Mod", "PythonMod"], np.mod),
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "LessThan": np.less_equal,
    "StrictLessThan": np.less,
    "GreaterThan": np.greater_equal,
    "StrictGreaterThan": np.greater,
    "And": np.logical_and,
    "Or": np.logical_or,
}


def _on_arrays(size: Size, arrays: Mapping[Size, Any]) -> Any:
    """sympy would take a thousand times as long. Raises KeyError for a name that it lacks."""
    if not size.free_symbols:
        return float(plain(size))
    if size.is_Symbol:
        return arrays[size].astype(float)
    function, parts = _ON_ARRAYS[type(size).__name__], [_on_arrays(x, arrays) for x in size.args]
    return function(*parts) if function.nin == 1 else functools.reduce(function, parts)


def _telling(values: Sequence[int]) -> list[int]:
    """The short, the long and the round ones."""
    return sorted({*values[:17], *values[-2:], *(n for n in values if n & (n - 1) == 0)})


def _extremes(size: Size, axes: Limits) -> Iterator[Binding]:
    """The first and the last combination at which it is least, or false, and one at its most."""
    arrays = dict(zip(axes, np.ix_(*axes.values()), strict=True))
    with np.errstate(all="ignore"):
        results = np.nan_to_num(_on_arrays(size, arrays))
    least, most = (np.argwhere(results == end) for end in (results.min(), results.max()))
    for places in (least[0], least[-1], most[0]):
        yield {symbol: axes[symbol][place] for symbol, place in zip(axes, places, strict=True)}


def bindings(size: Size, limits: Limits) -> list[Binding]:
    """Those that tell how it behaves, also where that is as odd as with `seq % 24` or `== 20`."""
    own = symbols_in([size])
    return _bindings(size, tuple((x, values) for x, values in limits.items() if x in own))


@functools.lru_cache(maxsize=4096)
def _bindings(size: Size, limits: tuple[tuple[Size, Sequence[int]], ...]) -> list[Binding]:
    telling = {symbol: _telling(values) for symbol, values in limits}
    cases: list[Binding] = [
        dict(zip(telling, values, strict=True)) for values in itertools.product(*telling.values())
    ]
    with contextlib.suppress(KeyError):
        for symbol, values in limits:
            if others := sorted(set(values) - set(telling[symbol])):
                cases += _extremes(size, telling | {symbol: others})
    return cases


def largest(size: Size, limits: Limits) -> int:
    return int(max(bind(size, binding) for binding in bindings(size, limits)))


def without_needless_limits(size: Size, limits: Limits) -> Size:
    """Makes `seq` of Min(seq, 2048), which a slice of a table has, if no row is longer."""

    def winner(choice: Size) -> Size:
        for argument in choice.args:
            gap = choice - argument
            cases = bindings(gap, {BATCH: (1, 2, 1 << 20), **limits})
            if all(bind(gap, case) == 0 for case in cases):
                return argument
        return choice

    return plain(size.replace(lambda part: type(part).__name__ in ("Min", "Max"), winner))
