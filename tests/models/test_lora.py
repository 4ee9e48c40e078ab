"""LoRA against PEFT, from the same adapter."""

import json
import shutil
import subprocess

import pytest

from harness import (
    assert_same_steps,
    ended_with,
    output_of,
    plait,
    refusal,
    task_of,
    train,
    with_tokenizer,
)
from reference import open_model, row_loss, train_reference
from runs import edit_tensor, read_tensors, rewind

SLOW_DECAY = {"weight_decay": 0.1}


def with_adapter(job, adapter, **options):
    from peft import PeftModel

    return PeftModel.from_pretrained(open_model(job.model), adapter, **options).eval()


def peft_metrics(job, adapter):
    """PEFT changes the model in place, so the reference's loop can train that."""
    model = with_adapter(job, adapter, is_trainable=True).get_base_model()
    return train_reference(model, job.rows, **job.training), model


def peft_adapter(job, folder, **config):
    """One that PEFT wrote, with both halves random so that each has a gradient at once."""
    import peft
    import torch

    torch.manual_seed(0)
    settings = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **config)
    peft.get_peft_model(open_model(job.model), settings).save_pretrained(folder)
    return folder


def losses(model, job):
    task = task_of(json.loads((job.model / "config.json").read_text()))
    return [row_loss(model, task, row)[0].item() for row in job.rows[:4]]


@pytest.mark.parametrize(
    ("family", "layout"),
    [
        ("gpt2", {"dp": 2, "tp": 2, "zero": 1}),
        ("llama", {"tp": 4, "sequence_parallel": True, "recompute": "full"}),
        ("qwen3", {"dp": 2, "pp": 2, "zero": 3, "gather": "micro-batch", "tile": 3}),
        ("t5", {"pp": 3, "cp": 2, "offload": "nvme", "offload_depth": "activations"}),
        ("bert_classifier", {"dp": 3, "zero": 2, "offload": "cpu"}),
    ],
)
def test_a_new_adapter_trains_as_in_peft_and_opens_there(job, family, layout):
    case = job(family, training=SLOW_DECAY)
    _, start = case.run(lora_rank=3, steps=1, lr=0)
    expected, trained = peft_metrics(case, start)

    metrics, result = case.run(lora_rank=3, **layout)
    assert_same_steps(metrics, expected)
    assert expected[-1]["grad_norm"] > 0
    reopened = with_adapter(case, result).get_base_model()
    assert losses(reopened, case) == pytest.approx(losses(trained, case), rel=1e-4)


def test_an_adapter_from_peft_trains_on_with_two_stages_frozen(job, tmp_path):
    case = job("llama")
    adapter = peft_adapter(case, tmp_path, target_modules=r".*\.2\..*(q|down)_proj")
    metrics, _ = case.run(adapter=adapter, pp=3, stage_layers=(0, 2, 1), lazy=True)
    assert_same_steps(metrics, peft_metrics(case, adapter)[0])


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("bert_classifier", {"task_type": "SEQ_CLS", "target_modules": "all-linear"}),
        ("qwen2", {"target_modules": ["v_proj"], "modules_to_save": ["model.norm"]}),
        ("gpt2", {"target_modules": ["c_fc"], "modules_to_save": ["ln_f"], "fan_in_fan_out": True}),
    ],
)
def test_an_adapter_from_peft_with_a_pooler_or_a_norm_merges(job, tmp_path, family, config):
    case = job(family)
    adapter = peft_adapter(case, tmp_path / "adapter", **config)
    output_of("export", adapter, merge=True, out=tmp_path / "whole")
    expected = losses(with_adapter(case, adapter).get_base_model(), case)
    assert losses(open_model(tmp_path / "whole"), case) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "qwen2", "roberta_classifier"])
def test_merging_gives_a_plain_model_with_the_same_losses(job, family, tmp_path):
    case = job(family, training={"lr": 0.3})
    _, adapter = case.run(lora_rank=4, lora_alpha=6)
    expected = losses(with_adapter(case, adapter).get_base_model(), case)
    assert expected != pytest.approx(losses(open_model(case.model), case), rel=1e-3)

    sources = [[adapter.parent], [adapter]]
    if family == "gpt2":  # a checkpoint that has left its run knows its own alpha
        lone = shutil.copytree(adapter.parent / "checkpoints/step-4", tmp_path / "a/b/lone")
        sources.append([lone, "--model", case.model])
    for number, source in enumerate(sources):
        merged = tmp_path / str(number)
        subprocess.run(["plait", "export", *source, "--merge", "--out", merged], check=True)
        assert losses(open_model(merged), case) == pytest.approx(expected, rel=1e-4)


def test_a_checkpoint_holds_only_the_adapter_and_resumes_in_another_layout(job, tmp_path):
    settings = job("gpt2").settings(optimizer="adamw", lr=0.01, save_every=2, dropout=None)
    settings |= {"lora_rank": 2, "lora_targets": ["c_attn", "mlp.c_proj"], "lora_dropout": 0.3}
    expected = train(tmp_path / "run", **settings)

    names = read_tensors(tmp_path / "run/checkpoints/step-2/exp_avg.safetensors")
    layers = {name.split(".", 3)[3].rsplit(".", 2)[0] for name in names}
    assert (len(names), layers) == (3 * 2 * 2, {"attn.c_attn", "mlp.c_proj"})

    again = rewind(tmp_path / "run", 2, tmp_path / "again")
    assert_same_steps(train(again, **settings, tp=2, pp=2), expected)
    assert "--lora-rank was 2" in refusal(again, **settings | {"lora_rank": 3})


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"lora_rank": 2, "lora_targets": ["query"]}, "from down_proj, gate_proj, k_proj"),
        ({"lora_rank": 2, "lora_targets": ["lm_head"]}, "is the output layer"),
        ({"lora_alpha": 2}, "add --lora-rank"),
        ({"lora_rank": 2, "from_scratch": True}, "freeze the random weights"),
        ({"adapter": "."}, "has no adapter_config.json"),
    ],
)
def test_settings_that_cannot_work_are_refused(job, tmp_path, settings, words):
    assert words in refusal(tmp_path / "run", **job("llama").settings(**settings))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"use_dora": True}, "only plain LoRA"),
        ({"use_rslora": True}, "only plain LoRA"),
        ({"bias": "all"}, "only plain LoRA"),
        ({"modules_to_save": ["lm_head"]}, "replaces lm_head.weight"),
    ],
)
def test_other_kinds_of_adapter_are_refused(job, tmp_path, config, words):
    case = job("llama")
    adapter = peft_adapter(case, tmp_path / "adapter", target_modules=["v_proj"], **config)
    assert words in refusal(tmp_path / "run", **case.settings(adapter=adapter))


def test_an_adapter_that_replaces_half_of_a_tied_weight_is_refused(job, tmp_path):
    case = job("qwen2")
    config = {"target_modules": ["v_proj"], "modules_to_save": ["embed_tokens"]}
    adapter = peft_adapter(case, tmp_path / "adapter", **config)
    result = plait("export", adapter, merge=True, out=tmp_path / "whole")
    assert result.returncode == 2 and "is tied to lm_head.weight" in result.stderr


def test_an_adapter_of_parameters_is_refused_where_it_would_be_transposed(job, tmp_path):
    def adapter_of(case, name):
        return peft_adapter(case, tmp_path / name, target_modules=[], target_parameters=[name])

    case = job("gpt2")
    adapter = adapter_of(case, "attn.c_proj.weight")
    assert "transposed" in refusal(tmp_path / "run", **case.settings(adapter=adapter))

    case = job("llama")
    adapter = adapter_of(case, "q_proj.weight")
    output_of("export", adapter, merge=True, out=tmp_path / "whole")
    expected = losses(with_adapter(case, adapter), case)
    assert losses(open_model(tmp_path / "whole"), case) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2"])
def test_an_adapters_folder_opens_the_tokenizer_of_its_base(job, tmp_path, family):
    from transformers import AutoTokenizer

    case = job(family)
    base = with_tokenizer(shutil.copytree(case.model, tmp_path / "base"))
    (base / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizerFast"}')
    train(tmp_path / "run", **case.settings(model=base, lora_rank=2))

    ours, theirs = (AutoTokenizer.from_pretrained(each) for each in (tmp_path / "run/model", base))
    assert type(ours) is type(theirs)


def test_an_adapter_names_its_base_if_that_is_gone(job, tmp_path):
    case = job("llama")
    base = shutil.copytree(case.model, tmp_path / "base")
    train(tmp_path / "run", **case.settings(model=base, lora_rank=2))
    shutil.rmtree(base)
    message = ended_with(2, plait("eval", tmp_path / "run")).stderr
    assert f"trained on {base}, which is not there" in message and "--adapter" in message


def test_a_run_exports_after_its_first_adapter_has_moved(job, tmp_path):
    case = job("llama")
    adapter = peft_adapter(case, tmp_path / "adapter", target_modules=["v_proj"])
    (with_tokenizer(adapter) / "chat_template.jinja").write_text("{{ messages[-1].content }}</s>")
    base = with_tokenizer(shutil.copytree(case.model, tmp_path / "base"))
    train(tmp_path / "run", **case.settings(model=base, adapter=adapter, dropout=0.25))
    moved = adapter.rename(tmp_path / "moved")

    output_of("export", tmp_path / "run", adapter=moved, out=tmp_path / "again")
    weights = [tmp_path / place / "adapter_model.safetensors" for place in ("again", "run/model")]
    assert weights[0].read_bytes() == weights[1].read_bytes()
    assert json.loads((tmp_path / "again/adapter_config.json").read_text())["lora_dropout"] == 0.25


def edit_config(adapter, **changes):
    file = adapter / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_a_run_goes_on_and_exports_only_with_its_first_adapters_alpha(job, tmp_path):
    case, run = job("llama"), tmp_path / "run"
    adapter = peft_adapter(case, tmp_path / "adapter", target_modules=["v_proj"])
    train(run, **case.settings(adapter=adapter))
    edit_config(adapter, lora_alpha=7)

    said = "began with an adapter of rank 3, alpha 5"
    assert said in refusal(run, **case.settings(adapter=adapter, steps=5))
    for merge in (False, True):
        assert said in ended_with(2, plait("export", run, merge=merge, out=tmp_path / "out")).stderr

    loose = shutil.copytree(run / "checkpoints/step-4", tmp_path / "far/away/loose")
    result = plait("export", loose, model=case.model, out=tmp_path / "out")
    assert "name that with --adapter" in ended_with(2, result).stderr


def test_an_adapters_other_task_or_impossible_dropout_is_named(job, tmp_path):
    case = job("bert_classifier")
    adapter = peft_adapter(case, tmp_path / "adapter", task_type="TOKEN_CLS")
    assert "is for TOKEN_CLS" in plait("eval", model=adapter, data=case.data).stderr
    edit_config(adapter, lora_dropout=1.0)
    assert "lora_dropout = 1" in refusal(tmp_path / "run", **case.settings(adapter=adapter))


def test_an_adapter_on_half_of_a_classifiers_head_opens_in_peft(job, tmp_path):
    case = job("roberta_classifier")
    _, adapter = case.run(lora_rank=2, lora_targets=["classifier.dense", "query"], lr=0.3)
    output_of("export", adapter, merge=True, out=tmp_path / "whole")
    expected = losses(with_adapter(case, adapter).get_base_model(), case)
    assert losses(open_model(tmp_path / "whole"), case) == pytest.approx(expected, rel=1e-4)


def test_another_model_for_a_run_warns_that_it_leaves_the_adapter_out(job, tmp_path):
    case = job("llama")
    settings = case.settings(lora_rank=2, lora_targets="all-linear", lr=0.3)
    train(tmp_path, **settings)

    def scored(**flags):
        result = plait("eval", tmp_path, data=settings["data"], json=True, **flags)
        return json.loads(result.stdout)["loss"], "add --adapter" in result.stderr

    own, base = scored(), scored(model=case.model)
    assert own[0] != base[0] and (own[1], base[1]) == (False, True)
    assert scored(model=case.model, adapter=tmp_path / "model") == own


def test_an_adapter_warns_of_a_base_that_has_changed(job, tmp_path):
    case = job("llama")
    base = shutil.copytree(case.model, tmp_path / "base")
    train(tmp_path / "first", **case.settings(model=base, lora_rank=2))
    train(tmp_path / "second", **case.settings(model=tmp_path / "first/model"))

    def warnings(name):
        merge = plait("export", tmp_path / "second/model", merge=True, out=tmp_path / name)
        results = [plait("eval", tmp_path / "first"), merge]
        return [ended_with(0, each).stderr.count("trained on other weights") for each in results]

    assert warnings("before") == [0, 0]
    edit_tensor(base / "model.safetensors", "model.norm.weight", lambda _, value: 2 * value)
    assert warnings("after") == [1, 1]
