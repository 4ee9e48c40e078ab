"""Writes ops as Plait's own, where they fit. Each function returns false to leave one to ATen."""

import math
from collections.abc import Callable, Sequence

import torch

from plait.importing.blocks import blocks_of
from plait.importing.factors import Factor, Factoring
from plait.importing.fusing import activation_of
from plait.importing.graph import Element, Graph, Layout, Stored, is_padded
from plait.importing.losses import RowsMix
from plait.importing.lowering import Lowering, layout_for
from plait.importing.program import Op, Value, ops_for
from plait.importing.roles import name_roles
from plait.importing.rows import mixes_rows
from plait.importing.sizes import BATCH, Limits, is_symbolic

# A factor beyond it, or below its inverse, could take a number out of fp16's range.
_MILD_FACTOR = 256


def _may_round(low: Lowering, x: Value) -> bool:
    return x.weighted and x not in low.precise


def _is_activation(low: Lowering, x: Value) -> bool:
    """Whether Plait's kernels may read it, and give it a gradient, in the run's type."""
    stored = low.operand(x).stored
    is_full = not any(map(is_padded, stored.dims))
    return _may_round(low, x) and x.dtype == torch.float32 and not stored.source and is_full


def _is_narrow(low: Lowering, x: Value) -> bool:
    return low.operand(x).stored.element is Element.COMPUTE


def _like(x: Stored) -> Stored:
    return Stored(x.dims, x.element)


def _with_last(layout: Layout, last: Sequence[int]) -> Layout:
    order = [place for place in range(len(layout.dims)) if place not in last] + list(last)
    axes = tuple(tuple(order.index(place) for place in axis) for axis in layout.axes)
    return Layout(tuple(layout.dims[place] for place in order), axes)


def _merged(low: Lowering, x: Value, order: Sequence[int] | None = None) -> Layout:
    """One dimension for each axis, with the axes in this order."""
    order = order or range(x.rank)
    dims = [
        axis[0] if len(axis) == 1 else Factor(math.prod(dim.size for dim in axis), _role_of(axis))
        for axis in low.factoring.axes(x)
    ]
    return Layout(
        tuple(dims[axis] for axis in order), tuple((order.index(axis),) for axis in range(x.rank))
    )


def _role_of(axis: list[Factor]) -> str:
    return "heads" if any(dim.role == "heads" for dim in axis) else ""


def _as_activation(low: Lowering, x: Value, layout: Layout) -> Stored:
    """A parameter is copied, since its gradient must be fp32 and the op's is in the run's type."""
    own = low.operand(x)
    if own.stored.source and x.weighted:
        return low.copy(x, own, layout, Element.COMPUTE).stored
    return low.arranged(x, layout)


def _elementwise(
    low: Lowering, op: Op, name: str, operands: list[Value], **attributes: object
) -> bool:
    layout = low.operand(operands[0]).layout
    inputs = [_as_activation(low, x, layout) for x in operands]
    low.bind(
        op.result,
        low.append(name, inputs, [_like(inputs[0])], **attributes).outputs[0],
        layout.axes,
    )
    return True


def _activate(low: Lowering, op: Op) -> bool:
    kind = activation_of(op)
    if kind == "tanh" and op.result in low.magnified:
        return False
    return _is_activation(low, op.first) and _elementwise(
        low, op, "activate", [op.first], kind=kind
    )


def _gate(low: Lowering, op: Op) -> bool:
    return _elementwise(low, op, "gate", op.inputs, kind=op.args["kind"])


def _scale(low: Lowering, op: Op) -> bool:
    factor = op.args["other"]
    if not isinstance(factor, int | float) or not _is_activation(low, op.first):
        return False
    if not (_is_narrow(low, op.first) and 1 / _MILD_FACTOR <= abs(factor) <= _MILD_FACTOR):
        return False
    return _elementwise(low, op, "scale", [op.first], factor=float(factor))


def _add(low: Lowering, op: Op) -> bool:
    if len(op.inputs) != 2 or op.args["alpha"] != 1:
        return False
    a, b = op.inputs
    first, second = low.operand(a), low.operand(b)
    may_round = all if op.result in low.scores else any
    if not (_is_activation(low, a) and may_round(_is_narrow(low, x) for x in (a, b))):
        return False
    if first.layout.factors() == second.layout.factors() and _is_activation(low, b):
        return _elementwise(low, op, "add", [a, b])

    # A bias has the last dimensions.
    extra = len(first.stored.dims) - len(second.stored.dims)
    shifted = tuple(tuple(place + extra for place in axis) for axis in second.axes)
    is_bias = second.stored.source and b.weighted and 0 < b.rank <= a.rank and extra > 0
    if (
        not is_bias
        or first.axes[-b.rank :] != shifted
        or first.stored.dims[extra:] != second.stored.dims
    ):
        return False
    x = low.arranged(a)
    low.bind(op.result, low.append("add", [x, second.stored], [_like(x)]).outputs[0], first.axes)
    return True


def _matmul(low: Lowering, op: Op) -> bool:
    a, b = op.inputs
    x, weight = low.operand(a), low.operand(b)
    if b.rank != 2 or a.rank < 2 or not b.weighted or b.dtype != torch.float32:
        return False
    summed, kept = weight.axes
    places = tuple(range(len(weight.stored.dims)))
    if (
        not (summed and kept and any(x.axes[:-1]))
        or places not in (summed + kept, kept + summed)
        or x.layout.factors()[-1] != weight.layout.factors()[0]
        or any(is_symbolic(dim.size) for dim in weight.stored.dims)
        or any(map(is_padded, x.stored.dims))
    ):
        return False

    layout = _with_last(x.layout, x.axes[-1])
    outer = layout.dims[: -len(summed)]
    result = Stored((*outer, *weight.layout.factors()[1]), Element.COMPUTE)
    transposed = {} if places == summed + kept else {"transpose_b": True}
    low.append(
        "matmul",
        [low.arranged(a, layout), low.arranged(b)],
        [result],
        depth=len(summed),
        **transposed,
    )
    low.bind(op.result, result, [*layout.axes[:-1], range(len(outer), len(result.dims))])
    return True


def _embedding(low: Lowering, op: Op) -> bool:
    table, ids = low.operand(op.args["weight"]), low.operand(op.args["indices"])
    is_plain = table.stored.source and op.result.weighted and not op.args["scale_grad_by_freq"]
    if (
        not is_plain
        or table.axes != ((0,), (1,))
        or not any(ids.axes)
        or any(map(is_padded, ids.stored.dims))
    ):
        return False
    inputs = [low.arranged(op.args["indices"], element=Element.INTEGER), table.stored]
    result = Stored((*ids.stored.dims, table.stored.dims[1]), Element.COMPUTE)
    low.append("embedding", inputs, [result], padding_row=op.args["padding_idx"])
    low.bind(op.result, result, [*ids.axes, [len(ids.stored.dims)]])
    return True


def _weight(low: Lowering, weight: Value, layout: Layout) -> Stored:
    """Its gradient is fp32, so unless it is a parameter, no other op may read the same value."""
    x = low.operand(weight)
    if x.stored.source:
        return low.arranged(weight, layout)
    return low.copy(weight, x, layout, Element.COMPUTE).stored


def _norm(low: Lowering, op: Op) -> bool:
    x, *weights = op.inputs
    own = low.operand(x)
    is_layer_norm = op.name == "layer_norm"
    if len(weights) != 1 + is_layer_norm or weights[0].rank != 1 or not _is_activation(low, x):
        return False
    if len(own.axes[-1]) != 1 or len(own.stored.dims) < 2 or is_symbolic(x.shape[-1]):
        return False

    layout = _with_last(own.layout, own.axes[-1])
    vector = Layout(layout.dims[-1:], ((0,),))
    inputs = [low.arranged(x, layout), *(_weight(low, weight, vector) for weight in weights)]
    statistics = [Stored(layout.dims[:-1], Element.FLOAT) for _ in weights]
    eps = torch.finfo(torch.float32).eps if op.args["eps"] is None else float(op.args["eps"])
    node = low.append(op.name, inputs, [_like(inputs[0]), *statistics], eps=eps)
    low.bind(op.result, node.outputs[0], layout.axes)
    return True


def _unbind(low: Lowering, op: Op) -> bool:
    x = low.operand(op.first)
    axis = op.args["dim"] % op.first.rank
    if len(x.axes[axis]) != 1 or len(x.stored.dims) < 2 or not _is_activation(low, op.first):
        return False
    if not low.live.issuperset(op.results):
        return False
    (dim,) = x.axes[axis]
    dims = x.stored.dims[:dim] + x.stored.dims[dim + 1 :]
    axes = [
        [place - (place > dim) for place in other] for other in x.axes[:axis] + x.axes[axis + 1 :]
    ]
    parts = [Stored(dims, Element.COMPUTE) for _ in op.results]
    low.append("unstack", [low.arranged(op.first)], parts, dim=dim)
    for value, part in zip(op.results, parts, strict=True):
        low.bind(value, part, axes)
    return True


def _dropout(low: Lowering, op: Op) -> bool:
    own = low.operand(op.first)
    layout, noise = own.layout, low.noise
    if not op.first.has_rows:
        axes = tuple(tuple(place + 1 for place in axis) for axis in layout.axes)
        layout, noise = Layout((Factor(1), *layout.dims), axes), low.step_noise
    x = low.arranged(op.first, layout, own.stored.element)
    is_nested = any(is_symbolic(dim.size) for dim in x.dims[2:])
    name = "nested_dropout" if is_nested else "dropout"
    node = low.append(name, [x, noise], [_like(x)], rate=op.args["rate"], salt=low.salt(op))
    low.bind(op.result, node.outputs[0], layout.axes)
    return True


def _uniform(low: Lowering, op: Op) -> bool:
    layout = layout_for(low.factoring.axes(op.result))
    if layout.dims[0].size != BATCH:
        raise NotImplementedError("random numbers that are not drawn for each row")
    result = Stored(layout.dims, Element.FLOAT)
    low.append("uniform", [low.noise], [result], salt=low.salt(op))
    low.bind(op.result, result, layout.axes)
    return True


def _attention(low: Lowering, op: Op) -> bool:
    query, key, value, spans = op.inputs
    by_length = (0, 2, 1, 3)
    layout, keys = _merged(low, query, by_length), _merged(low, key, by_length)
    inputs = [low.arranged(query, layout)]
    if keys.dims[2].role == "kv_heads":
        inputs += [low.arranged(x, keys) for x in (key, value)]
    else:
        keys = Layout((*keys.dims[:2], layout.dims[2], keys.dims[3]), keys.axes)
        is_grouped = key.shape[1] != query.shape[1]
        inputs += [
            low.repeated(x, keys) if is_grouped else low.arranged(x, keys) for x in (key, value)
        ]
    inputs += [low.arranged(spans, _merged(low, spans), Element.INTEGER), low.noise]

    outputs = [_like(inputs[0]), Stored(layout.dims[:3], Element.FLOAT)]
    settings = {name: op.args[name] for name in ("scale", "causal", "window", "rate", "all_keys")}
    low.append("attention", inputs, outputs, **settings, salt=low.salt(op), max_distance=0)
    low.bind(op.result, outputs[0], layout.axes)
    return True


def _batch_norm(low: Lowering, op: Op) -> bool:
    x, *state = op.inputs
    vectors = [low.operand(vector).stored for vector in state]
    if op.result not in low.live or len(vectors[0].dims) > 1:
        raise op.origin.refusal(
            "Plait keeps running statistics only for a batch norm that the loss's gradient passes, "
            "and whose own tensors are not reshaped; put it in eval mode, or set "
            "track_running_stats=False"
        )

    # The kernel takes the moments of the pixels that its rank has, so those get no role.
    merged = _merged(low, x, (0, 2, 3, 1))
    layout = Layout((*merged.dims[:2], Factor(x.shape[3]), *vectors[0].dims), merged.axes)
    image = low.arranged(x, layout, Element.COMPUTE if _may_round(low, x) else Element.FLOAT)
    settings = {name: float(op.args[name]) for name in ("eps", "momentum")}
    low.append("batch_norm", [image, *vectors], [_like(image)], **settings)
    low.bind(op.result, low.graph.nodes[-1].outputs[0], layout.axes)
    return True


def _head_loss(low: Lowering, op: Op) -> bool:
    x, labels = op.args["x"], op.args["labels"]
    weights = [_weight(low, w, _merged(low, w)) for w in (op.args["weight"], op.args["bias"]) if w]
    features = low.arranged(x, _merged(low, x))
    targets = low.arranged(labels, _merged(low, labels), Element.INTEGER)
    gradients = [Stored(weight.dims, Element.FLOAT) for weight in weights]
    inputs = [features, weights[0], targets, low.loss_weight, *weights[1:]]
    low.append("head_loss", inputs, [Stored((), Element.FLOAT), _like(features), *gradients])
    return True


def _sum_loss(low: Lowering, op: Op) -> bool:
    x = low.operand(op.first)
    terms = low.copy(op.first, x, x.layout, Element.FLOAT).stored
    low.append("sum_loss", [terms, low.loss_weight], [Stored((), Element.FLOAT), _like(terms)])
    return True


_NATIVE: dict[str, Callable[[Lowering, Op], bool]] = {
    "add": _add,
    "attention": _attention,
    "dropout": _dropout,
    "embedding": _embedding,
    "gate": _gate,
    "head_loss": _head_loss,
    "layer_norm": _norm,
    "matmul": _matmul,
    "mul": _scale,
    "normalize": _batch_norm,
    "rms_norm": _norm,
    "sum_loss": _sum_loss,
    "unbind": _unbind,
    "uniform": _uniform,
}


def lower(root: Value, limits: Limits, by_rows: bool) -> Lowering:
    """Raises RowsMix if `by_rows` is asked for, and some op needs more than one row."""
    ops = ops_for(root)
    if by_rows and any(map(mixes_rows, ops)):
        raise RowsMix
    factoring = Factoring(ops)
    name_roles(ops, factoring)
    low = Lowering(ops, factoring, Graph(limits), by_rows)
    for op, low.block in blocks_of(ops).items():
        native = _activate if activation_of(op) else _NATIVE.get(op.name)
        try:
            if not (low.view(op) or (native and native(low, op))):
                low.through_aten(op)
        except NotImplementedError as error:
            raise op.origin.refusal(f"Plait cannot run {op.name} with {error}") from error
    return low
