"""Architectures that have no file in src/models/, against transformers."""

import os
import re

import pytest
import torch
import transformers

from harness import NO_LABEL
from plait.errors import InputError
from plait.importing import Length, import_model
from plait.importing.documents import Document, Documents, stack_rows
from plait.importing.pretrained import import_pretrained
from reference import perturb

SIZES = {
    "vocab_size": 101,
    "hidden_size": 24,
    "num_attention_heads": 3,
    "num_hidden_layers": 2,
    "max_position_embeddings": 70,
    "pad_token_id": 1,
}
MLP = SIZES | {"intermediate_size": 43}
GROUPED = MLP | {"num_attention_heads": 6, "num_key_value_heads": 3, "head_dim": 4}
TWO_SIDES = {
    "vocab_size": 101,
    "d_model": 24,
    "pad_token_id": 1,
    "decoder_start_token_id": 2,
    "dropout": 0.0,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 3 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 43 for side in ("encoder", "decoder")},
}

# With whether the documents of a row stay apart.
USUAL = {
    "gpt_neox": (MLP, True),
    "opt": (SIZES | {"ffn_dim": 43}, True),
    "phi": (MLP, True),
    "gemma": (GROUPED, True),
    "bloom": (SIZES, False),
    "bart": (TWO_SIDES | {"max_position_embeddings": 70}, False),
    "distilbert": (SIZES | {"hidden_dim": 43}, True),
}
FURTHER = {
    "gpt2": (SIZES, True),
    "gpt_neo": (SIZES | {"attention_types": [[["global", "local"], 1]], "window_size": 20}, True),
    "gptj": (SIZES | {"rotary_dim": 4}, True),
    "gpt_bigcode": (SIZES, True),
    "falcon": (
        SIZES | {"num_attention_heads": 6, "num_kv_heads": 2, "new_decoder_architecture": True},
        True,
    ),
    "gemma2": (GROUPED | {"sliding_window": 5}, False),
    "phi3": (GROUPED | {"original_max_position_embeddings": 70}, True),
    "olmo2": (GROUPED | {"num_attention_heads": 16, "num_key_value_heads": 8}, True),
    "qwen3": (GROUPED, True),
    "mpt": (SIZES | {"max_seq_len": 70}, False),
    "xlm-roberta": (MLP, True),
    "albert": (MLP | {"embedding_size": 10}, True),
    "mt5": (
        {"vocab_size": 101, "d_model": 24, "d_kv": 4, "d_ff": 43, "num_layers": 2, "num_heads": 3},
        False,
    ),
}
ARCHITECTURES = USUAL | FURTHER

on_request = pytest.mark.skipif(
    not os.environ.get("PLAIT_TEST_ALL_IMPORTS"), reason="set PLAIT_TEST_ALL_IMPORTS=1"
)

ZERO_3 = {"dp": 3, "zero": 3, "micro_batches": 2}  # of 5 rows, so one micro-batch is empty
TP_PP = {"tp": 2, "pp": 2, "micro_batches": 2}


def trained_model(auto, kind, settings, **options):
    torch.manual_seed(0)
    return perturb(auto.from_config(transformers.AutoConfig.for_model(kind, **settings), **options))


def language_model(kind):
    auto = transformers.AutoModelForCausalLM
    if kind in ("bart", "mt5"):
        auto = transformers.AutoModelForSeq2SeqLM
    elif "bert" in kind:
        auto = transformers.AutoModelForMaskedLM
    return trained_model(auto, kind, ARCHITECTURES[kind][0], attn_implementation="eager")


def own_loss(model, facts, documents):
    """Each document runs alone, without padding, masks or positions, through transformers' loss."""
    total = labels = 0
    for document in documents:
        row = stack_rows([[document]], facts, document.length, document.source_length)
        given = {"input_ids": row["tokens"], "labels": row["labels"]}
        if facts.task == "causal_lm":
            given["labels"] = row["tokens"]
        elif facts.task == "seq2seq":
            given["input_ids"] = row["source_tokens"]
        elif facts.token_types:
            given["token_type_ids"] = row["token_types"]
        count = (row["labels"] != NO_LABEL).sum()
        total, labels = total + model(**given).loss * count, labels + count
    return total / labels


def assert_blocks_are_split(model, shares):
    matrices = [n for n, x in model.named_parameters() if re.search(r"\.\d+\.", n) and x.ndim == 2]
    assert len(matrices) >= 6
    assert [name for name in matrices if shares[name] > 2 / 3] == []


@pytest.mark.parametrize(
    "kind", [*USUAL, *(pytest.param(kind, marks=on_request) for kind in FURTHER)]
)
def test_a_language_model_matches_transformers(engine, kind):
    model = language_model(kind)
    imported, facts, _ = import_pretrained(model.train(), seq=50)
    assert (facts.packs, facts.fixed_length) == (ARCHITECTURES[kind][1], False)

    documents = [Document(10 + i, 5 + 7 * i % 19, 3 + 5 * i % 13) for i in range(7)]
    rows = [[document] for document in documents[:5]]
    if facts.packs:
        rows[0].append(documents[5])
        rows[3].append(documents[6])
    inputs = stack_rows(rows, facts, 48, 32)
    inputs = {name: inputs[name] for name in Documents(facts, 50).symbols}
    expected = engine.pytorch(
        model, own_loss(model.eval(), facts, [x for row in rows for x in row])
    )

    shares = engine.assert_matches(model, imported, inputs, expected, dropout=0, **ZERO_3)
    assert max(shares[name] for name, _ in model.named_parameters() if name in shares) <= 0.5
    shares = engine.assert_matches(model, imported, inputs, expected, dropout=0, **TP_PP)
    assert_blocks_are_split(model, shares)

    # With dropout, all at once, and with the padding of another micro-batch.
    dropped = engine.step(model, imported, inputs, dropout=0.3)[:2]
    assert dropped[0] != pytest.approx(expected[0], rel=1e-4)
    longer = stack_rows(rows, facts, 50, 48)
    everything = TP_PP | {"dp": 2, "zero": 2, "recompute": 2, "tiles": 2, "zero_bubble": True}
    engine.assert_matches(
        model, imported, {name: longer[name] for name in inputs}, dropped, dropout=0.3, **everything
    )

    loss = engine.step(model, imported, inputs, dropout=0, dtype="bf16", tp=2)[0]
    assert loss == pytest.approx(expected[0], rel=0.02)


def test_whisper_matches_transformers(engine):
    settings = {
        "num_mel_bins": 5,
        "max_source_positions": 11,
        "max_target_positions": 20,
        "bos_token_id": 2,
        "eos_token_id": 3,
    }
    model = trained_model(transformers.AutoModelForSpeechSeq2Seq, "whisper", TWO_SIDES | settings)
    inputs = {"input_features": torch.randn(5, 5, 22), "labels": torch.randint(2, 101, (5, 9))}
    inputs["labels"][1, 4:] = NO_LABEL

    def loss(model, inputs):
        return model(**inputs, use_cache=False).loss

    imported = import_model(model, loss, inputs, lengths={"seq": Length(["labels"], 20)})
    assert not imported.mixes_rows and not imported.fixed_length
    assert imported.graph.count("= attention(") == 3 and "= head_loss(" in imported.graph

    expected = engine.pytorch(model, loss(model, inputs))
    engine.assert_matches(model, imported, inputs, expected, **ZERO_3)
    assert_blocks_are_split(
        model, engine.assert_matches(model, imported, inputs, expected, **TP_PP)
    )


def test_a_classifier_that_pools_at_eos_is_refused_for_that():
    config = transformers.BartConfig(**TWO_SIDES, architectures=["BartForSequenceClassification"])
    model = transformers.BartForSequenceClassification(config)
    with pytest.raises(InputError, match="selects each row's EOS"):
        import_pretrained(model, 16)
