"""The inputs on which a model is traced and its import is checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from plait.errors import InputError
from plait.importing.sizes import BATCH, LENGTHS, Binding, Size

Inputs = dict[str, torch.Tensor]

ROWS = 3


@dataclass(frozen=True)
class Length:
    """A size that may differ between micro-batches: the second dimension of these inputs."""

    inputs: Sequence[str]
    most: int


@dataclass(frozen=True)
class Spans:
    """An input with the keys that each query may see, as src/base/batch.h describes."""

    name: str
    real: str  # what `sample` calls the mask of the queries that are not padding


class Examples:
    """Makes inputs of any size from one example, by repeating and cutting it."""

    # A mask that depends on no other inputs than these is the same function of the spans always.
    layout_inputs: frozenset[str] = frozenset()

    def __init__(
        self, example: Mapping[str, torch.Tensor], lengths: Mapping[str, Length], most_rows: int = 0
    ) -> None:
        self.example = {name: as_traced(tensor) for name, tensor in example.items()}
        rows = next((len(tensor) for tensor in example.values() if tensor.ndim > 0), 0)
        if rows == 0:
            raise InputError(
                "the example has no rows; give a batch of tensors as the model gets them"
            )

        self.most_rows = max(rows, most_rows)

        # The symbols of each input's first dimensions.
        self.symbols: dict[str, list[Size]] = {
            name: [BATCH] if tensor.shape[:1] == (rows,) else [] for name, tensor in example.items()
        }
        self.limits: dict[Size, Sequence[int]] = {}
        self.usual: dict[Size, int] = {BATCH: ROWS}

        known = {symbol.name: symbol for symbol in LENGTHS}
        for name, length in lengths.items():
            if name not in known:
                raise InputError(f"a length is called '{name}'; call it 'seq' or 'source'")
            for input_name in length.inputs:
                if self.symbols.get(input_name) != [BATCH] or example[input_name].ndim < 2:
                    raise InputError(
                        f"'{input_name}' is no input with rows and a length of its own"
                    )
                self.symbols[input_name].append(known[name])
                self.usual[known[name]] = max(2, min(example[input_name].shape[1], length.most))
            self.limits[known[name]] = range(min(2, length.most), length.most + 1)

    def sample(self, binding: Binding) -> Inputs:
        inputs = {}
        for name, tensor in self.example.items():
            if self.symbols[name] and len(tensor) == 1:
                # Rows that are all alike would hide that the model mixes them.
                tensor = torch.cat([tensor, tensor.roll(1, -1)])
            for dim, symbol in enumerate(self.symbols[name]):
                tensor = tensor.index_select(dim, torch.arange(binding[symbol]) % tensor.shape[dim])
            inputs[name] = self._within(name, tensor, binding).clone()
        return inputs

    def _within(self, name: str, tensor: torch.Tensor, binding: Binding) -> torch.Tensor:
        """Integers may be places in a row, as an answer's, or an order of the rows, as mixup's."""
        if len(self.symbols[name]) > 1 or tensor.dtype not in (torch.int32, torch.int64):
            return tensor
        for symbol, size in self.binding_of(self.example).items():
            if symbol != BATCH and binding[symbol] < size:
                is_cut = (tensor >= binding[symbol]) & (tensor <= size)
                tensor = tensor.masked_fill(is_cut, binding[symbol] - 1)
            elif symbol == BATCH and _is_order(self.example[name], size):
                tensor = tensor % binding[BATCH]
        return tensor

    def spans_for(self, reads: frozenset[str]) -> list[Spans]:
        """Those that might describe the attention of queries which depend on these inputs."""
        return []

    def longest(self) -> dict[Size, int]:
        return {BATCH: ROWS} | {symbol: values[-1] for symbol, values in self.limits.items()}

    def binding_of(self, inputs: Mapping[str, torch.Tensor]) -> dict[Size, int]:
        return {
            symbol: inputs[name].shape[dim]
            for name, symbols in self.symbols.items()
            for dim, symbol in enumerate(symbols)
        }

    def rows_of(self, inputs: Inputs, rows: slice) -> Inputs:
        return {
            name: inputs[name][rows] if self.symbols[name] else inputs[name]
            for name in self.symbols
        }


def _is_order(tensor: torch.Tensor, rows: int) -> bool:
    return tensor.ndim == 1 and sorted(tensor.tolist()) == list(range(rows))


def as_traced(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().cpu()
    return tensor.float() if tensor.is_floating_point() else tensor
