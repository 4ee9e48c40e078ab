"""Rewrites the loss as a sum over rows, so that ranks and micro-batches can each add their own.

A mean divides by a count of the whole step: of rows, of labels, or of a mask's ones. Such counts
depend on no weight, so the host makes them before the step. They are called tallies.
"""

from dataclasses import dataclass, field
from typing import Any

import torch

from plait.examples import NO_LABEL
from plait.importing.program import (
    NOISE,
    Emitter,
    Kind,
    Op,
    Source,
    Value,
    aten,
    before_views,
    map_leaves,
    ops_for,
    source_value,
)
from plait.importing.rules import is_elementwise
from plait.importing.sizes import (
    BATCH,
    LENGTHS,
    Size,
    as_product,
    element_count,
    is_symbolic,
    plain,
    symbols_in,
)


class RowsMix(Exception):
    """The rows of a batch cannot be computed apart."""


@dataclass
class Root:
    loss: Value  # of `head_loss` or `sum_loss`
    tallies: list[Value | Size] = field(default_factory=list)
    divisor: int | None = None  # the tally by which the engine divides the loss


def tally_name(index: int) -> str:
    return f"tally.{index}"


class _ByRows:
    def __init__(self, emit: Emitter) -> None:
        self.emit = emit
        self.tallies: dict[Value | Size, Value] = {}

    def tally(self, count: Value | Size) -> Value:
        if not isinstance(count, Value) and as_product(count)[1].count(BATCH) != 1:
            raise RowsMix
        source = Source(Kind.INPUT, tally_name(len(self.tallies)))
        return self.tallies.setdefault(count, source_value(source, (), torch.float32))

    def of_step(self, x: Any) -> Any:
        """A factor as it is for all rows of the step."""
        if not isinstance(x, Value):
            return self.tally(x) if BATCH in symbols_in([x]) else x
        if not x.rowed:
            return x
        if x.weighted or NOISE in x.reads or not x.op or not x.is_scalar:
            raise RowsMix
        if x.op.name in ("sum", "count_nonzero") and x.op.first.has_rows:
            return self.emit.reshape(self.emit.cast(self.tally(x), x.dtype), x.shape)
        if x.op.name == "mean" and x.op.first.has_rows:
            total, count = self.emit.total(x.op.first), element_count(x.op.first.shape)
            return self.emit.each(aten.div.Tensor, self.tally(total), self.tally(count))
        if (is_elementwise(x.op) or x.op.name == "reshape") and not symbols_in(x.op.args.values()):
            return self.emit.own(x.op.target, map_leaves(x.op.args, self.of_step), x.shape, x.dtype)
        raise RowsMix

    def scaled(self, target: Any, terms: Value, factor: Any) -> Value:
        factor = self.of_step(factor)
        if isinstance(factor, Value):
            if not factor.is_scalar:
                raise RowsMix
            factor = self.emit.reshape(factor, ())
        return self.emit.each(target, terms, factor)

    def root(self, terms: Value) -> Root:
        if not _has_statistics(terms):
            return Root(_sum_loss(self.emit, terms), list(self.tallies))

        # The engine weighs batch norm's statistics by what it divides by, which must be the rows.
        loss = _sum_loss(self.emit, self.scaled(aten.mul.Tensor, terms, BATCH))
        return Root(loss, list(self.tallies), divisor=list(self.tallies).index(BATCH))

    def added(self, parts: list[Value]) -> Value:
        total = parts[0]
        for part in parts[1:]:
            total = self.emit.each(aten.add.Tensor, total, part)
        return total

    def terms(self, x: Value) -> Value:
        """[batch], whose sum over the step's rows is the sum of the elements of `x`."""
        if x.has_rows:
            return _row_sums(self.emit, self.emit.cast(x, torch.float32))
        if not x.rowed:
            total = self.emit.total(self.emit.cast(x, torch.float32))
            return self.scaled(aten.div.Tensor, self.emit.expand(total, (BATCH,)), BATCH)

        assert x.op is not None
        op = x.op
        if op.name in ("reshape", "permute", "sum") or (
            op.name == "_to_copy" and x.dtype.is_floating_point
        ):
            return self.terms(op.first)
        if op.name == "mean":
            count = plain(element_count(op.first.shape) / element_count(x.shape))
            return self.scaled(aten.div.Tensor, self.terms(op.first), count)
        if op.name in ("stack", "cat"):
            return self.added([self.terms(part) for part in op.inputs])
        if op.name == "neg":
            return self.scaled(aten.mul.Tensor, self.terms(op.first), -1)
        if op.name in ("add", "sub", "rsub"):
            return self.terms_of_sum(op)
        if op.name in ("mul", "div") and not op.args.get("rounding_mode"):
            first, second = op.first, op.args["other"]
            if op.name == "mul" and isinstance(second, Value) and second.rowed and second.weighted:
                first, second = second, first
            target = aten.mul.Tensor if op.name == "mul" else aten.div.Tensor
            return self.scaled(target, self.terms(first), second)
        raise RowsMix

    def terms_of_sum(self, op: Op) -> Value:
        shape, alpha = op.result.shape, op.args["alpha"]
        signs = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[op.name]
        parts = []
        for part, sign in zip((op.first, op.args["other"]), signs, strict=True):
            if is_symbolic(part) or (
                isinstance(part, Value) and element_count(part.shape) != element_count(shape)
            ):
                raise RowsMix
            terms = self.terms(
                part if isinstance(part, Value) else self.emit.full(shape, part, torch.float32)
            )
            parts.append(terms if sign == 1 else self.scaled(aten.mul.Tensor, terms, sign))
        return self.added(parts)


def _has_statistics(loss: Value) -> bool:
    return any(op.name == "normalize" for op in ops_for(loss))


def _row_sums(emit: Emitter, x: Value) -> Value:
    axis = next(i for i, size in enumerate(x.shape) if BATCH in symbols_in([size]))
    x = emit.permute(x, [axis, *(i for i in range(x.rank) if i != axis)])
    rest = plain(x.shape[0] / BATCH)
    if BATCH in symbols_in([rest, *x.shape[1:]]):
        raise RowsMix
    x = emit.reshape(x, (BATCH, rest, *x.shape[1:]))
    return emit.call(aten.sum.dim_IntList, x, list(range(1, x.rank)), shape=(BATCH,))


def _head_loss(each: Op) -> Value | None:
    """For the cross-entropy of a linear layer's output."""
    args = each.args
    labels = args["target"]
    is_plain = (
        not args["weight"] and args["label_smoothing"] == 0 and args["ignore_index"] == NO_LABEL
    )
    if not is_plain or each.first.rank != 2 or not labels.has_rows:
        return None
    length, classes = plain(labels.shape[0] / BATCH), each.first.shape[1]
    if is_symbolic(classes) or (is_symbolic(length) and length not in LENGTHS):
        return None

    def before_reshapes(x: Value) -> Value:
        while (view := x.made_by("reshape")) and view.first.shape[-1:] == (classes,):
            x = view.first
        return x

    emit = Emitter(each.origin)
    logits, bias = before_reshapes(each.first), None
    if (add := logits.made_by("add")) and len(add.inputs) == 2 and add.args["alpha"] == 1:
        logits, bias = before_reshapes(add.first), add.inputs[1]
        if (
            not before_views(bias).source
            or bias.rowed
            or not bias.shape[-1:] == (element_count(bias.shape),) == (classes,)
        ):
            return None
    if not (product := logits.made_by("matmul")):
        return None
    x, weight = product.inputs
    if weight.rank != 2 or weight.rowed or not weight.weighted or is_symbolic(x.shape[-1]):
        return None

    operands = {
        "x": emit.reshape(x, (BATCH, length, x.shape[-1])),
        "weight": emit.swap_last(weight),
        "labels": emit.reshape(labels, (BATCH, length)),
        "bias": bias and emit.reshape(bias, (classes,)),
    }
    return emit.own("head_loss", operands, (), torch.float32)


def _sum_loss(emit: Emitter, terms: Value) -> Value:
    return emit.own("sum_loss", {"terms": terms}, (), torch.float32)


def whole_root(loss: Value) -> Root:
    """For a model whose rows cannot be computed apart."""
    assert loss.op is not None
    emit = Emitter(loss.op.origin)
    return _ByRows(emit).root(emit.reshape(loss, (1,)))


def root_by_rows(loss: Value, fuses: bool) -> Root:
    """Raises RowsMix if the loss is not linear in its sums over rows."""
    assert loss.op is not None
    ops_for(loss)
    emit = Emitter(loss.op.origin)
    by_rows = _ByRows(emit)

    def mean_of(each: Value, count: Value | Size) -> Root:
        cross_entropy = each.made_by("cross_entropy_loss") if fuses else None
        head = _head_loss(cross_entropy) if cross_entropy else None
        return Root(head or _sum_loss(emit, by_rows.terms(each)), [count], divisor=0)

    # A lone mean over rows or labels is what the engine computes for its own models.
    sums = [x.op for x in loss.op.inputs if x.op and x.op.name == "sum" and x.op.first.has_rows]
    if loss.op.name == "div" and len(sums) == 1 and loss.op.args["other"] == BATCH:
        return mean_of(sums[0].first, BATCH)
    if loss.op.name == "div" and len(sums) == 2:
        each, count = sums[0].first, sums[1].result
        if count.dtype == torch.int64 and not count.weighted and NOISE not in count.reads:
            if not _has_statistics(loss):
                return mean_of(each, count)
            divisor = emit.each(aten.clamp_min.default, by_rows.tally(count), 1)
            return by_rows.root(emit.each(aten.div.Tensor, by_rows.terms(each), divisor))
    return by_rows.root(by_rows.terms(loss))
