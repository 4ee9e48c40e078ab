"""Ops that work in place. Most can simply be read as their plain forms, which is quick."""

import functools
import operator
from typing import Any

import torch

from plait.importing.other_state import changed_state
from plait.importing.program import aten, name_of
from plait.importing.tracing import PREFIX, Trace, origin_of


def plain_form(target: Any) -> Any:
    """The operator itself if it changes nothing, and None if it has no counterpart."""
    written = [a.name for a in target._schema.arguments if a.alias_info and a.alias_info.is_write]
    if not written:
        return target
    name = name_of(target)
    name = "__" + name[3:] if name.startswith("__i") else name.removesuffix("_")
    for packet in (getattr(aten, name, None), getattr(aten, f"{name}_functional", None)):
        for overload in packet.overloads() if packet and written == ["self"] else []:
            plain = getattr(packet, overload)
            if _parameters(plain) == _parameters(target) and not plain._schema.is_mutable:
                return plain
    return target if name == "bernoulli" else None


def _parameters(target: Any) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in target._schema.arguments]


def _is_simple(graph: Any, state: dict[str, str]) -> bool:
    """Whether no tensor is read after a change that was made through another view of it."""
    groups: dict[Any, list[Any]] = {}  # of the nodes that may share memory, oldest first
    stale: set[Any] = set()
    is_simple = True
    for node in graph.nodes:
        schema = getattr(node.target, "_schema", None)
        reads_elements = not str(node.target).startswith(("aten.sym_", "aten._assert"))
        is_simple &= not (reads_elements and stale.intersection(node.all_input_nodes))
        is_view = node.target is operator.getitem or bool(
            schema and schema.returns and schema.returns[0].alias_info
        )
        first = node.args[0] if node.args and not isinstance(node.args[0], list) else None
        group = groups[node] = groups.get(first, []) if is_view else []

        if schema and schema.is_mutable:
            changed = state.get(group[0].name, "").removeprefix(PREFIX) if group else ""
            if changed and not changed.endswith("num_batches_tracked"):
                raise origin_of(node, 0).refusal(changed_state(changed))
            stale.update(group)
            is_simple &= plain_form(node.target) is not None
        group.append(node)
    return is_simple


def _with_one_place(
    loss: Any, scores: Any, target: Any, weight: Any = None, reduction: int = 1, *rest: Any
) -> Any:
    """PyTorch's rewriting takes the unreduced loss of [rows, classes] for a scalar."""
    if reduction != 0 or scores.dim() != 2 or target.dim() != 1:
        return NotImplemented  # which keeps the op
    return loss(scores[..., None], target[..., None], weight, reduction, *rest)[..., 0]


def _detach_results(region: Any) -> None:
    def detached(node: Any) -> Any:
        if not isinstance(node.meta.get("val"), torch.Tensor):
            return node
        copy = region.graph.call_function(aten.detach.default, (node,))
        copy.meta = dict(node.meta)
        return copy

    output = region.graph.output_node()
    with region.graph.inserting_before(output):
        output.args = torch.fx.map_arg(output.args, detached)
    region.recompile()


def _spell_out_no_grad(program: Any) -> None:
    """PyTorch's rewriting dissolves the regions, and forgets which of them had no gradients."""
    switch = torch.ops.higher_order.wrap_with_set_grad_enabled
    for module in program.graph_module.modules():
        for node in module.graph.find_nodes(op="call_function", target=switch):
            is_enabled, region = node.args[:2]
            if not is_enabled:
                _detach_results(module.get_submodule(region.target))


def without_shared_changes(trace: Trace) -> Any:
    """The trace's program, in which every op that is left in place can take its plain form."""
    _spell_out_no_grad(trace.program)
    signature = trace.program.graph_signature
    state = {**signature.inputs_to_buffers, **signature.inputs_to_parameters}
    outer, *inner = (module.graph for module in trace.program.graph_module.modules())

    # A region such as `no_grad` is a graph of its own, whose inputs keep their names.
    changes_inputs = any(
        getattr(node.target, "_schema", None)
        and node.target._schema.is_mutable
        and name_of(node.target) != "detach_"
        for graph in inner
        for node in graph.nodes
    )
    simple = [_is_simple(graph, state) for graph in (outer, *inner)]
    simple += ["_vmap_" not in str(node.target) for node in outer.nodes]  # which goes the same way
    if all(simple) and not changes_inputs:
        return trace.program
    losses = (aten.cross_entropy_loss.default, aten.nll_loss_nd.default)
    return trace.program.run_decompositions(
        {loss: functools.partial(_with_one_place, loss) for loss in losses}
    )
