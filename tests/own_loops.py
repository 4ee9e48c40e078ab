"""Small models, and the plain PyTorch loops that `plait.parallelize` is compared with."""

import importlib.util
from pathlib import Path

import torch
from torch import nn

import plait
from harness import DEVICE

HERE = {"device": DEVICE, "precision": "fp32", "threads": 1}
EXAMPLES = Path(__file__).parents[1] / "examples/python"


class Regressor(nn.Module):
    def __init__(self, width=13):
        super().__init__()
        self.first = nn.Linear(4, width)
        self.last = nn.Linear(width, 3)

    def forward(self, x):
        return self.last(self.first(x).tanh())


def regression_batch(rows):
    return torch.randn(rows, 4), torch.randn(rows, 3)


def squared_error(model, batch):
    x, y = batch
    return nn.functional.mse_loss(model(x), y)


def regress(model, optimizer=None, **settings):
    optimizer = optimizer or plait.SGD(0.1)
    return plait.parallelize(
        model, regression_batch(5), loss=squared_error, optimizer=optimizer, **HERE | settings
    )


def tiny_language_model():
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    sizes = {"hidden_size": 24, "intermediate_size": 37, "num_attention_heads": 3}
    config = GPTNeoXConfig(vocab_size=67, num_hidden_layers=2, tie_word_embeddings=True, **sizes)
    return GPTNeoXForCausalLM(config)


def text_batch(rows, length):
    """Padded on the right, to uneven lengths."""
    ids = torch.randint(67, [rows, length])
    mask = torch.arange(length) < torch.randint(2, length + 1, [rows, 1])
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": ids.where(mask, -100)}


def plain_steps(model, batches, optimizer, loss_of=None, clip=torch.inf, rate=None):
    """Trains the model, and returns each step's loss and gradient norm."""
    figures = []
    for step, batch in enumerate(batches):
        for group in optimizer.param_groups if rate else []:
            group["lr"] = rate(step)
        optimizer.zero_grad()
        loss = loss_of(model, batch) if loss_of else model(**batch).loss
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()
        figures.append((loss.item(), norm.item()))
    return figures


def gan_example():
    spec = importlib.util.spec_from_file_location("gan", EXAMPLES / "gan.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def plain_gan_steps(gan, batches):
    example = gan_example()

    def adam(network):
        return torch.optim.Adam(network.parameters(), 2e-3, betas=(0.5, 0.99))

    parts = [
        ("critic", example.critic_loss, adam(gan.critic), 1),
        ("penalty", example.gradient_penalty, adam(gan.critic), 16),
        ("generator", example.generator_loss, adam(gan.generator), 1),
    ]
    return [
        {
            name: plain_steps(gan, [batch], optimizer, loss_of)[0][0]
            for name, loss_of, optimizer, every in parts
            if step % every == 0
        }
        for step, batch in enumerate(batches)
    ]


def assert_same_weights(actual, expected, tolerance=2e-5):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=tolerance)


def ids(rows, length):
    return torch.randint(67, [rows, length])


def bag_of_words():
    return nn.Sequential(nn.Embedding(67, 8), nn.Linear(8, 8))


def assert_trains_alike(model, batches, loss=None, **layout):
    engine = plait.parallelize(
        model.eval(), batches[0], loss=loss, optimizer=plait.SGD(0.1), **HERE | layout
    )
    actual = [(engine.step(batch), engine.grad_norm) for batch in batches]
    expected = plain_steps(model, batches, torch.optim.SGD(model.parameters(), 0.1), loss)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    assert_same_weights(engine.state_dict(), model.state_dict())
    return engine
