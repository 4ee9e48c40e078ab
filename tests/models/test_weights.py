"""The forms in which pretrained weights come."""

import json
import shutil

import pytest

from harness import refusal, tiny_config, write_config
from reference import open_model

EMBEDDING, HEAD = "transformer.wte.weight", "lm_head.weight"


def rewritten(source, folder, change):
    """A copy of a model's folder, with `change` applied to its dictionary of tensors."""
    from safetensors.torch import load_file, save_file

    shutil.copytree(source, folder)
    tensors = change(load_file(source / "model.safetensors"))
    save_file(
        {name: value.clone() for name, value in tensors.items()},
        folder / "model.safetensors",
    )
    return folder


def renamed(old, new):
    return lambda tensors: {name.replace(old, new): value for name, value in tensors.items()}


def prefixed(prefix):
    return lambda tensors: {prefix + name: value for name, value in tensors.items()}


FORMS = {
    "bare": renamed("transformer.", ""),
    "distributed": prefixed("module."),
    "compiled": prefixed("_orig_mod."),
    "head-only": renamed(EMBEDDING, HEAD),
    "head-and-embedding": lambda tensors: tensors | {HEAD: tensors[EMBEDDING]},
    "old-buffers": lambda tensors: tensors | {"transformer.h.0.attn.bias": tensors[EMBEDDING] > 0},
}


@pytest.mark.parametrize("form", FORMS)
def test_stored_names(job, form, tmp_path):
    job("gpt2").check(model=rewritten(job("gpt2").model, tmp_path / "model", FORMS[form]))


def test_tensorflow_norm_names(job, tmp_path):
    def change(tensors):
        return renamed("Norm.bias", "Norm.beta")(renamed("Norm.weight", "Norm.gamma")(tensors))

    job("bert").check(model=rewritten(job("bert").model, tmp_path / "model", change))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_sharded_source(job, dtype):
    sharded = job("llama", saving={"dtype": dtype, "max_shard_size": "30KB"})
    assert len(list(sharded.model.glob("*.safetensors"))) > 2
    sharded.check(devices=3, dp=3)


def test_stray_file_is_ignored_and_missing_shard_is_named(job, tmp_path):
    sharded = job("llama", saving={"dtype": "float32", "max_shard_size": "30KB"})
    folder = shutil.copytree(sharded.model, tmp_path / "model")
    (folder / "consolidated.safetensors").write_text("not a tensor")
    sharded.check(model=folder)

    shard = sorted(folder.glob("model-*.safetensors"))[1]
    shard.unlink()
    assert shard.name in refusal(tmp_path / "run", **sharded.settings(model=folder))


def test_unfilled_weight_is_refused(job, tmp_path):
    folder = rewritten(job("llama").model, tmp_path / "model", renamed(HEAD, "other.weight"))
    assert HEAD in refusal(tmp_path / "run", **job("llama").settings(model=folder))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_masked_lm_gets_a_new_classifier(job, family, tmp_path):
    folder = shutil.copytree(job(family).model, tmp_path / "model")
    write_config(folder, tiny_config(f"{family}_classifier"))
    _, exported = job(f"{family}_classifier").run(model=folder, steps=1, lr=1e-30)

    encoder = open_model(exported).base_model.state_dict()
    for name, weight in open_model(job(family).model).base_model.state_dict().items():
        assert encoder[name].equal(weight), name
    assert len(json.loads((exported / "config.json").read_text())["id2label"]) == 3


def test_unknown_rope_is_refused(job, tmp_path):
    config = tiny_config("llama", rope_scaling={"rope_type": "longrope"})
    folder = write_config(shutil.copytree(job("llama").model, tmp_path / "model"), config)
    assert "longrope" in refusal(tmp_path / "run", **job("llama").settings(model=folder))
