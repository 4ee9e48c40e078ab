"""Calls a transformers model with the engine's inputs, and finds out by trial how it takes them."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from plait.errors import InputError
from plait.examples import NO_LABEL
from plait.importing.documents import Document, Facts, stack_rows
from plait.importing.examples import Inputs
from plait.importing.randomness import SteadyDraws
from plait.importing.tracing import explained

OWN_LOOP = "train it with plait.parallelize"


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool((first - second).norm() <= 1e-4 * second.norm())


class Adapter:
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
                f"{self.facts.architecture} gives no logits for each token; {OWN_LOOP}"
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
                f"{OWN_LOOP}"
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

    def require_plain_pooling(self) -> None:
        """BART's and T5's classifiers pick their EOS with a mask, which leaves the size open."""
        names = inspect.unwrap(type(self.model).forward).__code__.co_varnames
        if self.facts.task == "classification" and "eos_mask" in names:
            raise InputError(
                f"{self.facts.architecture} selects each row's EOS with a boolean mask, which "
                "cannot be imported; fine-tune an encoder, or train the model to write the label"
            )

    def probe(self, length: int) -> None:
        self.require_plain_pooling()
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
