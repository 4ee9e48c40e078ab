"""Made-up documents, as the rows that src/base/batch.h describes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from plait.examples import NO_LABEL
from plait.importing.examples import ROWS, Examples, Inputs, Length, Spans
from plait.importing.sizes import BATCH, SEQ, SOURCE, Binding

LENGTH_MULTIPLE = 16  # to which the engine pads a micro-batch, unless --seq is less


@dataclass
class Facts:
    """As in src/models/model.h."""

    architecture: str
    base_prefix: str
    task: str
    vocab: int
    class_names: list[str]
    token_types: int
    max_length: int
    pad_token: int
    decoder_start_token: int
    first_position: int = 0
    packs: bool = False
    fixed_length: bool = False
    switched: str = ""  # the modes that the model's code has changed as it was tried
    image: Sequence[int] = ()  # its height, width and colors


@dataclass(frozen=True)
class Document:
    seed: int
    length: int
    source_length: int


def _draw(document: Document, facts: Facts) -> Inputs:
    generator = torch.Generator().manual_seed(document.seed)

    def below(limit: int, count: int) -> torch.Tensor:
        return torch.randint(max(limit, 1), (count,), generator=generator)

    def words(count: int) -> torch.Tensor:
        return (below(facts.vocab - 1, count) + facts.pad_token + 1) % facts.vocab

    ids = words(document.length)
    drawn = {
        "tokens": ids,
        "labels": words(document.length),
        "positions": torch.arange(document.length) + facts.first_position,
        "token_types": below(facts.token_types, document.length),
        "source_tokens": words(document.source_length),
    }
    if facts.task == "causal_lm":
        drawn["labels"] = torch.cat([ids[1:], torch.tensor([NO_LABEL])])
    elif facts.task == "seq2seq":
        drawn["labels"] = ids
        drawn["tokens"] = torch.cat([torch.tensor([facts.decoder_start_token]), ids[:-1]])
    elif facts.task == "classification":
        drawn["labels"] = torch.full_like(ids, NO_LABEL)
        drawn["labels"][:1] = below(len(facts.class_names), 1)
    return drawn


def stack_rows(
    rows: Sequence[Sequence[Document]], facts: Facts, length: int, source: int
) -> Inputs:
    """Beside the engine's inputs, "real" and "source_real" are false for padding."""

    def own_spans(size: int) -> torch.Tensor:
        return (torch.arange(size)[:, None] + torch.arange(2)).repeat(len(rows), 1, 1)

    inputs = {
        "tokens": torch.full((len(rows), length), facts.pad_token),
        "labels": torch.full((len(rows), length), NO_LABEL),
        "positions": torch.full((len(rows), length), facts.first_position),
        "token_types": torch.zeros(len(rows), length, dtype=torch.int64),
        "spans": own_spans(length),
        "real": torch.zeros(len(rows), length, dtype=torch.bool),
        "source_tokens": torch.full((len(rows), source), facts.pad_token),
        "source_spans": own_spans(source),
        "cross_spans": torch.arange(2).repeat(len(rows), length, 1),
        "source_real": torch.zeros(len(rows), source, dtype=torch.bool),
    }
    for row, documents in enumerate(rows):
        own = other = slice(0, 0)
        for document in documents:
            own = slice(own.stop, own.stop + document.length)
            other = slice(other.stop, other.stop + document.source_length)
            sources = torch.tensor([other.start, other.stop])
            parts = _draw(document, facts) | {
                "spans": torch.tensor([own.start, own.stop]),
                "source_spans": sources,
                "cross_spans": sources,
                "real": torch.tensor(True),
                "source_real": torch.tensor(True),
            }
            for name, part in parts.items():
                inputs[name][row, other if name.startswith("source") else own] = part
    return inputs


class Documents(Examples):
    """Rows of one document each. The first is full, and the others have padding."""

    layout_inputs = frozenset(["spans", "source_spans", "positions"])

    def __init__(self, facts: Facts, seq: int) -> None:
        self.facts = facts
        lengths = {"seq": Length(["tokens", "labels", "positions", "token_types", "spans"], seq)}
        if facts.task == "seq2seq":
            lengths["seq"] = Length([*lengths["seq"].inputs, "cross_spans"], seq)
            lengths["source"] = Length(["source_tokens", "source_spans"], seq)

        example = self.sample(
            {BATCH: ROWS, SEQ: min(seq, LENGTH_MULTIPLE), SOURCE: min(seq, LENGTH_MULTIPLE)}
        )
        super().__init__(
            {name: example[name] for x in lengths.values() for name in x.inputs}, lengths
        )
        padded = [] if facts.fixed_length else range(LENGTH_MULTIPLE, seq, LENGTH_MULTIPLE)
        self.limits = dict.fromkeys(self.limits, (*padded, seq))

    def documents(self, binding: Binding) -> list[Document]:
        length, source = binding[SEQ], binding.get(SOURCE, 1)

        # Where padding matters, it may do so only near a classifier's first token.
        last = min(3, length) if self.facts.fixed_length else length - 2 * length // 3
        lengths = [length, length - length // 3, last]
        return [
            Document(row, lengths[row % 3], max(1, source - source * (2 * row % 3) // 4))
            for row in range(binding[BATCH])
        ]

    def sample(self, binding: Binding) -> Inputs:
        rows = [[document] for document in self.documents(binding)]
        return stack_rows(rows, self.facts, binding[SEQ], binding.get(SOURCE, 1))

    def spans_for(self, reads: frozenset[str]) -> list[Spans]:
        if self.facts.task != "seq2seq":
            return [Spans("spans", "real")]
        if "tokens" in reads:
            return [Spans("spans", "real"), Spans("cross_spans", "real")]
        return [Spans("source_spans", "source_real")]
