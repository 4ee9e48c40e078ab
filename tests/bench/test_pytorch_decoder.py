"""PyTorch's tensor and pipeline rows must do the work of transformers' model."""

import pytest
import torch
import transformers


def llama_weights(reference, kv_heads):
    """Under the plain model's names, with the projections of one input joined."""
    theirs = reference.model.state_dict()
    weights = {"words.weight": theirs["embed_tokens.weight"], "norm.weight": theirs["norm.weight"]}
    weights["head.weight"] = weights["words.weight"]

    sources = {
        "attention_norm": ["input_layernorm"],
        "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "merge": ["self_attn.o_proj"],
        "mlp_norm": ["post_attention_layernorm"],
        "up": ["mlp.gate_proj", "mlp.up_proj"],
        "down": ["mlp.down_proj"],
    }
    for layer in range(reference.config.num_hidden_layers):
        for name, parts in sources.items():
            for kind in ("weight", "bias"):
                keys = [f"layers.{layer}.{part}.{kind}" for part in parts]
                if keys[0] in theirs:
                    groups = kv_heads if name == "qkv" else 1
                    pieces = [theirs[key].unflatten(0, (groups, -1)) for key in keys]
                    weights[f"blocks.{layer}.{name}.{kind}"] = torch.cat(pieces, 1).flatten(0, 1)
    return weights


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_the_plain_llama_has_transformers_loss(bench, family):
    sizes = {"layers": 2, "embed": 24, "heads": 6, "kv_heads": 2, "mlp": 40, "vocab": 53}
    work = bench("workload").Workload("cpu", "fp32", 1, 1, 3, 1, seq=7, family=family, **sizes)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**work.config())
    reference = transformers.AutoModelForCausalLM.from_config(config)
    for weight in reference.parameters():
        torch.nn.init.normal_(weight, std=0.5)

    plain = bench("pytorch_decoder")
    model = plain.Decoder(work)
    model.load_state_dict(llama_weights(reference, work.kv_heads))
    tokens = torch.randint(work.vocab, (work.batch, work.seq))
    expected = reference(tokens, labels=tokens)

    torch.testing.assert_close(model(tokens), expected.logits.flatten(0, 1))
    torch.testing.assert_close(plain.next_token_loss(model(tokens), tokens), expected.loss)
