"""`plait train`, `plan`, `eval` and `export` on a model that is imported."""

import json

import pytest
import torch
import transformers

from harness import (
    assert_same_steps,
    plait,
    random_rows,
    read_metrics,
    refusal,
    tiny_config,
    train,
    try_train,
    write_config,
    write_rows,
)
from reference import assert_same_training, open_model, train_reference, write_model

# It has a buffer that no file stores.
NEOX = tiny_config("llama", model_type="gpt_neox", num_hidden_layers=2, hidden_size=48)
SETTINGS = {"steps": 3, "batch": 5, "lr": 0.1, "optimizer": "sgd"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    write_model(folder / "model", NEOX)
    write_rows(folder / "rows.jsonl", random_rows(10))
    job = {
        "model": folder / "model",
        "data": folder / "rows.jsonl",
        "no_shuffle": True,
        "no_pack": True,
    }
    result = try_train(folder / "run", **job, **SETTINGS, devices=4, tp=2, pp=2)
    assert result.returncode == 0, result.stderr
    return folder, job, result.stdout + result.stderr


def test_training_matches_transformers_and_its_result_opens(run):
    folder, _, printed = run
    assert printed.count("importing the gpt_neox model") == 1
    assert "left to ATen:" in printed

    expected = open_model(folder / "model")
    assert_same_steps(
        read_metrics(folder / "run"), train_reference(expected, random_rows(10), **SETTINGS)
    )
    assert_same_training(open_model(folder / "run/model"), expected, open_model(folder / "model"))
    assert "plait_import" not in json.loads((folder / "run/model/config.json").read_text())


def test_other_commands_take_the_import_from_the_cache(run):
    folder, job, _ = run
    plan = plait("plan", "--model", job["model"], "--devices", 2, "--device", "cpu")
    assert plan.returncode == 0 and "left to ATen:" in plan.stdout, plan.stderr

    export = plait("export", folder / "run", "--out", folder / "again")
    assert export.returncode == 0, export.stderr
    weights = [folder / place / "model.safetensors" for place in ("again", "run/model")]
    assert weights[0].read_bytes() == weights[1].read_bytes()

    score = plait(
        "eval", "--model", job["model"], "--data", job["data"], "--device", "cpu", "--json"
    )
    assert score.returncode == 0, score.stderr
    (expected,) = train_reference(open_model(job["model"]), random_rows(10), steps=1, batch=10)
    assert json.loads(score.stdout)["loss"] == pytest.approx(expected["loss"], rel=1e-4)

    generate = plait("generate", "--model", job["model"], "--prompt", "a", "--device", "cpu")
    assert generate.returncode == 2 and "does not generate with imported" in generate.stderr
    assert "importing" not in plan.stderr + export.stderr + score.stderr


def test_a_frozen_part_stays_as_it_was(run):
    folder, job, _ = run
    train(folder / "frozen", **job, **SETTINGS, freeze="layers.0", devices=2, zero=3)
    expected = open_model(job["model"])
    expected.gpt_neox.layers[0].requires_grad_(False)
    train_reference(expected, random_rows(10), **SETTINGS)
    assert_same_training(open_model(folder / "frozen/model"), expected, open_model(job["model"]))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cp": 2}, "--cp"),
        ({"lora_rank": 2}, "LoRA"),
        ({"tp": 2, "sequence_parallel": True}, "--sequence-parallel"),
    ],
)
def test_what_needs_a_built_in_model_is_refused(tmp_path, settings, words):
    model = write_config(tmp_path / "model", tiny_config())
    data = write_rows(tmp_path / "rows.jsonl", random_rows(2))
    message = refusal(
        tmp_path / "run", model=model, data=data, devices=2, **settings, **{"import": True}
    )
    assert f"{words} needs a model that is built in; leave out --import" in message


ENCODER = {"vocab_size": 67, "hidden_size": 16, "intermediate_size": 19, "num_hidden_layers": 2}
ENCODER |= {"num_attention_heads": 4, "pad_token_id": 0}


def test_a_mode_that_the_model_switches_to_is_named(tmp_path):
    config = ENCODER | {"model_type": "big_bird", "architectures": ["BigBirdForMaskedLM"]}
    plan = plait("plan", model=write_config(tmp_path / "model", config), seq=32, cluster="H100")
    assert 'switched to attention_type = "original_full"' in plan.stdout, plan.stderr


def test_replicas_with_rows_of_unlike_lengths_sum_a_position_bias(tmp_path):
    """In the last step one replica has no rows."""
    write_model(tmp_path / "model", tiny_config("t5", num_layers=1))
    rows = random_rows(6, "seq2seq")
    rows[:2] = [{"input_ids": [5] * source, "labels": [7] * (32 - source)} for source in (3, 29)]
    job = {"model": tmp_path / "model", "data": write_rows(tmp_path / "rows.jsonl", rows)}
    job |= {"import": True, "seq": 32, "no_shuffle": True, "no_pack": True, "dropout": 0}

    expected = open_model(tmp_path / "model")
    steps = train_reference(expected, rows, **SETTINGS)
    layouts = {"even": {"dp": 3}, "uneven": {"dp": 2, "replica_rows": (1, 3), "micro_batch": 2}}
    for name, layout in layouts.items():
        assert_same_steps(train(tmp_path / name, **job, **SETTINGS, **layout), steps)
        trained = open_model(tmp_path / name / "model")
        assert_same_training(trained, expected, open_model(tmp_path / "model"))


def test_a_classifier_whose_padding_matters_is_padded_alike_in_every_layout(tmp_path):
    import transformers

    # MobileBERT's embedding of a token includes its neighbours, padding or not.
    sizes = {"embedding_size": 10, "intra_bottleneck_size": 20, "num_hidden_layers": 2}
    config = tiny_config("bert", model_type="mobilebert", num_feedforward_networks=1, **sizes)
    encoder = transformers.AutoModelForMaskedLM.from_config(
        transformers.AutoConfig.for_model(**config)
    )
    encoder.save_pretrained(tmp_path / "model")
    data = write_rows(tmp_path / "rows.jsonl", random_rows(10, "classification"))
    job = SETTINGS | {
        "model": tmp_path / "model",
        "data": data,
        "labels": ["a", "b", "c"],
        "seq": 40,
    }

    result = try_train(tmp_path / "one", **job, devices=1)
    assert "every row is padded to --seq" in result.stdout + result.stderr
    split = train(tmp_path / "four", **job, devices=4, dp=2, tp=2, micro_batch=1)
    assert_same_steps(split, read_metrics(tmp_path / "one"))

    load = transformers.AutoModelForSequenceClassification.from_pretrained
    model, report = load(tmp_path / "four/model", output_loading_info=True)
    assert model.num_labels == 3 and not any(report.values()), report


def test_a_config_may_hold_an_infinity(tmp_path):
    from plait.importing.architectures import read_config

    transformers.Mamba2Config(time_step_limit=(0.0, torch.inf)).save_pretrained(tmp_path)
    assert list(read_config(tmp_path).time_step_limit) == [0.0, torch.inf]


def test_a_config_may_spell_its_infinity_as_python_does(tmp_path):
    extras = {"limits": [-torch.inf, torch.inf], "note": 'a \\" NaN, or Infinity \\'}
    model = write_config(tmp_path / "model", NEOX | extras | {"transformers_version": "4.57.1"})
    data = write_rows(tmp_path / "rows.jsonl", random_rows(5))
    train(tmp_path / "run", model=model, data=data, from_scratch=True, steps=1, seq=32)

    exported = json.loads((tmp_path / "run/model/config.json").read_text())
    assert {key: exported[key] for key in extras} == extras


def test_an_encoder_that_names_no_head_becomes_a_classifier(tmp_path):
    config = tiny_config("bert", model_type="xlm-roberta", num_hidden_layers=1, type_vocab_size=2)
    model = write_config(tmp_path / "model", config | {"architectures": ["XLMRobertaModel"]})
    data = write_rows(tmp_path / "rows.jsonl", random_rows(10, "classification"))
    train(tmp_path / "run", model=model, data=data, from_scratch=True, steps=1, seq=32)

    classifier = open_model(tmp_path / "run/model")
    assert classifier.config.architectures == ["XLMRobertaForSequenceClassification"]
    assert classifier.num_labels == 3


def test_a_model_from_scratch_packs_its_documents_and_opens(tmp_path):
    model = write_config(tmp_path / "model", NEOX)
    data = write_rows(tmp_path / "rows.jsonl", random_rows(30))
    result = try_train(
        tmp_path / "run", model=model, data=data, from_scratch=True, steps=2, devices=2
    )
    assert "the rows pack 30 documents" in result.stdout + result.stderr
    assert open_model(
        tmp_path / "run/model"
    ).gpt_neox.embed_in.weight.std().item() == pytest.approx(0.02, rel=0.1)


def test_an_encoder_without_a_head_gets_one_for_masked_words(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 9, "num_attention_heads": 2}
    config = transformers.MPNetConfig(vocab_size=257, num_hidden_layers=1, **sizes)
    transformers.MPNetModel(config).save_pretrained(tmp_path / "model")
    rows = [{"input_ids": [5, 6, 7], "labels": [-100, 9, 4]}]
    job = {"model": tmp_path / "model", "data": write_rows(tmp_path / "rows.jsonl", rows)}

    steady = SETTINGS | {"steps": 1, "lr": 1e-30}
    metrics = train(tmp_path / "run", **job, **steady, seq=16, dropout=0)
    result = transformers.MPNetForMaskedLM.from_pretrained(tmp_path / "run/model")
    loss = result(**{name: torch.tensor([x]) for name, x in rows[0].items()}).loss
    assert metrics[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
