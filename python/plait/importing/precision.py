"""What stays fp32 in mixed precision, beyond the results of the ops that are left to ATen."""

import warnings
from dataclasses import replace

import torch

from plait.importing.canonical import CONVOLUTIONS
from plait.importing.graph import Element, Graph, Node, Stored
from plait.importing.program import Kind, Op, Value, ops_for
from plait.importing.sizes import BATCH, element_count

# Their results are rounded under autocast too, or are normalized, so that rounding does no harm.
_ROUNDING = f"matmul attention layer_norm rms_norm normalize {CONVOLUTIONS}".split()

# They may read a mask, which is beyond the range of 16 bits.
SOFTMAXES = "softmax _softmax _safe_softmax log_softmax _log_softmax"

# They are steep at 0 or 1, where a tanh that has been rounded to 1 would put them.
STEEP = "log log1p log2 log10 xlogy logit atanh acos asin div reciprocal sqrt rsqrt pow"


def precise_values(ops: list[Op]) -> set[Value]:
    """The batch's real numbers, random ones, and what is made of them before any is rounded."""
    precise = {x for op in ops for x in op.inputs if x.source and x.source.kind is Kind.INPUT}
    precise = {x for x in precise if x.dtype.is_floating_point}
    for op in ops:
        # One draw for each row is stochastic depth, which only drops.
        draws = op.name == "uniform" and element_count(op.result.shape) != BATCH
        rounds = op.name in _ROUNDING and op.result.weighted
        if draws or (not rounds and precise.intersection(op.inputs)):
            precise.update(x for x in op.results if x.dtype.is_floating_point)
    return precise


def read_by(names: str, ops: list[Op]) -> set[Value]:
    """What such ops read, and what that is made of, back to the last product or norm."""
    values: set[Value] = set()
    for op in reversed(ops):
        passes_on = op.name not in _ROUNDING and values.intersection(op.results)
        if passes_on or op.name in names.split():
            values.update(op.inputs)
    return values


def warn_of_fp64(loss: Value) -> None:
    """Of the first such op that works on the batch. The graph has no type for its result."""
    wide = (op for op in ops_for(loss) for x in op.results if x.dtype == torch.float64 and x.reads)
    if op := next(wide, None):
        warnings.warn(
            f"{op.origin.line or 'the loss'} computes in float64, and Plait rounds each such "
            "result to float32; do what needs more digits in integers, or in the data loader",
            stacklevel=1,
        )


def with_wide_weights(graph: Graph) -> Graph:
    """Declares them as fp32, and gives a rounded copy to each reader that needs the run's type."""
    wide = {
        x: replace(x, element=Element.FLOAT)
        for source, x in graph.sources().items()
        if source.kind is Kind.PARAMETER and source.name in graph.wide
    }
    nodes: list[Node] = []

    def read(x: Stored, reader: Node) -> Stored:
        if x not in wide or reader.op == "aten":
            return wide.get(x, x)
        nodes.append(Node("copy", [wide[x]], [Stored(x.dims, x.element)], {}, reader.block))
        return nodes[-1].outputs[0]

    for node in graph.nodes:
        inputs = [read(x, node) for x in node.inputs]
        nodes.append(replace(node, inputs=inputs))
    return replace(graph, nodes=nodes)
