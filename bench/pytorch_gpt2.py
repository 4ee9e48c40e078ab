"""GPT-2 in plain PyTorch, shaped as the tensor parallel and pipelining APIs need."""

import torch
from torch import nn
from torch.nn import functional

from workload import Workload


class Block(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.head_dim = work.embed // work.heads
        self.attention_norm = nn.LayerNorm(work.embed)
        self.qkv = nn.Linear(work.embed, 3 * work.embed)
        self.merge = nn.Linear(work.embed, work.embed)
        self.mlp_norm = nn.LayerNorm(work.embed)
        self.up = nn.Linear(work.embed, 4 * work.embed)
        self.down = nn.Linear(4 * work.embed, work.embed)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # [batch, seq, heads, 3, head_dim]: a split by heads keeps one matmul and one all-reduce.
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, 3, self.head_dim))
        query, key, value = (part.transpose(1, 2) for part in qkv.unbind(3))
        heads = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(heads.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class GPT2(nn.Module):
    """A pipeline stage sets the parts that it does not run to None."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.words = nn.Embedding(work.vocab, work.embed)
        self.positions = nn.Embedding(work.seq, work.embed)
        self.blocks = nn.Sequential(*(Block(work) for _ in range(work.layers)))
        self.norm = nn.LayerNorm(work.embed)
        self.head = nn.Linear(work.embed, work.vocab, bias=False)
        self.head.weight = self.words.weight

        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.words is not None:
            x = self.words(x) + self.positions.weight
        x = self.blocks(x)
        return x if self.head is None else self.head(self.norm(x).flatten(0, 1))


def next_token_loss(logits: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """logits: [batch * seq, vocab]. Shifting the labels instead of them saves a large copy."""
    labels = functional.pad(tokens[:, 1:], (0, 1), value=-100)
    return functional.cross_entropy(logits.float(), labels.flatten())
