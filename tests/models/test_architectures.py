"""Each architecture, and each option that changes its mathematics, against transformers."""

import itertools
import json
import subprocess

import pytest

from harness import FAMILIES, random_rows, task_of, tiny_config, write_config
from reference import new_model, open_model, row_loss

MIXED_LAYERS = ["sliding_attention", "full_attention", "sliding_attention"]
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 4}

OPTIONS = {
    "gpt2-untied-relu": (
        "gpt2",
        {"tie_word_embeddings": False, "activation_function": "relu", "n_inner": 47},
    ),
    "gpt2-scaled-by-layer": (
        "gpt2",
        {
            "scale_attn_weights": False,
            "scale_attn_by_inverse_layer_idx": True,
            "reorder_and_upcast_attn": True,
            "layer_norm_epsilon": 0.05,
        },
    ),
    "gpt2-other-key-names": (
        "gpt2",
        {"hidden_size": 21, "num_attention_heads": 3, "num_hidden_layers": 1},
    ),
    "gpt_neo-listed-layers": (
        "gpt_neo",
        {
            "attention_layers": ["local", "global", "global"],
            "intermediate_size": 47,
            "activation_function": "gelu_fast",
            "layer_norm_epsilon": 0.05,
            "tie_word_embeddings": False,
        },
    ),
    "llama-biases-and-padding": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "pad_token_id": 0,
            "rms_norm_eps": 0.05,
        },
    ),
    "llama-tied-ungrouped": (
        "llama",
        {
            "tie_word_embeddings": True,
            "pad_token_id": 0,
            "num_key_value_heads": None,
            "head_dim": 4,
            "hidden_act": "gelu_pytorch_tanh",
        },
    ),
    "mistral-no-window": (
        "mistral",
        {"sliding_window": None, "num_key_value_heads": 1},
    ),
    "mistral-layer-types": ("mistral", {"layer_types": MIXED_LAYERS, "head_dim": 6}),
    "qwen2-window-off": ("qwen2", {"sliding_window": 4, "max_window_layers": 0}),
    "qwen2-last-layers-slide": ("qwen2", QWEN_WINDOW | {"max_window_layers": 1}),
    "qwen3-layer-types": (
        "qwen3",
        QWEN_WINDOW | {"layer_types": MIXED_LAYERS, "attention_bias": True},
    ),
    "t5-deeper-decoder": (
        "t5",
        {
            "num_decoder_layers": 3,
            "feed_forward_proj": "gated-silu",
            "layer_norm_epsilon": 0.05,
            "decoder_start_token_id": 5,
            "relative_attention_num_buckets": 7,
        },
    ),
    "flan_t5-saved-by-transformers-5": (
        "flan_t5",
        {
            "tie_word_embeddings": True,
            "scale_decoder_outputs": False,
            "dense_act_fn": "gelu",
        },
    ),
    "bert-relu-no-padding": (
        "bert",
        {
            "hidden_act": "relu",
            "pad_token_id": None,
            "layer_norm_eps": 0.05,
            "type_vocab_size": 3,
        },
    ),
    "roberta-silu": ("roberta", {"hidden_act": "swish"}),
}

ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 96}
ROPES = {
    "theta": {"rope_theta": 50.0, "rope_scaling": None},
    "parameters": {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
    "dynamic": {"rope_scaling": {"type": "dynamic", "factor": 3.0}},
    "linear": {"rope_scaling": {"type": "linear", "factor": 3.0}},
    "llama3": {"rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3"} | LLAMA3},
    "llama3-parameters": {"rope_parameters": {"rope_type": "llama3", "rope_theta": 90.0} | LLAMA3},
    "yarn": {
        "rope_theta": 500.0,
        "rope_scaling": {"type": "yarn", "factor": 4.0, ORIGINAL: 256},
    },
    "yarn-tuned": {
        "rope_parameters": {
            "rope_type": "yarn",
            "factor": 4.0,
            "beta_fast": 9.0,
            "beta_slow": 2.0,
            "truncate": False,
            "mscale": 2.0,
            "mscale_all_dim": 0.5,
        }
    },
    "yarn-implied-factor": {
        ORIGINAL: 200,
        "rope_scaling": {"rope_type": "yarn", "factor": None, "attention_factor": 0.7},
    },
}


@pytest.mark.parametrize(("family", "ranks"), list(zip(FAMILIES, itertools.cycle([5, 4, 3, 2]))))
def test_family(job, family, ranks):
    job(family).check(devices=1)
    job(family).check(devices=ranks, dp=ranks)


@pytest.mark.parametrize("name", OPTIONS)
def test_option(job, name):
    family, changes = OPTIONS[name]
    job(family, **changes).check(devices=2, dp=2)


def test_untied_masked_lm_head(job):
    # transformers keeps a second bias that nothing reads.
    job("bert", tie_word_embeddings=False).check(unused=["cls.predictions.bias"])


@pytest.mark.parametrize("name", ROPES)
def test_rope_at_long_positions(job, name):
    rows = [{"input_ids": (row["input_ids"] * 200)[:509]} for row in random_rows(2)]
    sizes = {"max_position_embeddings": 1024, "head_dim": 16, "num_hidden_layers": 1}
    job("llama", rows, {"steps": 2, "batch": 1}, **sizes, **ROPES[name]).check(seq=512)


@pytest.mark.parametrize("family", FAMILIES)
def test_initial_weights_are_drawn_like_transformers(job, family):
    if "t5" in family:
        tiny = job(family, initializer_factor=0.5)
    else:
        tiny = job(family, initializer_range=0.05, pad_token_id=1)
    _, exported = tiny.run(from_scratch=True, steps=1, lr=1e-30)
    ours = open_model(exported).state_dict()

    for name, theirs in new_model(tiny.model).state_dict().items():
        if family == "gpt2" and name.endswith("c_proj.weight"):
            # The paper's scale, which some versions of transformers leave out.
            theirs = theirs * (0.05 / (2 * 3) ** 0.5 / theirs.std())

        # Five standard errors of the difference between two samples, and 0 for a constant.
        error = 5 * theirs.std().item() * (2 / theirs.numel()) ** 0.5 + 1e-20
        assert ours[name].mean().item() == pytest.approx(theirs.mean().item(), abs=error), name
        assert ours[name].std().item() == pytest.approx(theirs.std().item(), abs=error), name
        zero_rows = [weight.abs().amax(-1).lt(1e-20).tolist() for weight in (ours[name], theirs)]
        assert zero_rows[0] == zero_rows[1], name


BERT_RATES = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.3}
RATES = {
    "gpt2": {"embd_pdrop": 0.2, "attn_pdrop": 0.3, "resid_pdrop": 0.4},
    "gpt_neo": {"embed_dropout": 0.2, "attention_dropout": 0.3, "resid_dropout": 0.4},
    "llama": {"attention_dropout": 0.3},
    "t5": {"dropout_rate": 0.2},
    "flan_t5": {"dropout_rate": 0.2},
    "bert": BERT_RATES,
    "roberta": BERT_RATES,
    "bert_classifier": BERT_RATES | {"classifier_dropout": 0.4},
    "roberta_classifier": BERT_RATES | {"classifier_dropout": 0.4},
}


def layers_in_transformers(folder, task, monkeypatch):
    """The matrix products, norms and dropout rates of a forward pass, in order."""
    import torch

    layers = []

    def record_dropout(x, p, *_, **__):
        layers.extend([p] if p > 0 else [])
        return x

    model = new_model(folder).train()
    for module in model.modules():
        kind = type(module).__name__
        if kind in ("Linear", "Conv1D") or kind.endswith("Norm"):
            name = "norm" if kind.endswith("Norm") else "matmul"
            module.register_forward_hook(lambda *_, name=name: layers.append(name))
    monkeypatch.setattr(torch.nn.functional, "dropout", record_dropout)
    row_loss(model, task, random_rows(1, task)[0])
    return layers


@pytest.mark.parametrize("rates", ["default", "distinct"])
@pytest.mark.parametrize("family", RATES)
def test_dropout_sits_where_transformers_has_it(family, rates, tmp_path, monkeypatch):
    config = tiny_config(family, **(RATES[family] if rates == "distinct" else {}))
    listing = subprocess.check_output(["list_layers", json.dumps(config)], text=True)
    ours = [word if word.isalpha() else float(word) for word in listing.split()]

    folder = write_config(tmp_path, config)
    assert ours == layers_in_transformers(folder, task_of(config), monkeypatch)
