"""Plait's ids must be AutoTokenizer's, whether or not it takes the short cut past transformers."""

import subprocess
import sys
from pathlib import Path

import pytest
from transformers import AutoTokenizer, ByT5Tokenizer

import plait
from harness import GENERIC_TOKENIZER as GENERIC
from harness import write_config, write_tokenizer
from plait.errors import InputError
from plait.tokenizer import load_tokenizer, open_directly

GPT2 = {"tokenizer_class": "GPT2Tokenizer"}
STRIPPING = {"added_tokens_decoder": {"0": {"content": "<s>", "lstrip": True, "special": True}}}


def write_model(folder, backend, family, settings):
    return write_tokenizer(write_config(folder, {"model_type": family}), backend, settings)


@pytest.mark.parametrize(
    ("design", "family", "settings", "direct"),
    [
        ("gpt2", "gpt2", {}, True),
        ("gpt2", "llama", GPT2 | {"eos_token": "</s>"}, True),
        ("gpt2", "gpt2", GENERIC, True),
        ("llama", "llama", GENERIC, True),
        ("gpt2", "gpt2", GPT2 | {"add_prefix_space": True}, False),
        ("gpt2", "gpt2", GPT2 | {"pad_token": "cat"}, False),
        ("gpt2", "gpt2", GPT2 | STRIPPING, False),
        ("gpt2", "gpt2", GENERIC | {"split_special_tokens": True}, False),
        ("gpt2", "gpt2", GENERIC | {"extra_special_tokens": {"eot_token": "</s>"}}, False),
        ("gpt2", "qwen2", GENERIC, False),
        ("llama", "gpt2", GPT2, False),
        ("llama", "llama", {"tokenizer_class": "LlamaTokenizer"}, False),
    ],
)
def test_ids_are_those_of_transformers(
    backends, awkward_text, tmp_path, design, family, settings, direct
):
    folder = write_model(tmp_path, backends[design], family, settings)
    tokenizer, reference = load_tokenizer(folder), AutoTokenizer.from_pretrained(folder)

    assert (open_directly(folder) is not None) == direct
    assert tokenizer.backend.encode(awkward_text).ids == reference(awkward_text).input_ids
    assert tokenizer.eos == reference.eos_token_id
    assert tokenizer.named_tokens == reference.special_tokens_map


def test_the_real_gpt2_takes_the_short_cut(hub_model, awkward_text):
    folder = Path(hub_model("distilbert/distilgpt2"))
    backend, named_tokens, _ = open_directly(folder)
    reference = AutoTokenizer.from_pretrained(folder)
    assert backend.encode(awkward_text).ids == reference(awkward_text).input_ids
    assert named_tokens == reference.special_tokens_map


def test_a_broken_tokenizer_is_refused(tmp_path):
    write_config(tmp_path, {"model_type": "gpt2"})
    with pytest.raises(InputError, match="has no tokenizer"):
        load_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text("{}")
    with pytest.raises(InputError, match="no vocabulary"):
        load_tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text('{"model": ')
    with pytest.raises(InputError, match="cannot be opened"):
        load_tokenizer(tmp_path)


def test_a_tokenizer_that_is_written_in_python_is_refused_with_a_way_out(tmp_path):
    ByT5Tokenizer().save_pretrained(write_config(tmp_path, {"model_type": "t5"}))
    with pytest.raises(InputError, match=r'ByT5Tokenizer is not built on .* give "input_ids"'):
        load_tokenizer(tmp_path)


def test_imports_neither_torch_nor_the_models_own_code(backends, tmp_path):
    own_code = {"auto_map": {"AutoTokenizer": ["own_code.Tokenizer", None]}}
    folder = write_model(tmp_path, backends["gpt2"], "qwen2", own_code)
    (folder / "own_code.py").write_text("raise SystemExit(3)")
    (folder / "a.txt").write_text("the cat")

    command = [sys.executable, "-X", "importtime", "-m", "plait", "tokenize", "--task=causal_lm"]
    result = subprocess.run(
        [*command, f"--model={folder}", folder / "a.txt"],
        cwd=Path(plait.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "input_ids" in result.stdout
    assert "transformers." in result.stderr and "torch._C" not in result.stderr
