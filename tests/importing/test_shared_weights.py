"""Weights that are read twice or by unusual ops, under the passes that cut weights up."""

import pytest
import torch
from torch import nn
from torch.nn import functional


class OneNormForAll(nn.Module):
    """One term of the norm's gradient is partial along tp, and the other is whole."""

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(128)
        self.embed, self.query, self.out = nn.Linear(4, 128), nn.Linear(128, 256), nn.Linear(256, 4)

    def forward(self, x):
        heads = self.query(self.norm(self.embed(x))).unflatten(2, (2, 128))
        query = self.norm(heads).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(query, query, query)
        return functional.mse_loss(self.out(mixed.transpose(1, 2).flatten(2)), x)


@pytest.mark.parametrize("zero", [2, 3])
def test_a_weight_with_whole_and_partial_terms_under_zero(engine, zero):
    torch.manual_seed(0)
    model, inputs = OneNormForAll(), {"x": torch.randn(5, 3, 4)}
    layout = {"dp": 2, "tp": 2, "zero": zero}
    engine.assert_imports(model, lambda model, inputs: model(**inputs), inputs, layout)


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(23, 12)
        self.left, self.right = (nn.Parameter(torch.randn(12, 12) / 3) for _ in range(2))
        self.head = nn.Linear(12, 23)


def product_of_weights(model, x):
    return model.head(x @ (model.left @ model.right))


def normalized_head(model, x):
    return functional.linear(x, functional.normalize(model.head.weight), model.head.bias)


def bias_read_twice(model, x):
    return model.head(x + model.head.bias[:12])


@pytest.mark.parametrize(
    ("logits", "frozen"),
    [
        (product_of_weights, []),
        (product_of_weights, ["left", "right"]),
        (product_of_weights, ["head.weight"]),
        (normalized_head, []),
        (bias_read_twice, []),
    ],
)
def test_tiles_leave_the_result_as_it_is(engine, logits, frozen):
    def loss(model, inputs):
        scores = logits(model, model.words(inputs["ids"]))
        return functional.cross_entropy(scores.flatten(0, 1), inputs["labels"].flatten())

    torch.manual_seed(0)
    model = Tables()
    for name in frozen:
        model.get_parameter(name).requires_grad_(False)
    inputs = {name: torch.randint(23, (5, 7)) for name in ("ids", "labels")}
    engine.assert_imports(model, loss, inputs, {"tiles": 4})
