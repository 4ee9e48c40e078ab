"""Tiny models of images and their data, and the reference for them: transformers in fp32."""

import copy
import itertools
import json
import random

import numpy as np
from PIL import Image

from harness import write_config
from reference import libraries, perturb

CLASSES = ["ant", "bee", "cat"]

# Heights that no number of ranks divides, and channels that none does. Of a run's many inputs to
# ReLU, one may be so near 0 that a CPU's rounding decides its gradient, so this has none.
RESNET = {
    "model_type": "resnet",
    "architectures": ["ResNetForImageClassification"],
    "embedding_size": 5,
    "hidden_sizes": [13, 22],
    "depths": [2, 1],
    "hidden_act": "silu",
    "id2label": dict(enumerate(CLASSES)),
}
CROPPING = {
    "feature_extractor_type": "ConvNextFeatureExtractor",
    "size": 43,
    "crop_pct": 0.875,
    "resample": 3,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}

_ENCODER = {
    "hidden_size": 18,
    "intermediate_size": 23,
    "num_hidden_layers": 3,
    "num_attention_heads": 3,
    "patch_size": 4,
}
VIT = _ENCODER | {"model_type": "vit", "image_size": [14, 8], "id2label": dict(enumerate(CLASSES))}
STRETCHING = {"image_processor_type": "ViTImageProcessor", "size": {"height": 14, "width": 8}}

IMAGE_TOKEN = 4
LLAVA = {
    "model_type": "llava",
    "image_token_index": IMAGE_TOKEN,
    "vision_config": _ENCODER | {"image_size": 12},
    "text_config": {
        "vocab_size": 61,
        "hidden_size": 24,
        "intermediate_size": 29,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 64,
    },
}
CLIP = {"image_processor_type": "CLIPImageProcessor", "size": 12, "crop_size": 12}


def write_image(path, seed):
    """Noise of a random size, with a tint of its own."""
    draw = np.random.default_rng(seed)
    pixels = draw.random((*draw.integers(20, 70, 2), 3)) * draw.random(3) * 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)
    return path


def write_folder(folder, each=5):
    """Returns (path, class) in the order in which Plait reads classes of one size."""
    examples = []
    for seed, (index, label) in enumerate(itertools.product(range(each), range(len(CLASSES)))):
        name = f"{index}.{'png' if seed % 2 else 'jpg'}"
        examples.append((write_image(folder / CLASSES[label] / name, seed), label))
    return examples


def _auto_class(config):
    _, transformers = libraries()
    if config.model_type == "llava":
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForImageClassification


def write_model(folder, config, processor, **save_options):
    """Saves random weights and running statistics, large enough that all of them matter."""
    torch, transformers = libraries()
    torch.manual_seed(0)
    parsed = transformers.AutoConfig.from_pretrained(write_config(folder, config))
    model = perturb(_auto_class(parsed).from_config(parsed), spread=0.1)
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.add_(torch.rand_like(buffer), alpha=0.3)
    model.save_pretrained(folder, **save_options)
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return write_config(folder, config)


def open_model(folder):
    """The folder must have the weights that the model needs, and no others."""
    torch, transformers = libraries()
    model, report = _auto_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def pixels_of(folder, paths):
    libraries()
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    processor = AutoImageProcessor.from_pretrained(folder, backend="pil")
    images = [Image.open(path).convert("RGB") for path in paths]
    return processor(images, return_tensors="pt")["pixel_values"]


def even_parts(items, parts):
    return [list(part) for part in np.array_split(np.array(items, dtype=int), parts)]


def train_reference(model, groups_of_step, summed_loss, *, steps, lr):
    """Plain SGD. Each group of rows runs alone, and so has statistics of its own.

    `summed_loss(group)` also returns its number of labels. The running statistics become the mean
    of what the groups make of them, which for one group is what PyTorch makes.
    """
    torch, _ = libraries()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(trained, lr=lr)
    metrics = []
    for step in range(steps):
        before, parts = copy.deepcopy(dict(model.named_buffers())), []
        optimizer.zero_grad()
        for group in filter(None, groups_of_step(step)):
            model.load_state_dict(before, strict=False)
            loss, count = summed_loss(group)
            if loss.requires_grad:  # a row without an image may meet no trained weight
                loss.backward()
            parts.append((loss.item(), count, copy.deepcopy(dict(model.named_buffers()))))

        labels = sum(count for _, count, _ in parts)
        for name, buffer in model.named_buffers():
            if "running" in name:
                buffer.copy_(sum(count / labels * buffers[name] for _, count, buffers in parts))
        gradients = [each.grad.div_(labels) for each in trained if each.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients).item()
        loss = sum(loss for loss, _, _ in parts) / labels
        metrics.append({"step": step + 1, "loss": loss, "grad_norm": norm, "lr": lr})
        optimizer.step()
    return metrics


def write_captions(folder, count=9):
    """Rows of token ids with one image token. The third has no image, and two share one."""
    draw = random.Random(0)
    rows = []
    for index in range(count):
        ids = [draw.randrange(5, 61) for _ in range(draw.randint(3, 12))]
        rows.append({"input_ids": ids})
        if index != 2:
            ids.insert(draw.randrange(3), IMAGE_TOKEN)
            rows[-1]["image"] = write_image(folder / f"{index % 7}.png", index % 7).name
    return rows
