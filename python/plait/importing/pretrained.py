"""Imports a transformers model for `plait train`."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plait.errors import InputError
from plait.importing.adapter import OWN_LOOP, Adapter
from plait.importing.architectures import facts_of, new_model, read_config
from plait.importing.documents import LENGTH_MULTIPLE, Document, Documents, Facts, stack_rows
from plait.importing.graph import parameter_line
from plait.importing.image_classifiers import import_image_classifier
from plait.importing.importer import VERSION, Imported, import_checked, reference
from plait.importing.program import Kind, Source
from plait.importing.sizes import BATCH, SEQ
from plait.importing.stand_ins import stand_ins
from plait.importing.weights import new_head, save_tensors, saved_tensors

_DEFAULT_SEQ = 1024  # as in src/train/preflight.cpp
_TRIAL_LENGTH = 12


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


def _modes_of(model: Any) -> set[str]:
    """A model may change one for good, as BigBird does its attention once it reads a short row."""
    return {
        f'{name} = "{value}"'
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, str)
    }


def _import_reader(model: Any, facts: Facts, seq: int | None) -> tuple[Imported, int]:
    adapter = Adapter(model, facts)
    with stand_ins(model) as sources:
        modes = _modes_of(model)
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
        facts.fixed_length = not imported.nodes.limits and seq > LENGTH_MULTIPLE
        facts.switched = ", ".join(sorted(_modes_of(model) - modes))
    return imported, seq


def import_pretrained(
    model: Any, seq: int | None, image: Sequence[int] = ()
) -> tuple[Imported, Facts, int]:
    """The last result is the length of the longest row."""
    facts = facts_of(model, image)
    if facts.task == "classification" and len(facts.class_names) < 2:
        raise InputError(
            "one output means regression, which Plait lacks; list two or more classes with --labels"
        )
    if image:
        imported, seq = import_image_classifier(model, facts), 1
    else:
        imported, seq = _import_reader(model, facts, seq)

    if imported.mixes_rows:
        raise InputError(
            f"the rows of a batch depend on each other in {facts.architecture}, as when "
            f"experts sort all tokens; {OWN_LOOP}"
        )
    if foreign := [name for name in imported.fallback_ops if "::" in name]:
        raise InputError(
            f"{facts.architecture} needs {foreign[0]}, which only Python has; {OWN_LOOP}"
        )
    return imported, facts, seq


def _steady_graph(model: Any, imported: Imported, seq: int, image: Sequence[int]) -> str:
    """Without random numbers other than dropout's, such as stochastic depth's, if it has any."""
    if not any(node.op == "uniform" for node in imported.nodes.nodes):
        return ""
    for module in model.modules():
        module.training = hasattr(module, "running_mean")  # the engine decides for batch norm
    steady = import_pretrained(model, seq, image)[0]
    steady.store_weights_as(imported)

    if [x.name for x in steady.nodes.state()] != [x.name for x in imported.nodes.state()]:
        raise InputError(f"{type(model).__name__} has other weights in evaluation; {OWN_LOOP}")
    return steady.text(new_head(model))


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
        "graph": imported.text(new_head(model)),
        "steady_graph": _steady_graph(model, imported, seq, image),
    }
    out.mkdir()
    (out / "import.json").write_text(json.dumps(result))
    if constants:
        save_tensors(constants, out / "constants.safetensors")
