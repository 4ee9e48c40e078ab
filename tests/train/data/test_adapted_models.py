"""From a user's file and a model that needs a change, to an export that transformers opens."""

import json
import shutil

import pytest
import tokenizers
import torch
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from harness import (
    GENERIC_TOKENIZER,
    NO_LABEL,
    assert_same_steps,
    output_of,
    plait,
    random_rows,
    refusal,
    tiny_config,
    train,
    with_tokenizer,
    write_rows,
)
from reference import assert_same_training, open_model, train_reference, write_model
from runs import snapshot

EXACT = {"no_shuffle": True, "no_pack": True, "dropout": 0}
TRAINING = {"steps": 2, "batch": 3, "optimizer": "sgd", "lr": 0.02}
EOS = GENERIC_TOKENIZER["eos_token"]


def test_a_base_model_learns_to_chat_with_a_larger_vocabulary(tmp_path):
    base = with_tokenizer(write_model(tmp_path / "base", tiny_config("llama")))
    before = snapshot(base)
    pairs = [("2 + 2?", "4"), ("Hello", "Hi there"), ("Why?", "So.")]
    data = write_rows(tmp_path / "a.jsonl", [{"question": q, "answer": a} for q, a in pairs])
    job = {"model": base, "data": data, "chat_template": "chatml"}

    shown = output_of("prepare", "--show", **job)
    assert "<|im_start|>user\n2 + 2?<|im_end|>\n<|im_start|>assistant\n⟦4<|im_end|>⟧\n" in shown
    assert 'read "question" and "answer" as a chat' in shown

    metrics = train(tmp_path / "run", **job, **TRAINING, **EXACT, devices=2, tp=2)
    exported = tmp_path / "run/model"
    tokenizer, rows = AutoTokenizer.from_pretrained(exported), []
    for question, answer in pairs:
        chat = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        ids = tokenizer.apply_chat_template(chat).input_ids
        given = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True).input_ids)
        rows.append({"input_ids": ids, "labels": [NO_LABEL] * given + ids[given:-1] + [NO_LABEL]})

    def resized():
        model = open_model(base)
        model.resize_token_embeddings(259, mean_resizing=False)
        for table in (model.get_input_embeddings(), model.get_output_embeddings()):
            table.weight.data[257:] = table.weight.data[:257].mean(0)
        return model

    trained = resized()
    assert_same_steps(metrics, train_reference(trained, rows, **TRAINING))
    assert_same_training(open_model(exported), trained, resized())
    stop = tokenizer.convert_tokens_to_ids("<|im_end|>")
    assert stop in GenerationConfig.from_pretrained(exported).eos_token_id
    assert snapshot(base) == before


def stops_of(folder):
    stops = GenerationConfig.from_pretrained(folder).eos_token_id
    return stops if isinstance(stops, list) else [stops]


def write_chat(folder):
    return write_rows(folder / "chat.jsonl", [{"question": "Why?", "answer": "So."}])


def base_with_template(folder, closing="~"):
    """Like Qwen's base models, it does not stop where its template ends a turn."""
    tokenizer = AutoTokenizer.from_pretrained(
        with_tokenizer(write_model(folder, tiny_config("llama")))
    )
    tokenizer.add_tokens([tokenizers.AddedToken("~", special=True)])
    turn = "[{{ m.role }}]{{ m.content }}" + closing
    tokenizer.chat_template = "{% for m in messages %}" + turn + "{% endfor %}"
    tokenizer.save_pretrained(folder)
    return folder, tokenizer.convert_tokens_to_ids("~")


@pytest.mark.parametrize("settings", [{}, {"lora_rank": 1}, {"import": True, "devices": 2}])
def test_a_base_model_that_learns_chats_stops_where_they_end(tmp_path, settings):
    base, tilde = base_with_template(tmp_path / "base")
    before, run = snapshot(base), tmp_path / "run"
    data = write_chat(tmp_path)
    output_of("prepare", model=base, data=data)  # so the run finds its notes in the cache
    train(run, model=base, data=data, steps=1, **settings)
    data.unlink()

    output_of("export", run, out=tmp_path / "again")
    exports = [run / "model", tmp_path / "again"]
    for source in [run, run / "model"] if "lora_rank" in settings else []:
        exports.append(tmp_path / f"merged-{source.name}")
        output_of("export", source, merge=True, out=exports[-1])
    for export in exports:
        assert stops_of(export) == [tilde, *stops_of(base)]
    assert snapshot(base) == before


def test_a_base_model_that_learns_text_keeps_its_generation_config(tmp_path):
    base, _ = base_with_template(tmp_path / "base")
    texts = write_rows(tmp_path / "a.jsonl", [{"text": "Why? So."}])
    train(tmp_path / "run", model=base, data=texts, steps=1)
    name = "generation_config.json"
    assert (tmp_path / "run/model" / name).read_bytes() == (base / name).read_bytes()


def stops_after_chats(base, folder):
    train(folder / "run", model=base, data=write_chat(folder), steps=1)
    return stops_of(folder / "run/model")


def test_a_new_generation_config_keeps_the_defaults_of_the_models_class(tmp_path):
    base, tilde = base_with_template(tmp_path / "base")
    (base / "generation_config.json").unlink()
    assert "eos_token_id" not in (base / "config.json").read_text()
    defaults = AutoConfig.from_pretrained(base)

    assert stops_after_chats(base, tmp_path) == [tilde, defaults.eos_token_id]
    exported = GenerationConfig.from_pretrained(tmp_path / "run/model")
    assert exported.bos_token_id == defaults.bos_token_id


def test_a_generation_config_without_stop_tokens_gets_those_of_the_config_too(tmp_path):
    base, tilde = base_with_template(tmp_path / "base")
    (base / "generation_config.json").write_text('{"bos_token_id": 1}')
    (base / "config.json").write_text(json.dumps(tiny_config("llama") | {"eos_token_id": [2, 9]}))
    assert stops_after_chats(base, tmp_path) == [tilde, 2, 9]


def test_under_a_template_without_a_stop_token_the_export_stops_at_eos(tmp_path):
    base, _ = base_with_template(tmp_path / "base", closing="")
    assert stops_after_chats(base, tmp_path) == [256, *stops_of(base)]


def test_a_damaged_generation_config_is_refused_before_training_if_an_export_needs_it(tmp_path):
    base, _ = base_with_template(tmp_path / "base")
    (base / "generation_config.json").write_text("{")
    job = {"model": base, "data": write_chat(tmp_path), "steps": 1}
    message = refusal(tmp_path / "run", **job)
    assert "generation_config.json is damaged" in message and "mend it" in message
    assert len(train(tmp_path / "run", **job, no_save=True)) == 1


def test_a_run_that_recorded_no_stop_token_resumes(tmp_path):
    base, _ = base_with_template(tmp_path / "base")
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "So."}]
    tokenizer = AutoTokenizer.from_pretrained(base)
    asked, ids = (tokenizer.apply_chat_template(part).input_ids for part in (chat[:1], chat))
    row = {"input_ids": ids, "labels": [NO_LABEL] * len(asked) + ids[len(asked) :]}
    train(tmp_path / "run", model=base, data=write_rows(tmp_path / "ids.jsonl", [row]), steps=1)
    assert len(train(tmp_path / "run", model=base, data=write_chat(tmp_path), steps=2)) == 2


@pytest.mark.parametrize(
    ("family", "labels", "classes"),
    [("bert", ["spam", "ham", "spam"], ["ham", "spam"]), ("roberta", [10, 2, 5], ["2", "5", "10"])],
)
def test_labelled_text_makes_a_classifier_of_an_encoder(tmp_path, family, labels, classes):
    encoder = with_tokenizer(
        write_model(tmp_path / "encoder", tiny_config(family, mask_token_id=9)), frames=True
    )
    texts = ["Win a prize, now", "Lunch?", "Cheap " * 9]
    data = tmp_path / "a.csv"
    data.write_text("Text;Label\n" + "".join(map("{};{}\n".format, texts, labels)))
    frozen = TRAINING | {"lr": 1e-30}
    metrics = train(tmp_path / "run", model=encoder, data=data, seq=20, **frozen, **EXACT)

    # The exported model is the one that the run started from, new head included.
    classifier = open_model(tmp_path / "run/model")
    assert classifier.config.id2label == dict(enumerate(classes))
    encode = AutoTokenizer.from_pretrained(tmp_path / "run/model")
    rows = [
        {
            "input_ids": encode(text, truncation=True, max_length=20).input_ids,
            "label": classifier.config.label2id[str(label)],
        }
        for text, label in zip(texts, labels, strict=True)
    ]
    assert_same_steps(metrics, train_reference(classifier, rows, **frozen))

    assert ", ".join(classes) in output_of("prepare", model=tmp_path / "run/model", data=data)
    assert "classes" not in output_of("prepare", model=encoder, data=data, label_column="none")
    data.unlink()
    output_of("export", tmp_path / "run", out=tmp_path / "again")
    assert open_model(tmp_path / "again").config.id2label == dict(enumerate(classes))


def test_labelled_ids_make_a_classifier_without_python(tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_PYTHON", "false")
    model = write_model(tmp_path / "model", tiny_config("bert_classifier"))
    rows = [{"input_ids": [5, 6], "label": label} for label in (1, 0)]
    job = {"model": model, "data": write_rows(tmp_path / "a.jsonl", rows)}

    train(tmp_path / "run", **job, labels=["off", "on"])
    assert open_model(tmp_path / "run/model").config.id2label == {0: "off", 1: "on"}
    assert "two or more" in refusal(tmp_path / "one", **job, labels=["off"])


def test_a_trained_class_may_get_another_name_but_not_another_place(tmp_path):
    config = tiny_config("bert_classifier", id2label={"0": "NO", "1": "YES"}, num_labels=2)
    rows = [{"input_ids": [5, 6], "label": label} for label in (1, 0)]
    job = {"model": write_model(tmp_path / "model", config)}
    job["data"] = write_rows(tmp_path / "a.jsonl", rows)

    swapped = refusal(tmp_path / "run", **job, labels=["yes", "no"])
    assert 'learnt "NO" as class 0, and the labels make it class 1' in swapped
    for labels in (["no", "yes"], ["off", "on"], ["yes", "no", "maybe"]):
        assert ", ".join(labels) in output_of("prepare", **job, labels=labels)
    train(tmp_path / "lora", **job, labels=["off", "on"], lora_rank=1, steps=1)
    adapter = job | {"model": tmp_path / "lora/model"}
    assert 'learnt "off" as class 0' in refusal(tmp_path / "run", **adapter, labels=["on", "off"])
    assert "this model classifies" in refusal(tmp_path / "run", **job, label_column="none")


def test_a_trained_class_keeps_its_place_however_its_number_is_spelt(tmp_path):
    config = tiny_config("bert_classifier", id2label={"0": "1.0", "1": "2.0"}, num_labels=2)
    job = {"model": write_model(tmp_path / "model", config)}
    job["data"] = write_rows(tmp_path / "a.jsonl", [{"input_ids": [5, 6], "label": 1}])
    assert 'learnt "1.0" as class 0' in refusal(tmp_path / "run", **job, labels=[2, 1])
    assert "1, 2" in output_of("prepare", **job, labels=[1, 2])


def test_a_model_of_several_labels_becomes_one_of_a_single_label_with_a_warning(tmp_path):
    config = tiny_config("bert_classifier", problem_type="multi_label_classification")
    job = {"model": write_model(tmp_path / "model", config), "labels": ["off", "on"]}
    job["data"] = write_rows(tmp_path / "a.jsonl", [{"input_ids": [5, 6], "label": 1}])
    first = plait("train", **job, out=tmp_path / "run", devices=2)
    assert first.stderr.count("was trained for multi_label_classification") == 1
    assert "warning" not in plait("prepare", **job | {"model": tmp_path / "run/model"}).stderr


@pytest.mark.parametrize(
    ("side", "seq", "warns"), [("left", 8, True), ("left", 16, False), ("right", 8, False)]
)
def test_a_tokenizer_that_cuts_the_start_brings_a_warning_if_a_text_is_cut(
    tmp_path, side, seq, warns
):
    model = write_model(tmp_path / "model", tiny_config("bert_classifier"))
    tokenizer = AutoTokenizer.from_pretrained(with_tokenizer(model), truncation_side=side)
    tokenizer.save_pretrained(model)
    data = write_rows(tmp_path / "a.jsonl", [{"text": "A long text", "label": 1}])
    result = plait("prepare", model=model, data=data, seq=seq)
    assert result.returncode == 0 and ("--seq cuts its end" in result.stderr) == warns


def test_minus_one_is_a_class_only_where_it_may_well_be_one(tmp_path):
    model = with_tokenizer(write_model(tmp_path / "model", tiny_config("bert")), frames=True)

    def job(count):
        rows = [{"text": "a", "label": label - 1} for label in range(count)]
        return {"model": model, "data": write_rows(tmp_path / f"{count}.jsonl", rows)}

    assert "-1, 0, 1" in output_of("prepare", **job(3))
    assert "-1 usually marks a row that has none" in refusal(tmp_path / "run", **job(4))
    assert "-1, 0, 1, 2" in output_of("prepare", **job(4), labels=["-1", "0", "1", "2"])


@pytest.mark.parametrize(("types", "are_given"), [(1, True), (2, True), (2, False)])
def test_pairs_have_token_types_if_the_tokenizer_gives_them_and_the_model_reads_them(
    tmp_path, types, are_given
):
    config = tiny_config("bert_classifier", type_vocab_size=types)
    model = with_tokenizer(write_model(tmp_path / "model", config), frames=True)
    names = ["input_ids", *["token_type_ids"] * are_given]
    AutoTokenizer.from_pretrained(model, model_input_names=names).save_pretrained(model)
    data = write_rows(tmp_path / "a.jsonl", [{"premise": "So", "hypothesis": "No", "label": 1}])
    metrics = train(tmp_path / "run", model=model, data=data, **TRAINING, **EXACT)

    encoded = AutoTokenizer.from_pretrained(model)("So", "No")
    assert any(encoded.get("token_type_ids", [])) == are_given
    rows = [{name: encoded[name] for name in names[:types]} | {"label": 1}]
    assert_same_steps(metrics, train_reference(open_model(model), rows, **TRAINING))


def test_fractions_are_classes_only_if_they_are_listed(tmp_path):
    model = with_tokenizer(write_model(tmp_path / "model", tiny_config("bert")), frames=True)
    rows = [{"text": "So", "label": label} for label in (0.5, 1.0, "1.5")]
    job = {"model": model, "data": write_rows(tmp_path / "a.jsonl", rows)}
    assert "line 1: the label 0.5 is a fraction, but Plait lacks regression" in refusal(
        tmp_path / "run", **job
    )
    assert "not one of the model's classes" in refusal(tmp_path / "run", **job, labels=[0, 1])
    assert "3 classes: 0.5, 1.0, 1.5" in output_of("prepare", **job, labels=[0.5, 1.0, 1.5])


def test_an_adapters_folder_names_the_tokenizer_that_its_model_implies(tmp_path):
    model = with_tokenizer(write_model(tmp_path / "model", tiny_config()))
    (model / "tokenizer_config.json").write_text('{"model_max_length": 64}')
    data = write_rows(tmp_path / "a.jsonl", random_rows(3))
    train(tmp_path / "run", model=model, data=data, lora_rank=1, steps=1)

    own, base = map(AutoTokenizer.from_pretrained, (tmp_path / "run/model", model))
    assert (type(own), own.eos_token, own.model_max_length) == (type(base), base.eos_token, 64)


def test_flags_name_columns_in_rows_of_token_ids_too(tmp_path):
    model = with_tokenizer(write_model(tmp_path / "model", tiny_config("bert")), frames=True)
    rows = [{"input_ids": [5, 6], "body": "hello", "label": 0, "mood": mood} for mood in "ab"]
    job = {"model": model, "data": write_rows(tmp_path / "a.jsonl", rows), "label_column": "mood"}

    as_ids = output_of("prepare", **job)
    assert as_ids.startswith("4 tokens") and "a, b" in as_ids
    assert output_of("prepare", **job, text_column="body").startswith("14 tokens")
    assert 'no column "mud"' in refusal(tmp_path / "run", **job | {"label_column": "mud"})

    job["model"] = write_model(tmp_path / "decoder", tiny_config())
    assert "--label-column does not suit" in refusal(tmp_path / "run", **job)


@pytest.mark.parametrize("has_own_file", [False, True])
def test_a_peft_adapters_template_counts_only_if_its_model_lacks_it(tmp_path, has_own_file):
    import peft

    def give_template(folder):
        template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
        if has_own_file:
            (folder / "chat_template.jinja").write_text(template)
        else:
            settings = GENERIC_TOKENIZER | {"chat_template": template}
            (folder / "tokenizer_config.json").write_text(json.dumps(settings))

    base = with_tokenizer(write_model(tmp_path / "base", tiny_config("llama")))
    adapter = tmp_path / "adapter"
    peft.get_peft_model(open_model(base), peft.LoraConfig(r=1)).save_pretrained(adapter)
    give_template(with_tokenizer(adapter))
    data = write_rows(tmp_path / "a.jsonl", [{"prompt": "Why", "completion": "So"}])
    assert "[user]Why" in output_of("prepare", "--show", model=adapter, data=data)

    give_template(base)
    assert "Why⟦So" in output_of("prepare", "--show", model=adapter, data=data)


def peft_adapter_ending_with(eos, base, folder):
    import peft

    peft.get_peft_model(open_model(base), peft.LoraConfig(r=1)).save_pretrained(folder)
    settings = GENERIC_TOKENIZER | {"eos_token": eos}
    (with_tokenizer(folder) / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize("eos", ["~", {"__type": "AddedToken", "content": "~"}])
def test_a_peft_adapters_eos_lasts_through_training_and_merging(tmp_path, eos):
    base = with_tokenizer(write_model(tmp_path / "base", tiny_config("llama")))
    adapter = peft_adapter_ending_with(eos, base, tmp_path / "adapter")
    data = write_rows(tmp_path / "a.jsonl", [{"prompt": "Why", "completion": "So"}])
    assert "Why⟦So~⟧" in output_of("prepare", "--show", model=adapter, data=data)
    train(tmp_path / "run", model=adapter, data=data, steps=1)

    tilde = AutoTokenizer.from_pretrained(base).convert_tokens_to_ids("~")
    stops = [tilde, GenerationConfig.from_pretrained(base).eos_token_id]
    for number, source in enumerate([adapter, tmp_path / "run", tmp_path / "run/model"]):
        merged = tmp_path / str(number)
        output_of("export", source, merge=True, out=merged)
        assert AutoTokenizer.from_pretrained(merged).eos_token_id == tilde
        assert GenerationConfig.from_pretrained(merged).eos_token_id == stops


def test_the_tokens_that_a_peft_adapter_adds_last_through_training_and_merging(tmp_path):
    base = with_tokenizer(write_model(tmp_path / "base", tiny_config("llama", vocab_size=260)))
    adapter = peft_adapter_ending_with(EOS, base, tmp_path / "adapter")
    tokenizer = AutoTokenizer.from_pretrained(adapter)
    tokenizer.add_tokens(["<tool>"])
    tokenizer.save_pretrained(adapter)
    ids = tokenizer("a<tool>b").input_ids
    text = write_rows(tmp_path / "a.jsonl", [{"text": "a<tool>b"}])
    tokens = write_rows(tmp_path / "b.jsonl", [{"input_ids": [*ids, tokenizer.eos_token_id]}])
    assert output_of("eval", model=adapter, data=text) == output_of(
        "eval", model=adapter, data=tokens
    )

    train(tmp_path / "run", model=adapter, data=text, steps=1)
    output_of("export", tmp_path / "run/model", merge=True, out=tmp_path / "whole")
    assert AutoTokenizer.from_pretrained(tmp_path / "whole")("a<tool>b").input_ids == ids


def test_an_adapters_new_eos_stops_answers_under_its_bases_template(tmp_path):
    base = with_tokenizer(write_model(tmp_path / "base", tiny_config("llama", vocab_size=258)))
    (base / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    adapter = peft_adapter_ending_with(EOS, base, tmp_path / "adapter")
    tokenizer = AutoTokenizer.from_pretrained(adapter)
    tokenizer.add_special_tokens({"eos_token": "<|end|>"})
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})  # which has no row
    tokenizer.save_pretrained(adapter)

    output_of("export", adapter, merge=True, out=tmp_path / "whole")
    merged = AutoTokenizer.from_pretrained(tmp_path / "whole")
    assert (len(merged), merged.chat_template) == (258, "{{ messages[-1].content }}")
    assert GenerationConfig.from_pretrained(tmp_path / "whole").eos_token_id[0] == 257


def test_an_adapters_eos_that_its_model_lacks_is_refused(tmp_path):
    base = with_tokenizer(write_model(tmp_path / "base", tiny_config("llama")))
    adapter = peft_adapter_ending_with("<|end|>", base, tmp_path / "adapter")
    data = write_rows(tmp_path / "a.jsonl", random_rows(3))
    assert "<|end|>, which its base model lacks" in refusal(
        tmp_path / "run", model=adapter, data=data
    )


def test_old_weights_train_as_safetensors_do_and_convert_once(tmp_path, monkeypatch):
    new = write_model(tmp_path / "new", tiny_config())
    old = shutil.copytree(new, tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors"))
    torch.save(open_model(new).state_dict(), old / "pytorch_model.bin")
    job = {"data": write_rows(tmp_path / "a.jsonl", random_rows(6)), **TRAINING}

    train(tmp_path / "a", model=new, **job)
    train(tmp_path / "b", model=old, **job)
    monkeypatch.setenv("PLAIT_PYTHON", "false")
    train(tmp_path / "c", model=old, **job)
    assert len({(tmp_path / out / "model/model.safetensors").read_bytes() for out in "abc"}) == 1
