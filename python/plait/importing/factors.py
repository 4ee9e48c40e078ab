"""Finds the dimensions of which each axis is a product, by unifying the axes that ops relate.

Plait has no reshape. Where a model views 768 features as 12 heads of 64, that axis is [12, 64] in
every tensor that has it, back to the weight that makes it.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from plait.importing.program import Op, Value
from plait.importing.rules import rule_of
from plait.importing.sizes import BATCH, Size, as_product, symbols_in


class Factor:
    """An axis, or a part of one. One without `parts` is a dimension of Plait's graph."""

    _serials = itertools.count()

    def __init__(self, size: Size, role: str = "") -> None:
        self.size = size
        self.parts: list[Factor] | None = [] if size == 1 else None
        self.serial = next(self._serials)
        self.role = role
        self.readers = 1  # as in src/graph/shape.h

    def dims(self) -> list["Factor"]:
        if self.parts is None:
            return [self]
        self.parts = [dim for part in self.parts for dim in part.dims()]
        return self.parts


def _quotient(whole: Size, part: Size) -> Size | None:
    (number, terms), (part_number, part_terms) = as_product(whole), as_product(part)
    if part_number == 0 or number % part_number or Counter(part_terms) - Counter(terms):
        return None
    return math.prod((Counter(terms) - Counter(part_terms)).elements(), start=number // part_number)


def unify(first: Sequence[Factor], second: Sequence[Factor]) -> None:
    """Gives two products the same dimensions, from the outermost on, while their sizes allow."""
    left, right = list(reversed(first)), list(reversed(second))
    while left and right:
        for pending in (left, right):
            while pending and pending[-1].parts is not None:
                pending += reversed(pending.pop().dims())
        if not (left and right):
            return

        a, b = left[-1], right[-1]
        if as_product(a.size) == as_product(b.size):
            older, newer = sorted((left.pop(), right.pop()), key=lambda factor: factor.serial)
            if older is not newer:
                newer.parts = [older]
        elif (rest := _quotient(a.size, b.size)) is not None:
            a.parts = [b, Factor(rest)]
        elif (rest := _quotient(b.size, a.size)) is not None:
            b.parts = [a, Factor(rest)]
        else:
            return


class Factoring:
    """The dimensions of all values of some ops."""

    def __init__(self, ops: Sequence[Op]) -> None:
        self._axes: dict[Value, list[Factor]] = {}
        for op in ops:
            self._relate(op)

        # Batch norm's vectors must have one dimension, so they share only channels that are uncut.
        for x, vector in (op.inputs[:2] for op in ops if op.name == "normalize"):
            if len(self.axes(x)[1]) == 1:
                unify(self.axes(x)[1], self._factors(vector))

        for axes in self._axes.values():
            for dim in [dim for axis in axes for dim in axis.dims()]:
                number, terms = as_product(dim.size)
                if dim.parts is None and len(terms) + (number > 1) > 1:
                    dim.parts = [Factor(size) for size in (*terms, number)]

    @property
    def values(self) -> list[Value]:
        return list(self._axes)

    def axes(self, value: Value) -> list[list[Factor]]:
        return [axis.dims() for axis in self._factors(value)]

    def dims(self, value: Value) -> list[Factor]:
        return [dim for axis in self.axes(value) for dim in axis]

    def is_view(self, op: Op) -> bool:
        """A reshape that cuts across dimensions is none: it needs them all whole."""
        is_kept = op.name == "reshape" and self.dims(op.first) == self.dims(op.result)
        return is_kept or op.name == "permute"

    def labels(self, op: Op) -> list[list[Hashable]]:
        """The labels of the op's rule, with None for every axis that it needs whole."""
        rule = rule_of(op)
        whole = set(rule.whole)
        for label, axes in self._by_label(op, rule.operands).items():
            if any(axis.dims() != axes[0].dims() for axis in axes):
                whole.add(label)
        return [[None if label in whole else label for label in word] for word in rule.operands]

    def _factors(self, value: Value) -> list[Factor]:
        if value not in self._axes:
            self._axes[value] = [Factor(size) for size in value.shape]
        return self._axes[value]

    def _by_label(
        self, op: Op, words: Sequence[Sequence[Hashable]]
    ) -> dict[Hashable, list[Factor]]:
        groups = defaultdict(list)
        for value, word in zip(op.inputs + op.results, words, strict=True):
            for axis, label in zip(self._factors(value), word, strict=True):
                if label is not None and axis.size != 1:
                    groups[label].append(axis)
        return groups

    def _relate(self, op: Op) -> None:
        if op.name == "permute":
            self._axes[op.result] = [self._factors(op.first)[axis] for axis in op.args["dims"]]
        elif op.name == "reshape":
            unify(self._factors(op.first), self._factors(op.result))
        else:
            for first, *others in self._by_label(op, rule_of(op).operands).values():
                for other in others:
                    if as_product(first.size) == as_product(other.size):
                        unify([first], [other])
            if op.name in ("cat", "repeat"):
                self._relate_batches(op)

    def _relate_batches(self, op: Op) -> None:
        """Batches that lie end to end are [copies, rows], so that each row keeps its noise."""
        for x in op.inputs:
            axes = zip(self._factors(x)[::-1], self._factors(op.result)[::-1], strict=False)
            for part, whole in axes:
                copies = _quotient(whole.size, part.size)
                if BATCH in symbols_in([part.size]) and isinstance(copies, int):
                    unify([Factor(copies), part], [whole])
