"""Tries `plait train`'s import on transformers' architectures, and writes docs/models.md's table.

    ./run exec python scripts/import_table.py            # all of them, at some seconds each
    ./run exec python scripts/import_table.py opt bloom  # only these rows; the others stay

Each architecture is shrunk to two layers, of a few units if it reads text, and imported in a
process of its own.
"""

import argparse
import multiprocessing
import re
import resource
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
import torch._dynamo  # here, so that each process inherits it
import transformers
from transformers.models.auto import modeling_auto

from plait.errors import InputError
from plait.importing.architectures import new_model
from plait.importing.pretrained import import_pretrained

PAGE = Path(__file__).parent.parent / "docs" / "models.md"
BEGIN, END = "<!-- written by scripts/import_table.py -->\n", "<!-- end of the table -->\n"
SECONDS = 120  # of CPU, for one architecture

SIZES = {
    1: """first_k_dense_replace num_sparse_encoder_layers num_sparse_decoder_layers
        encoder_sparse_step decoder_sparse_step""",  # or there would be no experts
    2: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers
        num_decoder_layers num_encoder_layers num_key_value_heads""",
    4: """num_attention_heads num_heads n_head n_heads encoder_attention_heads
        decoder_attention_heads num_experts num_local_experts n_routed_experts""",
    8: "rotary_dim",
    16: "head_dim d_kv d_head",
    64: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim",
    96: """intermediate_size ffn_dim d_ff dff d_inner hidden_dim encoder_ffn_dim decoder_ffn_dim
        ffn_hidden_size moe_intermediate_size""",
    300: "vocab_size",
}

# For defaults that are missing, or tied to those sizes.
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
OWN_SETTINGS: dict[str, dict[str, Any]] = {
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "deepseek_v3": {"n_group": 1, "topk_group": 1},
    "dots1": {"n_shared_experts": 1, "n_routed_experts": 4, "first_k_dense_replace": 1},
    "esm": {"vocab_size": 33, "pad_token_id": 1, "position_embedding_type": "rotary"},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 128},
    "gemma3n_text": {"num_kv_shared_layers": 0, "vocab_size_per_layer_input": 300},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 16},
    "nemotron_h": {"mamba_num_heads": 8, "ssm_state_size": 8, "chunk_size": 16},
    "qwen3_5_moe_text": {"head_dim": 64},
    "qwen3_5_text": {"head_dim": 64},  # of which a quarter rotates, in three sections
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "lsh"]},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"num_hidden_layers": 8, "attention_head_dim": 32, "use_mamba_kernels": False},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "mamba_d_state": 8, "chunk_size": 16},
}

TOO_LARGE = "not tried: it is too large when shrunk"

# What a refusal says, and what the table says of it.
CAUSES = {
    "allocate memory": TOO_LARGE,
    "control flow|depends on data|number out of a tensor": "control flow or sizes depend on data",
    "depend on each other": "the rows of a batch depend on each other, as when experts sort them",
    "works only for": "its code fixes the number of rows when it is traced",
    "only Python has": "it needs an operator that only Python has",
    "own loss is not|does not start from|no logits for each": "its loss or labels are its own",
    "sees later tokens": "its default config is not causal",
    "has no data for": "`plait train` has no data for its task",
    "random numbers": "it draws random numbers that would differ between layouts",
    "as it runs|running statistics": "it changes its own state",
    "computes something else": "its trace fails the check",
    "cannot build|made-up|no vocabulary|cannot check": "not tried: it fails when shrunk",
}


TEXT_KINDS = {
    *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    *modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    *modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
IMAGE_KINDS = set(modeling_auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES) - TEXT_KINDS


def smaller(defaults: dict[str, Any]) -> dict[str, Any]:
    """The settings to change, with those of the parts that have configs of their own."""
    changes: dict[str, Any] = {
        key: size
        for size, keys in SIZES.items()
        for key in keys.split()
        if key in defaults and is_unset_or_above(key, defaults[key], size)
    }
    for key, value in defaults.items():
        if key.endswith(("_id", "_index")) and isinstance(value, int) and value >= 300:
            changes[key] = 299
        elif key == "num_experts_per_tok":
            changes[key] = 2
        elif key.endswith("layer_types") and isinstance(value, list):
            changes[key] = [value[0], next((x for x in value if x != value[0]), value[0])]
        elif key == "per_layer_config":
            changes[key] = {}
        elif isinstance(value, dict) and "model_type" in value:
            changes[key] = value | smaller(value)
    if "kv_lora_rank" in defaults:  # latent attention has no groups of heads
        changes["num_key_value_heads"] = changes["num_attention_heads"]
        changes.pop("head_dim", None)
    return changes


def is_unset_or_above(key: str, value: Any, size: int) -> bool:
    if value is None:
        return key in ("head_dim", "num_key_value_heads")
    return isinstance(value, int) and value > size


def shrunk(kind: str) -> Any:
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    changes = smaller(defaults) | OWN_SETTINGS.get(kind, {})
    if defaults.get("is_encoder_decoder") and defaults.get("decoder_start_token_id") is None:
        changes["decoder_start_token_id"] = 0
    return transformers.AutoConfig.for_model(kind, **changes)


def shallow(kind: str) -> Any:
    """A classifier of images, whose widths depend on each other in too many ways to shrink."""
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    changes: dict[str, Any] = {"architectures": ["ForImageClassification"]}
    changes["id2label"] = {0: "no", 1: "yes"}
    if isinstance(defaults.get("depths"), list | tuple):
        changes["depths"] = [min(depth, 2) for depth in defaults["depths"]]
    if defaults.get("num_hidden_layers"):
        changes["num_hidden_layers"] = 2
    return transformers.AutoConfig.for_model(kind, **changes)


def verdict(kind: str) -> str:
    try:
        config = shallow(kind) if kind in IMAGE_KINDS else shrunk(kind)
        model = new_model(config, with_weights=False)
    except Exception as error:
        raise InputError(f"transformers cannot build it: {error}") from error

    if kind in IMAGE_KINDS:
        side = getattr(config, "image_size", 224)
        import_pretrained(model, None, [side if side in range(400) else 224] * 2 + [3])
        return "imports, and classifies images"
    facts = import_pretrained(model, seq=48)[1]

    if facts.fixed_length:
        return "imports; every row is padded to `--seq`"
    if not facts.packs:
        return "imports; one document a row"
    return "imports, and packs documents"


def try_import(kind: str, answer: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    try:
        answer.send(verdict(kind))
    except (InputError, RuntimeError) as error:
        print(f"{kind}: {error}"[:400], flush=True)
        causes = (cause for words, cause in CAUSES.items() if re.search(words, str(error)))
        answer.send(next(causes, "torch.export or Plait lacks one of its ops"))


def verdict_apart(kind: str) -> str:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=try_import, args=(kind, theirs))
    process.start()
    process.join()
    if ours.poll():
        return str(ours.recv())
    return "the importer fails" if process.exitcode == 1 else TOO_LARGE


def read_table(page: str) -> dict[str, str]:
    rows = re.findall(
        r"^\| (.*) \| \d+ \| (.*) \|$", page.partition(BEGIN)[2].partition(END)[0], re.M
    )
    return {kind: outcome for outcome, kinds in rows for kind in kinds.split(", ")}


def write_table(page: str, outcomes: dict[str, str]) -> str:
    lines = [
        f"| with transformers {transformers.__version__} | count | `model_type` |",
        "| --- | --- | --- |",
    ]
    for outcome in sorted(
        set(outcomes.values()), key=lambda x: (not x.startswith("imports"), x.startswith("not"), x)
    ):
        kinds = sorted(kind for kind in outcomes if outcomes[kind] == outcome)
        lines.append(f"| {outcome} | {len(kinds)} | {', '.join(kinds)} |")
    return page.partition(BEGIN)[0] + BEGIN + "\n".join(lines) + "\n" + END + page.partition(END)[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "kinds", nargs="*", default=sorted(TEXT_KINDS | IMAGE_KINDS), metavar="MODEL_TYPE"
    )
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")

    for kind in parser.parse_args().kinds:
        outcome = verdict_apart(kind)
        print(f"{kind}: {outcome}", flush=True)
        page = PAGE.read_text()
        PAGE.write_text(write_table(page, read_table(page) | {kind: outcome}))


if __name__ == "__main__":
    main()
