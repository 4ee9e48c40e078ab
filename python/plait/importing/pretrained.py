"""Imports a transformers model for `plait train`, and finds out by trial how it takes its rows."""

import contextlib
import dataclasses
import inspect
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from plait.errors import InputError
from plait.importing.architectures import (
    facts_of,
    new_head,
    new_model,
    read_config,
    save_tensors,
    saved_tensors,
)
from plait.importing.documents import Document, Documents, Facts, stack_rows
from plait.importing.examples import Inputs
from plait.importing.graph import parameter_line, text_of
from plait.importing.image_classifiers import import_image_classifier
from plait.importing.importer import VERSION, Imported, import_checked, reference
from plait.importing.losses import NO_LABEL
from plait.importing.program import Kind, Source
from plait.importing.randomness import SteadyDraws
from plait.importing.sizes import BATCH, SEQ
from plait.importing.stand_ins import stand_ins
from plait.importing.tracing import explained

_DEFAULT_SEQ = 1024  # as in src/train/preflight.cpp
_TRIAL_LENGTH = 12
_OWN_LOOP = "train it with plait.parallelize"


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool((first - second).norm() <= 1e-4 * second.norm())


class Adapter:
    """Calls a transformers model with the engine's inputs."""

    def __init__(self, model: Any, facts: Facts) -> None:
        self.model = model
        self.facts = facts
        self.accepted = {"input_ids", *inspect.signature(model.forward).parameters}
        self.gives_positions = False

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        def first_document(spans: torch.Tensor) -> torch.Tensor:
            return (torch.arange(spans.shape[1]) < spans[:, 0, 1:]).long()

        side = "decoder_" if self.facts.task == "seq2seq" else ""
        offered: dict[str, Any] = {
            f"{side}input_ids": inputs["tokens"],
            f"{side}attention_mask": first_document(inputs["spans"]),
            "use_cache": False,
            "return_dict": True,
        }
        if side:
            offered["input_ids"] = inputs["source_tokens"]
            offered["attention_mask"] = first_document(inputs["source_spans"])
        if self.gives_positions:
            offered["position_ids"] = inputs["positions"]
        if self.facts.token_types:
            offered["token_type_ids"] = inputs["token_types"]
        return {name: value for name, value in offered.items() if name in self.accepted}

    def labels(self, inputs: Inputs) -> torch.Tensor:
        return inputs["labels"][:, 0] if self.facts.task == "classification" else inputs["labels"]

    def loss(self, model: nn.Module, inputs: Inputs) -> torch.Tensor:
        logits = model(**self.arguments(inputs)).logits
        return functional.cross_entropy(logits.flatten(0, -2), self.labels(inputs).flatten())

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        with explained(self.model, "it fails on made-up tokens"), torch.no_grad(), SteadyDraws():
            yield

    def outputs(self, inputs: Inputs, **others: Any) -> Any:
        with self.trial():
            return self.model(**self.arguments(inputs), **others)

    def logits(self, documents: list[Document], length: int) -> torch.Tensor:
        """Those of the documents' own tokens."""
        inputs = stack_rows([[document] for document in documents], self.facts, length, length)
        logits: torch.Tensor = self.outputs(inputs).logits
        if self.facts.task == "classification":
            return logits
        if logits.shape[:-1] != inputs["real"].shape:
            raise InputError(
                f"{self.facts.architecture} gives no logits for each token; {_OWN_LOOP}"
            )
        return logits[inputs["real"]]

    def find_positions(self, documents: list[Document], length: int) -> None:
        """Packing needs to pass positions, which must then be those that the model would choose."""
        if "position_ids" not in self.accepted or self.facts.task == "seq2seq":
            return
        expected = self.logits(documents, length)
        self.gives_positions = True
        for first in (0, self.facts.pad_token + 1):
            self.facts.first_position = first
            fits = first + length <= (self.facts.max_length or first + length)
            if fits and _agree(self.logits(documents, length), expected):
                self.facts.max_length = max(0, self.facts.max_length - first)
                return
        self.gives_positions, self.facts.first_position = False, 0

    def require_plain_loss(self, documents: list[Document], length: int) -> None:
        inputs = stack_rows([[document] for document in documents], self.facts, length, length)
        with self.trial():
            ours = self.loss(self.model, inputs)

        # Most causal models shift their labels, and an encoder-decoder makes its inputs of them.
        spellings = [self.labels(inputs).contiguous()]
        if self.facts.task == "causal_lm":
            spellings.insert(0, inputs["tokens"].masked_fill(~inputs["real"], NO_LABEL))
        if not any(_agree(self.outputs(inputs, labels=labels).loss, ours) for labels in spellings):
            raise InputError(
                f"{self.facts.architecture}'s own loss is not the cross-entropy of its logits, as "
                "with a router's loss; turn that off in config.json, or use plait.parallelize"
            )
        if self.facts.task == "seq2seq":
            self.require_usual_start(inputs)

    def require_usual_start(self, inputs: Inputs) -> None:
        if not (shift := getattr(self.model, "prepare_decoder_input_ids_from_labels", None)):
            return
        with self.trial():
            shifted = shift(labels=inputs["labels"].contiguous())
        if not shifted[inputs["real"]].equal(inputs["tokens"][inputs["real"]]):
            raise InputError(
                f"{self.facts.architecture}'s decoder does not start from decoder_start_token_id; "
                f"{_OWN_LOOP}"
            )

    def require_causal(self, document: Document, length: int) -> None:
        inputs = stack_rows([[document]], self.facts, length, length)
        before = self.outputs(inputs).logits[:, : document.length - 1]
        inputs["tokens"][:, document.length - 1] = inputs["tokens"][:, 0]
        if not _agree(self.outputs(inputs).logits[:, : document.length - 1], before):
            raise InputError(
                f"{self.facts.architecture} sees later tokens, so it cannot learn to predict them; "
                'set "is_decoder" or "causal" in config.json, or choose another head'
            )

    def probe(self, length: int) -> None:
        documents = [Document(0, length - 2, length // 2), Document(1, length // 2, length - 2)]
        self.logits(documents, length)  # refuses those of another shape
        self.find_positions(documents, length)
        self.require_plain_loss(documents, length)
        if self.facts.task == "causal_lm":
            self.require_causal(documents[0], length)

        # If padding matters, only the same padding in every layout gives the same result.
        self.facts.fixed_length = not _agree(
            self.logits(documents, length - 2), self.logits(documents, length)
        )


def _stay_apart(
    imported: Imported, adapter: Adapter, examples: Documents, sources: dict[str, Source]
) -> bool:
    """Whether the graph gives two rows of two documents the loss and gradients of four rows."""
    length = (examples.usual if imported.nodes.limits else examples.longest())[SEQ]
    if length < 8:
        return False
    sizes = [length // 2, length // 4, length // 4 + 1, length // 2]
    documents = [Document(i, size, sizes[-1 - i]) for i, size in enumerate(sizes)]
    alone = stack_rows([[document] for document in documents], adapter.facts, length, length)
    packed = stack_rows([documents[:2], documents[2:]], adapter.facts, length, length)
    expected = reference(adapter.model, adapter.loss, alone, sources)
    return imported.difference_from(expected, packed, sources) is None


def _import_reader(model: Any, facts: Facts, seq: int | None) -> tuple[Imported, int]:
    adapter = Adapter(model, facts)
    with stand_ins(model) as sources:
        adapter.probe(min(_TRIAL_LENGTH, facts.max_length or _TRIAL_LENGTH))
        seq = min(seq or _DEFAULT_SEQ, facts.max_length or seq or _DEFAULT_SEQ)
        examples = Documents(facts, seq)
        imported = import_checked(model, adapter.loss, examples, sources)
        longest = examples.sample(examples.longest() | {BATCH: 1})
        imported.tally(longest)  # refuses too few positions

        facts.packs = (
            facts.task != "classification"
            and not (facts.fixed_length or imported.mixes_rows)
            and _stay_apart(imported, adapter, examples, sources)
        )
        facts.fixed_length = not imported.nodes.limits and seq > 16
    return imported, seq


def import_pretrained(
    model: Any, seq: int | None, image: Sequence[int] = ()
) -> tuple[Imported, Facts, int]:
    """The last result is the length of the longest row."""
    facts = facts_of(model, image)
    if facts.task == "classification" and len(facts.class_names) < 2:
        raise InputError("Plait lacks regression; give the model two or more labels")
    if image:
        imported, seq = import_image_classifier(model, facts), 1
    else:
        imported, seq = _import_reader(model, facts, seq)

    if imported.mixes_rows:
        raise InputError(
            f"the rows of a batch depend on each other in {facts.architecture}, as when "
            f"experts sort all tokens; {_OWN_LOOP}"
        )
    if foreign := [name for name in imported.fallback_ops if "::" in name]:
        raise InputError(
            f"{facts.architecture} needs {foreign[0]}, which only Python has; {_OWN_LOOP}"
        )
    return imported, facts, seq


def _steady_graph(model: Any, imported: Imported, seq: int, image: Sequence[int]) -> str:
    """Without random numbers other than dropout's, such as stochastic depth's, if it has any."""
    if not any(node.op == "uniform" for node in imported.nodes.nodes):
        return ""
    for module in model.modules():
        module.training = hasattr(module, "running_mean")  # the engine decides for batch norm
    steady = import_pretrained(model, seq, image)[0].nodes

    if [x.name for x in steady.state()] != [x.name for x in imported.nodes.state()]:
        raise InputError(f"{type(model).__name__} has other weights in evaluation; {_OWN_LOOP}")
    return text_of(steady, new_head(model))


def write_import(folder: Path, out: Path, seq: int | None, image: Sequence[int]) -> None:
    """Writes import.json, for src/models/imported.cpp, and the tensors that no file holds."""
    model = new_model(read_config(folder), with_weights=False)
    imported, facts, seq = import_pretrained(model, seq, image)

    read = {source.name for source in imported.nodes.state()}
    unread = [
        parameter_line(name, tensor.shape, [], "may_be_new")
        for name, tensor in saved_tensors(model).items()
        if name not in read
    ]
    stored = saved_tensors(model).keys()
    constants = {
        source.name: source.tensor
        for source in imported.nodes.state()
        if source.kind is not Kind.PARAMETER
        and source.name not in stored
        and source.tensor is not None
    }

    result = {
        "version": VERSION,
        "seq": seq,
        "facts": dataclasses.asdict(facts),
        "fallback_ops": imported.fallback_ops,
        "unread": "\n".join(unread),
        "graph": text_of(imported.nodes, new_head(model)),
        "steady_graph": _steady_graph(model, imported, seq, image),
    }
    out.mkdir()
    (out / "import.json").write_text(json.dumps(result))
    if constants:
        save_tensors(constants, out / "constants.safetensors")
