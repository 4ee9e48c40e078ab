"""Sizes, which are numbers or expressions in the rows and lengths of a micro-batch."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]

Size = Any  # an int or a sympy expression; sympy has no types
Shape = tuple[Size, ...]
Binding = Mapping[Size, int]
Limits = Mapping[Size, Sequence[int]]  # the values that each length may take, ascending

BATCH, SEQ, SOURCE = sympy.symbols("batch seq source", integer=True, positive=True)
LENGTHS = (SEQ, SOURCE)


def is_symbolic(size: object) -> bool:
    return isinstance(size, sympy.Basic)


def symbols_in(sizes: Iterable[object]) -> set[Size]:
    return {symbol for size in sizes for symbol in getattr(size, "free_symbols", ())}


def plain(size: Size) -> Size:
    """A Python number, if the expression is a constant."""
    if not is_symbolic(size) or size.free_symbols:
        return size
    if size in (sympy.true, sympy.false):
        return bool(size)
    return int(size) if size.is_integer else float(size)


def bind(size: Size, binding: Binding) -> Size:
    if not is_symbolic(size):
        return size
    return plain(size.xreplace({symbol: sympy.Integer(n) for symbol, n in binding.items()}))


def element_count(shape: Shape) -> Size:
    return math.prod(shape)


def without_needless_division(size: Size) -> Size:
    """Makes `batch` of (batch * seq + seq - 1) // seq, the length of a range with a stride."""

    def quotient(division: Size) -> Size:
        length, stride = division.args
        whole = sympy.expand((length + 1) / stride)
        return whole - 1 if stride.is_Symbol and whole.is_integer else division

    return size.replace(lambda part: type(part).__name__ == "FloorDiv", quotient)


@functools.cache
def as_product(size: Size) -> tuple[int, tuple[Size, ...]]:
    """A number, and the symbolic terms that it multiplies, with the batch first."""
    if not is_symbolic(size):
        return size, ()
    number, rest = sympy.factor(size).as_coeff_Mul()
    terms = []
    for term in sympy.Mul.make_args(rest):
        base, exponent = term.as_base_exp()
        if not (exponent.is_Integer and exponent > 0 and number.is_Integer and number > 0):
            return 1, (size,)
        terms += [base] * int(exponent)
    return int(number), tuple(sorted(terms, key=str))


_OPERATIONS = {
    "Add": "+",
    "Mul": "*",
    "Min": "min",
    "Max": "max",
    **dict.fromkeys(["FloorDiv", "CleanDiv"], "//"),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], "/"),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], "^"),
}
_FORMULAS = {
    **dict.fromkeys(["Mod", "PythonMod"], "+ {0} * -1 * {1} // {0} {1}"),
    **dict.fromkeys(["floor", "FloorToInt"], "// {0} 1"),
    **dict.fromkeys(["ceiling", "CeilToInt"], "* -1 // * -1 {0} 1"),
    "TruncToInt": "+ // max {0} 0 1 * -1 // max * -1 {0} 0 1",
    "OpaqueUnaryFn_sqrt": "^ {0} 0.5",
    "ToFloat": "{0}",
}


def prefix_form(size: Size, spell: Callable[[Size], str]) -> str:
    """As the `aten` kernel reads it. Raises NotImplementedError for a function that it lacks."""
    size = plain(size)
    if not is_symbolic(size):
        return repr(size)
    if size.is_Symbol:
        return spell(size)
    kind = type(size).__name__
    arguments = [prefix_form(argument, spell) for argument in size.args]
    if kind in _OPERATIONS:
        return " ".join([_OPERATIONS[kind]] * (len(arguments) - 1) + arguments)
    if kind in _FORMULAS:
        return _FORMULAS[kind].format(*arguments)
    raise NotImplementedError(f"the size {size}")
