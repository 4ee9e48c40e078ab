"""GPT-2 and Llama in plain PyTorch, shaped as the tensor parallel and pipelining APIs need.

Projections that share an input are one matrix, so that a split layer has one all-reduce.
"""

import torch
from torch import nn
from torch.nn import functional

from workload import Workload

ROTARY_BASE = 10_000  # transformers' defaults, which the workload's config leaves as they are
RMS_EPSILON = 1e-6


def new_norm(work: Workload) -> nn.Module:
    if work.family == "gpt2":
        return nn.LayerNorm(work.embed)
    return nn.RMSNorm(work.embed, eps=RMS_EPSILON)


class GPT2Block(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.head_dim = work.embed // work.heads
        self.attention_norm = new_norm(work)
        self.qkv = nn.Linear(work.embed, 3 * work.embed)
        self.merge = nn.Linear(work.embed, work.embed)
        self.mlp_norm = new_norm(work)
        self.up = nn.Linear(work.embed, 4 * work.embed)
        self.down = nn.Linear(4 * work.embed, work.embed)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # [batch, seq, heads, 3, head_dim]
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, 3, self.head_dim))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(3))
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class Rotary(nn.Module):
    def __init__(self, seq: int, head_dim: int) -> None:
        super().__init__()
        rates = ROTARY_BASE ** -(torch.arange(0, head_dim, 2) / head_dim)
        angles = torch.outer(torch.arange(seq), rates)
        self.cos = nn.Buffer(angles.cos(), persistent=False)
        self.sin = nn.Buffer(angles.sin(), persistent=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """x: [batch, heads, seq, head_dim]"""
        low, high = x.chunk(2, -1)
        turned = [low * self.cos - high * self.sin, high * self.cos + low * self.sin]
        return torch.cat(turned, -1).type_as(x)


class LlamaBlock(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.head_dim = work.embed // work.heads
        self.readers = work.heads // work.kv_heads
        projected = (work.heads + 2 * work.kv_heads) * self.head_dim
        self.attention_norm = new_norm(work)
        self.qkv = nn.Linear(work.embed, projected, bias=work.family == "qwen2")
        self.rotate = Rotary(work.seq, self.head_dim)
        self.merge = nn.Linear(work.embed, work.embed, bias=False)
        self.mlp_norm = new_norm(work)
        self.up = nn.Linear(work.embed, 2 * work.mlp, bias=False)
        self.down = nn.Linear(work.mlp, work.embed, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # [batch, seq, kv_heads, readers + 2, head_dim]
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, self.readers + 2, self.head_dim))
        parts = qkv.split([self.readers, 1, 1], dim=3)
        query, key, value = (part.flatten(2, 3).transpose(1, 2) for part in parts)
        heads = functional.scaled_dot_product_attention(
            self.rotate(query), self.rotate(key), value, is_causal=True, enable_gqa=True
        )
        x = x + self.merge(heads.transpose(1, 2).flatten(2))

        gate, up = self.up(self.mlp_norm(x)).chunk(2, -1)  # each rank's part has both halves
        return x + self.down(functional.silu(gate) * up)


class Decoder(nn.Module):
    """A pipeline stage sets the parts that it does not run to None."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        is_gpt2 = work.family == "gpt2"
        block = GPT2Block if is_gpt2 else LlamaBlock
        self.words = nn.Embedding(work.vocab, work.embed)
        self.positions = nn.Embedding(work.seq, work.embed) if is_gpt2 else None
        self.blocks = nn.Sequential(*(block(work) for _ in range(work.layers)))
        self.norm = new_norm(work)
        self.head = nn.Linear(work.embed, work.vocab, bias=False)
        self.head.weight = self.words.weight

        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.words is not None:
            # A compiled block fails on a sum over ranks that no op has yet waited for.
            x = self.words(x)
            x = x.clone() if self.positions is None else x + self.positions.weight
        x = self.blocks(x)
        return x if self.head is None else self.head(self.norm(x).flatten(0, 1))


def next_token_loss(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """logits: [batch * seq, vocab]. Shifting the labels instead of them saves a large copy."""
    labels = functional.pad(tokens[:, 1:], (0, 1), value=-100)
    return functional.cross_entropy(logits.float(), labels.flatten())
