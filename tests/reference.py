"""The reference: transformers on one process, in fp32, under a plain PyTorch loop.

torch and transformers take seconds to import, so only the functions that need them do.
"""

import json
from pathlib import Path

from harness import NO_LABEL, task_of, write_config


def libraries():
    import torch
    import transformers

    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return torch, transformers


def _task(folder):
    return task_of(json.loads((Path(folder) / "config.json").read_text()))


def _auto_class(folder):
    _, transformers = libraries()
    return {
        "causal_lm": transformers.AutoModelForCausalLM,
        "seq2seq": transformers.AutoModelForSeq2SeqLM,
        "masked_lm": transformers.AutoModelForMaskedLM,
        "classification": transformers.AutoModelForSequenceClassification,
    }[_task(folder)]


def new_model(folder):
    """The model that the folder's config.json describes, as transformers initializes it."""
    torch, transformers = libraries()
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder)
    return _auto_class(folder).from_config(config, attn_implementation="eager")


def perturb(model, spread=0.2):
    """Adds noise to every weight, enough that biases, norms and attention all matter."""
    torch, _ = libraries()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=spread)
    return model


def write_model(folder, config, dtype="float32", **save_options):
    """Saves perturbed weights."""
    torch, _ = libraries()
    model = new_model(write_config(folder, config))
    if not getattr(model.config, "scale_decoder_outputs", True):
        # T5 1.1 has a head of its own, which transformers keeps apart only if the weights do.
        model.lm_head.weight = torch.nn.Parameter(torch.zeros_like(model.lm_head.weight))
    perturb(model).to(getattr(torch, dtype)).save_pretrained(folder, **save_options)

    # transformers has saved the config with its defaults filled in and its old keys renamed.
    return write_config(folder, config)


def open_model(folder, unused=()):
    """Opens a folder in fp32, without dropout. Its weights must be those that the model needs."""
    torch, _ = libraries()
    model, report = _auto_class(folder).from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    faults = {key for keys in report.values() for key in keys}
    assert not faults - set(unused), report
    return model.eval()


def row_loss(model, task, row):
    """The summed loss of one row, which runs alone and so needs no padding, and its label count."""
    torch, _ = libraries()
    inputs = {key: row[key] for key in ("input_ids", "token_type_ids") if key in row}
    labels = [row["label"]] if task == "classification" else row.get("labels", row["input_ids"])
    count = sum(label != NO_LABEL for label in (labels[1:] if task == "causal_lm" else labels))
    if count == 0:
        return 0, 0
    tensors = {key: torch.tensor([value]) for key, value in (inputs | {"labels": labels}).items()}
    return model(**tensors).loss * count, count


def train_reference(
    model,
    rows,
    *,
    steps,
    batch,
    lr=5e-5,
    lr_schedule="linear",
    warmup=0,
    optimizer="adamw",
    betas=(0.9, 0.999),
    eps=1e-8,
    weight_decay=0.0,
    clip=1.0,
):
    """Trains an opened model as `plait train --no-shuffle --no-pack` would; returns the metrics."""
    torch, transformers = libraries()
    task = task_of(model.config.to_dict() | {"architectures": [type(model).__name__]})
    groups = [
        {
            "params": [p for p in model.parameters() if p.ndim > 1],
            "weight_decay": weight_decay,
        },
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    if optimizer == "adamw":
        update = torch.optim.AdamW(groups, lr=lr, betas=betas, eps=eps)
    else:
        update = torch.optim.SGD(groups, lr=lr)
    name = "constant_with_warmup" if lr_schedule == "constant" else lr_schedule
    schedule = transformers.get_scheduler(name, update, warmup, steps)

    batches = [rows[begin : begin + batch] for begin in range(0, len(rows), batch)]
    metrics = []
    for step in range(steps):
        parts = [row_loss(model, task, row) for row in batches[step % len(batches)]]
        loss = sum(loss for loss, _ in parts) / sum(count for _, count in parts)
        update.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), clip or float("inf"))
        rate = schedule.get_last_lr()[0]
        metrics.append(
            {
                "step": step + 1,
                "loss": loss.item(),
                "grad_norm": norm.item(),
                "lr": rate,
            }
        )
        update.step()
        schedule.step()
    return metrics


def assert_same_training(actual, expected, start, unused=()):
    """Each weight of the opened model `actual` has moved from `start` as that of `expected` has."""
    torch, _ = libraries()
    got, before = actual.state_dict(), start.state_dict()
    for name, want in expected.state_dict().items():
        if name in unused:
            continue
        move = (want - before[name]).abs().max().item()
        torch.testing.assert_close(
            got[name],
            want,
            atol=1e-3 * move + 1e-7,
            rtol=1e-6,
            msg=lambda m, n=name: f"{n}: {m}",
        )
