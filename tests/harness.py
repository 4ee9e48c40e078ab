"""Runs `plait` and writes its inputs. Nothing here imports torch or transformers."""

import functools
import json
import os
import random
import subprocess
from pathlib import Path

import pytest
import tokenizers

DEVICE = os.environ.get("PLAIT_TEST_DEVICE", "cpu")
VOCAB = 257
NO_LABEL = -100
PROCESSES = {"transport": "mpi" if DEVICE == "cpu" else "nccl"}
GENERIC_TOKENIZER = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}

on_a_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="describes CPU ranks")

_SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 30,
    "intermediate_size": 43,
    "num_hidden_layers": 3,
    "num_attention_heads": 5,
    "max_position_embeddings": 131,
}
_LLAMA = _SIZES | {
    "hidden_size": 36,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
}
_T5 = {
    "model_type": "t5",
    "vocab_size": VOCAB,
    "d_model": 22,
    "d_kv": 6,
    "d_ff": 43,
    "num_heads": 5,
    "num_layers": 2,
    "relative_attention_num_buckets": 10,
    "relative_attention_max_distance": 17,
    "decoder_start_token_id": 0,
}
_CLASSES = {"id2label": {"0": "no", "1": "maybe", "2": "yes"}}

# Each leaves most keys out, so that the defaults are tested too.
FAMILIES = {
    "gpt2": {
        "model_type": "gpt2",
        "vocab_size": VOCAB,
        "n_embd": 30,
        "n_head": 5,
        "n_layer": 3,
        "n_positions": 131,
    },
    "gpt_neo": {
        "model_type": "gpt_neo",
        "vocab_size": VOCAB,
        "hidden_size": 30,
        "num_heads": 5,
        "num_layers": 3,
        "attention_types": [[["global", "local"], 1], [["local"], 1]],
        "window_size": 5,
        "max_position_embeddings": 131,
    },
    "llama": _LLAMA | {"model_type": "llama"},
    "mistral": _LLAMA | {"model_type": "mistral", "sliding_window": 5},
    "qwen2": _LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True},
    "qwen3": _LLAMA | {"model_type": "qwen3", "head_dim": 10},
    "t5": _T5,
    "flan_t5": _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False},
    "bert": _SIZES | {"model_type": "bert"},
    "roberta": _SIZES | {"model_type": "roberta"},
    "bert_classifier": _SIZES
    | _CLASSES
    | {"model_type": "bert", "architectures": ["BertForSequenceClassification"]},
    "roberta_classifier": _SIZES
    | _CLASSES
    | {"model_type": "roberta", "architectures": ["RobertaForSequenceClassification"]},
}


def tiny_config(family="gpt2", **changes):
    return FAMILIES[family] | changes


def task_of(config):
    if config["model_type"] == "t5":
        return "seq2seq"
    if config["model_type"] in ("bert", "roberta", "xlm-roberta"):
        head = config.get("architectures", [""])[0]
        return "classification" if head.endswith("Classification") else "masked_lm"
    return "causal_lm"


def write_config(folder, config):
    """Makes a model folder that is enough for --from-scratch."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_tokenizer(folder, backend, settings=GENERIC_TOKENIZER):
    """Adds a tokenizer of the `tokenizers` library to a model's folder."""
    backend.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def with_tokenizer(folder, frames=False):
    """It has a word for each byte, and EOS, which fill a tiny model's vocabulary."""
    eos = GENERIC_TOKENIZER["eos_token"]
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocab = {word: number for number, word in enumerate([*letters, eos])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([eos])
    if frames:
        backend.post_processor = tokenizers.processors.BertProcessing((eos, 256), (eos, 256))
    return write_tokenizer(folder, backend)


def random_rows(count, task="causal_lm", seed=0):
    """Tokenized rows of uneven lengths, with uneven numbers of labels, but at least one each."""
    draw = random.Random(seed)

    def tokens():
        # Token 0 pads in some models, and must get no gradient there. RoBERTa skips token 1.
        length = draw.randint(3, 29)
        return [0 if draw.random() < 0.05 else draw.randrange(2, VOCAB) for _ in range(length)]

    def labels(ids):
        share = draw.random()
        return [token if draw.random() < share else NO_LABEL for token in ids[:-1]] + ids[-1:]

    def row():
        ids = tokens()
        if task == "causal_lm":
            return {"input_ids": ids, "labels": labels(ids)}
        if task == "seq2seq":
            return {"input_ids": ids, "labels": tokens()}
        cut = draw.randrange(len(ids))
        pair = {"input_ids": ids, "token_type_ids": [0] * cut + [1] * (len(ids) - cut)}
        if task == "classification":
            return pair | {"label": draw.randrange(3)}
        return pair | {"labels": labels([draw.randrange(VOCAB) for _ in ids])}

    return [row() for _ in range(count)]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def flags(**settings):
    """`steps=3, no_pack=True, betas=(0.8, 0.9)` as flags. None and False leave one out."""
    words = []
    for name, value in settings.items():
        if value is None or value is False:
            continue
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words += map(str, value if isinstance(value, (list, tuple)) else [value])
    return words


@functools.cache
def is_built_with(part):
    return part in subprocess.check_output(["plait", "--version"], text=True)


def has_mpi():
    return is_built_with("mpi")


def mpirun(ranks):
    """The words that start a program's ranks on this machine, over shared memory."""
    if not has_mpi():
        pytest.skip("this build has no MPI")
    local = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm"
    return ["mpirun", *local.split(), "-n", str(ranks)]


def on_test_device(**settings):
    """Defaults to fp32 on the test device, with ranks as threads, which start quickest."""
    if settings.get("transport") == "mpi" and not has_mpi():
        pytest.skip("this build has no MPI")
    return {"device": DEVICE, "precision": "fp32", "transport": "threads", "threads": 1} | settings


def plait(*words, cwd=None, **settings):
    """Returns the finished process, whatever its exit status."""
    command = ["plait", *map(str, words), *flags(**settings)]
    return subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, timeout=600, check=False
    )


def ended_with(status, result):
    assert result.returncode == status, f"{' '.join(result.args)}\n{result.stdout}{result.stderr}"
    return result


def output_of(*words, **settings):
    """What a command that must succeed prints."""
    return ended_with(0, plait(*words, **settings)).stdout


def train_command(out, **settings):
    return ["plait", "train", *flags(out=out, **on_test_device(**settings))]


def try_train(out, **settings):
    return plait("train", out=out, **on_test_device(**settings))


def train(out, **settings):
    """Returns the metrics of a run that must succeed."""
    ended_with(0, try_train(out, **settings))
    return read_metrics(out)


def refusal(out, **settings):
    """Returns the message of a run that must be refused."""
    return ended_with(2, try_train(out, **settings)).stderr


def evaluate(*words, **settings):
    return json.loads(output_of("eval", *words, json=True, **on_test_device(**settings)))


def plans(*words, **settings):
    found = json.loads(output_of("plan", *words, json=True, **settings))["plans"]
    assert found
    return found


def public_data(name):
    """Skips the test if the file is not there."""
    folder = Path(os.environ.get("PLAIT_TEST_DATA", Path(__file__).parents[2] / "shared/data"))
    if not (folder / name).exists():
        pytest.skip(f"{name} is not in {folder}; name its folder in PLAIT_TEST_DATA")
    return folder / name


def read_metrics(out):
    return [json.loads(line) for line in (Path(out) / "metrics.jsonl").read_text().splitlines()]


def assert_same_steps(actual, expected, loss=1e-4, grad_norm=1e-3):
    """Compares two lists of metrics, to these relative tolerances."""
    assert [row["step"] for row in actual] == [row["step"] for row in expected]
    for got, want in zip(actual, expected, strict=True):
        for key, tolerance in {
            "loss": loss,
            "grad_norm": grad_norm,
            "lr": 1e-6,
        }.items():
            assert abs(got[key] - want[key]) <= tolerance * abs(want[key]), (
                f"{key} at step {want['step']} is {got[key]}, not {want[key]}"
            )
