"""Losses that call `torch.autograd.grad`, such as a gradient penalty.

torch.export cannot trace them, but `make_fx` records what autograd runs. Its graph of plain
operators stands in for the loss during the export, and the import is checked against the loss.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._decomp import get_decompositions
from torch._subclasses import FakeTensorMode
from torch.fx.experimental import proxy_tensor, symbolic_shapes
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from plait.engine.batches import Inputs
from plait.importing.tracing import Call, quiet

aten = torch.ops.aten

# Each hands its backward op a result through which no second gradient could flow.
_IN_PIECES = [
    *(aten.native_layer_norm, aten.native_layer_norm_backward),
    *(aten.native_batch_norm, aten._native_batch_norm_legit, aten.native_batch_norm_backward),
    *(aten.log_sigmoid_forward, aten.log_sigmoid_backward),
]


class _Watcher(TorchFunctionMode):
    """Sees what the loss calls itself, and not what autograd does for it."""

    def __init__(self) -> None:
        super().__init__()
        self.differentiates = False
        self.own_detaches: set[fx.Node] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.differentiates |= func is torch.autograd.grad
        result = func(*args, **kwargs or {})
        if func in (Tensor.detach, torch.detach) or not torch.is_grad_enabled():
            return tree_map_only(Tensor, self._detached, result)
        return result

    def _detached(self, tensor: Tensor) -> Tensor:
        tensor = tensor.detach()
        mode: Any = proxy_tensor.get_proxy_mode()
        self.own_detaches.add(proxy_tensor.get_proxy_slot(tensor, mode.tracer).proxy.node)
        return tensor


class _Caller(nn.Module):
    def __init__(self, model: nn.Module, call: Call) -> None:
        super().__init__()
        self.model = model
        self.forward = lambda inputs: call(model, inputs)


def _state_of(model: nn.Module) -> dict[str, Tensor]:
    return {**dict(model.named_parameters("model")), **dict(model.named_buffers("model"))}


def _fake(mode: FakeTensorMode, like: Tensor, varying: Sequence[int]) -> Tensor:
    """Its first dimensions have the `varying` sizes, as symbols that equal sizes share."""
    dtype = torch.float32 if like.is_floating_point() else like.dtype
    shape = [*varying, *like.shape[len(varying) :]]
    kinds = symbolic_shapes.DimDynamic
    sizes = [kinds.DUCK if dim < len(varying) else kinds.STATIC for dim in range(len(shape))]
    context: Any = symbolic_shapes.StatelessSymbolicContext(dynamic_sizes=sizes)
    empty = torch.empty(shape, dtype=dtype, requires_grad=like.requires_grad)
    return mode.from_tensor(empty, symbolic_context=context)


def _make_differentiable(graph: fx.Graph, own_detaches: set[fx.Node]) -> None:
    # Autograd detaches the results that it saves, and joins them to its own graph again unseen.
    for node in graph.find_nodes(op="call_function", target=aten.detach.default):
        if node not in own_detaches:
            node.replace_all_uses_with(node.args[0])

    for node in own_detaches:
        node.target = aten.detach.default  # which newer versions of make_fx record as `alias`

    # The seed of a gradient would seem to depend on a sum over all rows.
    for node in graph.find_nodes(op="call_function", target=aten.ones_like.default):
        if node.meta["val"].ndim == 0:
            node.target, node.args, node.kwargs = aten.ones.default, ([],), {}
    graph.eliminate_dead_code()


def _branch_alike(mode: FakeTensorMode, fakes: list[Any], inputs: list[Tensor]) -> None:
    """Asks about the export's sizes what the first trace asked, so that the export notes it."""
    sizes = {
        theirs.node._expr: own
        for fake, tensor in zip(fakes, inputs, strict=True)
        for theirs, own in zip(fake.shape, tensor.shape, strict=True)
        if isinstance(theirs, torch.SymInt)
    }
    assert mode.shape_env is not None
    for guard in mode.shape_env.guards:
        if guard.expr.free_symbols <= sizes.keys():
            bool(sympy_interp(PythonReferenceAnalysis, sizes, guard.expr))


def with_gradients_spelled_out(
    model: nn.Module, call: Call, example: Inputs, varying: Mapping[str, Sequence[int]]
) -> Call | None:
    """Returns nothing if the loss takes no gradient, or cannot be traced this way either."""
    names = list(_state_of(model))
    mode = FakeTensorMode(shape_env=symbolic_shapes.ShapeEnv(), allow_non_fake_inputs=True)
    state = [_fake(mode, tensor, []) for tensor in _state_of(model).values()]
    fakes = [_fake(mode, tensor, varying[name]) for name, tensor in example.items()]
    watcher = _Watcher()

    def loss(state: list[Tensor], inputs: list[Tensor]) -> Any:
        named = dict(zip(example, inputs, strict=True))
        with watcher, torch.enable_grad():
            return torch.func.functional_call(
                _Caller(model, call), dict(zip(names, state, strict=True)), (named,)
            )

    try:
        with quiet():
            pieces: Any = get_decompositions(_IN_PIECES)
            traced = proxy_tensor.make_fx(loss, pieces, tracing_mode="symbolic")(state, fakes)
    except Exception:
        return None
    if not watcher.differentiates:
        return None
    _make_differentiable(traced.graph, watcher.own_detaches)
    traced.recompile()

    def spelled_out(model: nn.Module, inputs: Inputs) -> Any:
        if not torch.compiler.is_exporting():
            return call(model, inputs)
        tensors = [inputs[name] for name in example]
        _branch_alike(mode, fakes, tensors)
        return traced.forward(list(_state_of(model).values()), tensors)

    return spelled_out
