"""Turns attention with a dense mask and repeated KV heads into Plait's own.

A mask is recognized by computing it for some inputs. Attention that Plait's kernel cannot do, as
with a bias on the scores, runs as two products and a softmax.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from plait.importing.examples import Examples, Spans
from plait.importing.program import (
    Emitter,
    Evaluator,
    Op,
    Value,
    aten,
    map_leaves,
    ops_for,
    replace,
)
from plait.importing.rows import mixes_rows
from plait.importing.rules import is_elementwise
from plait.importing.sizes import BATCH, LENGTHS, Binding, Limits, bind, is_symbolic

_HIDDEN = -9000  # a score below this has no weight in fp32
_SHORT_TRIALS = 10


@dataclass
class Attention:
    """`steps` make the scores of `product`, which is the queries times the keys."""

    query: Value  # [batch, heads, length, head_dim], as are the next two
    key: Value
    value: Value
    product: Value
    steps: list[Op]
    rate: float


@dataclass(frozen=True)
class Masking:
    scale: float
    spans: str | None  # the input that has them; without one, a query may see all keys
    causal: bool
    window: int


def _repeated(emit: Emitter, x: Value, heads: int) -> Value:
    *outer, groups, length, size = x.shape
    single = emit.reshape(x, (*outer, groups, 1, length, size))
    copies = emit.expand(single, (*outer, groups, heads // groups, length, size))
    return emit.reshape(copies, (*outer, heads, length, size))


def _unrepeated(emit: Emitter, x: Value) -> Value:
    batch, _, length, size = x.shape
    if (repeat := x.made_by("repeat_interleave")) and len(repeat.inputs) == 1:
        return repeat.inputs[0] if repeat.args["dim"] in (1, -3) else x
    copies = view.first if (view := x.made_by("reshape")) else x
    if expand := copies.made_by("expand"):
        groups = copies.shape[1] if copies.rank == 5 else 1
        single = (batch, *[groups][: copies.rank - 4], 1, length, size)
        if expand.first.shape == single and (*copies.shape[:1], *copies.shape[-2:]) == (
            batch,
            length,
            size,
        ):
            return emit.reshape(expand.first, (batch, groups, length, size))
    return x


def _spell_out(op: Op) -> None:
    """Writes scaled_dot_product_attention as the older models do."""
    emit = Emitter(op.origin)
    query, key, value = op.inputs[:3]
    if op.args["enable_gqa"]:
        key, value = (_repeated(emit, x, query.shape[-3]) for x in (key, value))
    scale = op.args["scale"] or query.shape[-1] ** -0.5
    scores = emit.each(aten.mul.Tensor, emit.matmul(query, emit.swap_last(key)), scale)

    mask = op.args["attn_mask"]
    if op.args["is_causal"]:
        mask = emit.each(aten.tril.default, emit.full(scores.shape[-2:], True, torch.bool))
    if mask and mask.dtype == torch.bool:
        scores = emit.each(aten.where.ScalarOther, mask, scores, -math.inf, to=scores.dtype)
    elif mask:
        scores = emit.each(aten.add.Tensor, scores, mask)
    weights = emit.dropout(emit.each(aten._safe_softmax.default, scores, -1), op.args["dropout_p"])
    replace(op.result, emit.matmul(weights, value))


def _attention_ending_in(op: Op) -> Attention | None:
    weights, value = op.inputs
    rate = 0.0
    if dropout := weights.made_by("dropout"):
        weights, rate = dropout.first, dropout.args["rate"]
    softmax = weights.made_by("softmax", "_softmax", "_safe_softmax")
    if not softmax or weights.rank != 4 or softmax.args["dim"] not in (-1, 3):
        return None

    steps: list[Op] = []
    scores = softmax.first
    while (
        scores.op
        and is_elementwise(scores.op)
        and scores.op.name not in ("dropout", "gate", "detach")
    ):
        weighted = [x for x in scores.op.inputs if x.weighted]
        if len(weighted) != 1 or weighted[0].shape != scores.shape:
            return None
        steps.insert(0, scores.op)
        scores = weighted[0]
    if not (product := scores.made_by("matmul")) or {x.rank for x in (value, *product.inputs)} != {
        4
    }:
        return None

    emit = Emitter(op.origin)
    query, key = product.inputs[0], emit.swap_last(product.inputs[1])
    fewer = _unrepeated(emit, key), _unrepeated(emit, value)
    key, value = fewer if fewer[0].shape == fewer[1].shape else (key, value)
    fits = (
        key.shape == value.shape
        and query.shape[0] == key.shape[0] == BATCH
        and not any(is_symbolic(x.shape[axis]) for x in (query, key) for axis in (1, 3))
        and all(x.shape[2] in LENGTHS or not is_symbolic(x.shape[2]) for x in (query, key))
        and query.shape[1] % key.shape[1] == 0
    )
    return Attention(query, key, value, scores, steps, rate) if fits else None


def _other_sizes(limits: Limits) -> Iterator[Binding]:
    """Short lengths, and ever shorter ones, which show a mask or a scale that follows the sizes."""
    most = max(map(len, limits.values()), default=0)
    halves = {most >> times for times in range(1, most.bit_length())}
    for place in sorted(halves | set(range(min(most, _SHORT_TRIALS)))):
        rows = {BATCH: 1 + place if place < _SHORT_TRIALS else 1}

        # Two lengths are unequal, and each is sometimes the longer.
        places = (place, place ^ 1)
        yield rows | {
            symbol: values[min(own, len(values) - 1)]
            for own, (symbol, values) in zip(places, limits.items(), strict=False)
        }


class _MaskFinder:
    def __init__(self, examples: Examples, limits: Limits) -> None:
        self.examples = examples
        longest = examples.longest()
        usual = examples.usual if limits else longest
        # Short rows with padding tell the spans apart, and a full one shows a window.
        sizes = [usual, longest | {BATCH: 1}]
        sizes += [{**longest, **other} for other in _other_sizes(limits)]
        self.trials = [Evaluator(examples.sample(binding), binding) for binding in sizes]
        self.found: dict[str, Masking | None] = {}

    def masking(self, attention: Attention) -> Masking | None:
        others = [x for step in attention.steps for x in step.inputs if not x.weighted]
        if any(not x.reads <= self.examples.layout_inputs for x in others):
            return None
        candidates = self.examples.spans_for(attention.query.reads)

        def spell(item: Any) -> Any:
            return (item.weighted or id(item)) if isinstance(item, Value) else item

        steps = [(step.target, map_leaves(step.args, spell)) for step in attention.steps]
        key = str([attention.product.shape, steps, candidates])
        if key not in self.found:
            self.found[key] = None
            if not any(mixes_rows(op) for x in others for op in ops_for(x)):
                with contextlib.suppress(RuntimeError, IndexError):  # at a length that is too short
                    self.found[key] = self.find(attention, candidates)
        return self.found[key]

    def scores(self, attention: Attention, trial: Evaluator, product: float) -> torch.Tensor:
        """[batch, heads or 1, queries, keys], where all queries times all keys are `product`."""
        batch, _, queries, keys = (bind(size, trial.binding) for size in attention.product.shape)
        trial.known[attention.product] = torch.full((batch, 1, queries, keys), product)
        made = [attention.product, *(step.result for step in attention.steps)]
        scores = trial(made[-1])
        for value in made:
            del trial.known[value]
        return scores

    def find(self, attention: Attention, candidates: list[Spans]) -> Masking | None:
        masks = []
        for trial in self.trials:
            at_zero = self.scores(attention, trial, 0.0)
            masks.append(at_zero > _HIDDEN)
            if at_zero[masks[-1]].any() or not masks[-1].any():
                return None

        # Exact for a power of two, unless something bends the scores.
        scale = float(self.scores(attention, self.trials[0], 1.0)[masks[0]][0])
        if not scale > 0 or any(
            ((self.scores(attention, trial, n) != n * scale) & mask).any()
            for trial, mask in zip(self.trials, masks, strict=True)
            for n in (1.0, 2.0**15, -(2.0**15))
        ):
            return None

        widest = max(int(mask.sum(-1).max()) for mask in masks)
        for spans in [*candidates, None]:
            for causal, window in ((False, 0), (True, 0), (True, widest)):
                masking = Masking(scale, spans.name if spans else None, causal, window)
                pairs = zip(masks, self.trials, strict=True)
                if all(_describes(masking, spans, mask, trial) for mask, trial in pairs):
                    return masking
        return None


def visible(spans: torch.Tensor, keys: int, causal: bool, window: int) -> torch.Tensor:
    """[batch, 1, queries, keys], as docs/ops.md defines it."""
    key, query = torch.arange(keys), torch.arange(spans.shape[1])[:, None]
    seen = (spans[..., :1] <= key) & (key < spans[..., 1:])
    if causal:
        seen &= key <= query
    if window:
        seen &= key > query - window
    return seen[:, None]


def _describes(masking: Masking, spans: Spans | None, mask: torch.Tensor, trial: Evaluator) -> bool:
    batch, _, queries, keys = mask.shape
    bounds = (
        trial.inputs[spans.name] if spans else torch.tensor([0, keys]).expand(batch, queries, 2)
    )
    if bounds.shape[1] != queries or bounds.max() > keys:
        return False
    differs = (visible(bounds, keys, masking.causal, masking.window) != mask).any(-1).any(1)
    return not (differs & trial.inputs[spans.real] if spans else differs).any()


def _all_keys(emit: Emitter, attention: Attention) -> Value:
    bounds = emit.call(aten.arange.default, 2, dtype=torch.int64, shape=(2,), to=torch.int64)
    bounds = emit.each(aten.mul.Tensor, bounds, attention.key.shape[2])
    return emit.expand(bounds, (BATCH, attention.query.shape[2], 2))


def spell_out_attention(loss: Value) -> None:
    for op in ops_for(loss):
        if op.name == "scaled_dot_product_attention":
            _spell_out(op)


def fuse_attention(
    loss: Value, inputs: dict[str, Value], examples: Examples, limits: Limits
) -> None:
    finder = _MaskFinder(examples, limits)
    for op in ops_for(loss):
        attention = _attention_ending_in(op) if op.name == "matmul" else None
        if not attention or not (masking := finder.masking(attention)):
            continue
        emit = Emitter(op.origin)
        spans = inputs[masking.spans] if masking.spans else _all_keys(emit, attention)
        if spans.shape[1] != attention.query.shape[2]:
            continue
        args = {
            "query": attention.query,
            "key": attention.key,
            "value": attention.value,
            "spans": spans,
            "scale": masking.scale,
            "causal": masking.causal,
            "window": masking.window,
            "rate": attention.rate,
            "all_keys": not masking.spans,
        }
        replace(op.result, emit.own("attention", args, op.result.shape, op.result.dtype))
