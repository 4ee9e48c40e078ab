"""Runs torch.export with symbolic rows and lengths, and explains its failures."""

import contextlib
import io
import logging
import re
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from plait.errors import InputError
from plait.importing.examples import Examples, Inputs
from plait.importing.program import Origin
from plait.importing.ranges import bindings
from plait.importing.sizes import BATCH, Binding, Limits, Size, bind, symbols_in
from plait.importing.traceable import traceable, without_caches

Call = Callable[[nn.Module, Inputs], torch.Tensor]

PREFIX = "model."  # of the module's names within a trace

_FOREIGN = (str(Path(torch.__file__).parent), str(Path(__file__).parent), "<")
_ROWS_TESTED = 64  # against the trace's assumptions, unless a step has more
_TINY = 3  # PyTorch assumes that no size is 1, not even seq - 2, and that rarely matters

_FIXED_ROWS = (
    "it works only for some numbers of rows; take theirs from x.shape, without int() or a loop "
    "over them, give the halves of pairs as two inputs, and use gather for take_along_dim"
)


@dataclass
class Trace:
    program: Any  # an ExportedProgram
    input_names: list[str]
    symbols: dict[Size, Size]  # Plait's for PyTorch's
    limits: Limits  # empty if the lengths are fixed
    odd_sizes: list[Binding] = field(default_factory=list)  # for which PyTorch would trace anew
    is_doubtful: bool = False  # if its check fails, one at a fixed length may pass


class _Loss(nn.Module):
    def __init__(self, model: nn.Module, call: Call, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.call = lambda tensors: call(model, dict(zip(names, tensors, strict=True)))

    def forward(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        with traceable():
            loss: torch.Tensor = self.call(tensors)  # type: ignore[no-untyped-call]
        return loss


def origin_of(node: Any, index: int) -> Origin:
    modules = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    lines = [f"{file}:{line}" for file, line in frames if not file.startswith(_FOREIGN)]
    module = f"{modules[-1]}.".removeprefix(PREFIX).rstrip(".") if modules else ""
    return Origin(index, module, lines[-1] if lines else "")


def _origin_of_error(error: BaseException, model: nn.Module) -> Origin:
    paths = {id(module): path for path, module in model.named_modules()}
    module = line = ""
    for frame, number in traceback.walk_tb(error.__traceback__):
        module = paths.get(id(frame.f_locals.get("self")), module)
        if not frame.f_code.co_filename.startswith(_FOREIGN):
            line = f"{frame.f_code.co_filename}:{number}"
    return Origin(module=module, line=line)


@contextlib.contextmanager
def explained(model: nn.Module, failure: str) -> Iterator[None]:
    """Turns an error within the model into one that names the module and the line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        functions = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
        if "DataDependent" in type(error).__name__ and "_detect_is_causal_mask" in functions:
            cause = (
                "it looks whether its mask is causal; say so with is_causal, or with "
                "src_is_causal and tgt_is_causal"
            )
        elif "DataDependent" in type(error).__name__:
            cause = (
                "its control flow or its sizes depend on data or on chance; compute both "
                "branches and choose with torch.where, or turn off the option that leads here"
            )
        elif re.search("(different|same|expected) device", str(error)):
            cause = (
                "it reads a tensor on another device than the CPU, where it is traced; keep that "
                "tensor on the CPU, or make it one of the model's buffers"
            )
        else:
            cause = f"{failure}: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise _origin_of_error(error, model).refusal(cause) from error


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """On a failure torch.export logs, and prints, the whole graph so far."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _line_of(guard: Any) -> str:
    frame = guard.sloc.framework_loc
    is_frame = isinstance(frame, traceback.FrameSummary)
    return f"{frame.filename}:{frame.lineno}" if is_frame else str(guard.sloc)


def _export(
    model: nn.Module, call: Call, examples: Examples, sizes: Binding, limits: Limits
) -> Trace | None:
    """Returns nothing if the model does not take all lengths within `limits`."""
    names = list(examples.symbols)
    inputs = examples.sample(sizes)
    wanted = [
        [symbol for symbol in examples.symbols[name] if symbol == BATCH or symbol in limits]
        for name in names
    ]
    free = [dict.fromkeys(range(len(symbols)), torch.export.Dim.AUTO) for symbols in wanted]
    with explained(model, "torch.export fails"), quiet():
        program = torch.export.export(
            _Loss(model, call, names),
            ([inputs[name] for name in names],),
            dynamic_shapes=(free,),
            strict=False,
        )

    fakes = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")][-len(names) :]
    environment = fakes[0].fake_mode.shape_env
    symbols: dict[Size, Size] = {}
    for fake, own in zip(fakes, wanted, strict=True):
        for size, symbol in zip(fake.shape, own, strict=False):
            theirs = size.node.expr if isinstance(size, torch.SymInt) else None
            if getattr(theirs, "is_Symbol", False) and symbols.setdefault(theirs, symbol) == symbol:
                continue
            if limits:
                return None
            fixing = (guard for guard in environment.guards if sizes[BATCH] in guard.expr.args)
            raise Origin(line=next(map(_line_of, fixing), "")).refusal(_FIXED_ROWS)
    trace = Trace(program, names, symbols, limits)
    rows = range(2, max(_ROWS_TESTED, examples.most_rows) + 1)
    for guard in environment.guards:
        condition = environment.replace(guard.expr).xreplace(symbols)
        if not symbols_in([condition]) <= {BATCH, *limits}:
            continue
        cases = bindings(condition, {BATCH: rows, **limits})
        broken = [case for case in cases if not bind(condition, case)]

        # The whole of a table, such as a mask, lies in memory otherwise than a part of it does.
        if broken and all(any(case.get(x) == limits[x][-1] for x in limits) for case in broken):
            trace.is_doubtful = True
            trace.odd_sizes = [broken[0], *(odd for odd in trace.odd_sizes if odd != broken[0])]
            continue
        for case in broken:
            is_tiny = any(case.get(symbol, _TINY + 1) <= _TINY for symbol in limits)
            if not bind(condition, {**case, BATCH: sizes[BATCH]}):
                if not is_tiny:
                    return None
                trace.is_doubtful = True
        trace.odd_sizes += [case for case in broken[:1] if case not in trace.odd_sizes]
    return trace


def require_any_rows(model: nn.Module, call: Call, examples: Examples) -> None:
    def runs(inputs: Inputs) -> bool:
        with contextlib.suppress(Exception), quiet():
            return call(model, {name: x.clone() for name, x in inputs.items()}) is not None
        return False

    if not runs(examples.sample(examples.usual)) and runs(examples.example):
        raise Origin().refusal(_FIXED_ROWS)


def trace_longest(model: nn.Module, call: Call, examples: Examples) -> Trace:
    trace = _export(model, call, examples, examples.longest(), {})
    assert trace is not None
    return trace


def trace_model(model: nn.Module, call: Call, examples: Examples) -> Trace:
    """With symbolic lengths if the model allows it, and otherwise at the longest ones."""
    limits = {symbol: values for symbol, values in examples.limits.items() if len(values) > 1}
    if not limits:
        return trace_longest(model, call, examples)

    with contextlib.suppress(InputError):
        if trace := _export(model, call, examples, examples.usual, limits):
            return trace

    # A cache of keys with a sliding window fixes the length. The check runs the model with it.
    with contextlib.suppress(InputError), without_caches(model) as had_any:
        if had_any and (trace := _export(model, call, examples, examples.usual, limits)):
            trace.is_doubtful = True
            return trace
    return trace_longest(model, call, examples)
