"""From torch.export's graph to the importer's values and ops."""

import operator
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from plait.errors import InputError
from plait.importing.canonical import canonical
from plait.importing.examples import as_traced
from plait.importing.mutation import plain_form
from plait.importing.program import (
    Emitter,
    Kind,
    Op,
    Origin,
    Source,
    Value,
    aten,
    leaves_of,
    map_leaves,
    named_arguments,
    ops_for,
    source_value,
)
from plait.importing.ranges import without_needless_limits
from plait.importing.sizes import (
    BATCH,
    Size,
    plain,
    symbols_in,
    without_needless_division,
)
from plait.importing.tracing import PREFIX, Trace, origin_of

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_PLAIN_SETTINGS = {"layout": None, "memory_format": None, "pin_memory": None, "generator": None}


class Reader:
    def __init__(self, trace: Trace, program: Any, sources: dict[str, Source]) -> None:
        self.trace = trace
        self.program = program
        self.sources = sources
        self.values: dict[Source, Value] = {}
        self.inputs: dict[str, Value] = {}
        self.sizes: dict[Size, Size] = {}
        self.count = 0

    def loss(self) -> Value:
        signature = self.program.graph_signature
        names = iter(self.trace.input_names)
        arguments = []
        for spec, node in zip(signature.input_specs, self.program.graph.nodes, strict=False):
            if spec.kind is InputKind.USER_INPUT:
                name = next(names)
                self.inputs[name] = self.value_of(Source(Kind.INPUT, name), node.meta["val"])
                arguments.append(self.inputs[name])
            else:
                arguments.append(self.state(spec.target, node.meta["val"]))

        results = self.run(self.program.graph_module, arguments)
        kinds = [spec.kind for spec in signature.output_specs]
        loss = results[kinds.index(OutputKind.USER_OUTPUT)]
        for op in ops_for(loss) if isinstance(loss, Value) else []:
            if op.target == "refused":
                raise op.origin.refusal(op.args["cause"])
        if not isinstance(loss, Value) or not loss.is_scalar:
            raise InputError("the loss is not a tensor with one element; return its mean or sum")
        if not loss.trained:
            raise InputError("the loss depends on no parameter that requires a gradient")
        return loss

    def value_of(self, source: Source, fake: torch.Tensor) -> Value:
        if source not in self.values:
            self.values[source] = source_value(
                source, tuple(map(self.size, fake.shape)), fake.dtype
            )
        return self.values[source]

    def state(self, target: str, fake: torch.Tensor) -> Value:
        source = self.sources.get(target.removeprefix(PREFIX))
        if source and not (fake.is_complex() and source.is_known):
            return self.value_of(source, fake)
        tensor = {**self.program.state_dict, **self.program.constants}[target]
        if isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad:
            raise InputError(f"the loss uses the parameter {target}, which is not the model's own")
        if tensor.is_meta:
            raise InputError(f"{target} is on the meta device and has no values; make it a buffer")
        if tensor.is_complex():  # such as a table of rotations; all state is real
            pairs = torch.view_as_real(tensor.resolve_conj())
            real, shape = self.constant(pairs, as_traced(pairs)), tuple(tensor.shape)
            return Emitter(Origin()).own(
                aten.view_as_complex.default, {"self": real}, shape, torch.complex64
            )
        if tensor.numel() == 1:
            return Emitter(Origin()).full(tuple(tensor.shape), tensor.item(), tensor.dtype)
        return self.constant(tensor, fake)

    def constant(self, tensor: torch.Tensor, like: torch.Tensor) -> Value:
        name = f"constant.{len(self.values)}"
        return self.value_of(Source(Kind.CONSTANT, name, as_traced(tensor), is_known=True), like)

    def size(self, size: Any) -> Size:
        if not isinstance(size, _SYMBOLIC):
            return size
        theirs = size.node.expr
        if theirs not in self.sizes:
            ours = without_needless_division(theirs.xreplace(self.trace.symbols))
            is_known = self.is_known([ours])
            self.sizes[theirs] = (
                without_needless_limits(ours, self.trace.limits) if is_known else plain(ours)
            )
        return self.sizes[theirs]

    def is_known(self, sizes: Any) -> bool:
        return symbols_in(sizes) <= {BATCH, *self.trace.limits}

    def run(self, module: Any, arguments: list[Any]) -> list[Any]:
        known = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))

        def look_up(item: Any) -> Any:
            return known[item] if isinstance(item, torch.fx.Node) else item

        for node in module.graph.nodes:
            if node.op == "get_attr":
                known[node] = getattr(module, node.target)
            elif node.op == "call_function":
                known[node] = self.call(node, *map_leaves([node.args, node.kwargs], look_up))
        return list(leaves_of(map_leaves(module.graph.output_node().args, look_up)))

    def call(self, node: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self.count += 1
        emit = Emitter(origin_of(node, self.count))
        fake = node.meta.get("val")

        if isinstance(node.target, torch._ops.HigherOrderOperator):
            return self.region(node.target.__name__, args, emit)
        for item in leaves_of([args, kwargs]):
            if isinstance(item, Value) and item.made_by("refused"):
                return item
        if node.target is operator.getitem:
            return args[0][args[1]]
        if fake is None:
            return None  # an assertion
        if isinstance(fake, (*_SYMBOLIC, int, float)):
            if self.is_known([self.size(fake)]):
                return self.size(fake)
            return _refused(
                emit, "it takes a number out of a tensor; compute with the tensor instead"
            )

        target = plain_form(node.target) if hasattr(node.target, "_schema") else None
        if target is None:
            return _refused(emit, f"it calls {node.target.__name__}, which is no ATen operator")
        op = Op(target, _without_placement(named_arguments(target, args, kwargs)), emit.origin)
        for result in leaves_of(fake):
            is_tensor = isinstance(result, torch.Tensor)
            op.outputs.append(
                Value(tuple(map(self.size, result.shape)), result.dtype, op) if is_tensor else None
            )
        if not all(self.is_known(result.shape) for result in op.results):
            return _refused(
                emit,
                f"the size of what {op.name} returns depends on data; keep the whole tensor, "
                "and weigh its elements with a mask",
            )

        try:
            results = canonical(op, emit)
        except NotImplementedError as error:
            return _refused(emit, str(error))
        flat = iter(results if isinstance(results, list) else [results])
        return map_leaves(fake, lambda _: next(flat))

    def region(self, name: str, args: list[Any], emit: Emitter) -> Any:
        if name == "wrap_with_autocast":
            return self.run(args[4], args[5:])
        if name == "wrap_with_set_grad_enabled":  # whose results mutation.py has detached
            return self.run(args[1], args[2:])
        return _refused(emit, f"Plait has no {name}; compute both ways and choose with torch.where")


def _refused(emit: Emitter, cause: str) -> Value:
    """Stands for all that follows from it, and is an error only if the loss does."""
    return emit.own("refused", {"cause": cause}, (), torch.float32)


def _without_placement(args: dict[str, Any]) -> dict[str, Any]:
    plain_args = {name: _PLAIN_SETTINGS.get(name, item) for name, item in args.items()}
    if "device" in args:
        plain_args["device"] = torch.device("cpu")
    return plain_args
