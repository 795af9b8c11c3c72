# mypy: disable-error-code="import, misc"
"""A small transformer that predicts a text's next byte, as one worker of transformer.yaml:

    psd-launch -c transformer.yaml --run-dir DIR -- python3 transformer.py [TEXT]

TEXT is any file of a few kilobytes or more; by default, the source of Python's argparse.
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from psd_client import exit_on_error
from psd_client.torch import Worker

CONTEXT, WIDTH, HEADS, LAYERS = 32, 64, 4, 2


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, bias=False, batch_first=True)
        self.mlp_norm = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(),
                                 nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        normed = self.attention_norm(x)
        x = x + self.attention(normed, normed, normed, attn_mask=mask, need_weights=False)[0]
        return x + self.mlp(self.mlp_norm(x))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        for embedding in self.tokens, self.positions:
            nn.init.normal_(embedding.weight, std=0.05)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, 256, bias=False)
        self.head.weight = self.tokens.weight
        self.register_buffer("mask", torch.full((CONTEXT, CONTEXT), -math.inf).triu(1))

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """The logits of each next byte, as [row, byte value, position]."""
        x = self.tokens(text) + self.positions.weight
        for block in self.blocks:
            x = block(x, self.mask)
        return self.head(self.norm(x)).transpose(1, 2)


class Windows(torch.utils.data.Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """Pieces of a text, each with the bytes that follow. Their starts are shifted at random."""

    def __init__(self, text: torch.Tensor) -> None:
        self.text = text

    def __len__(self) -> int:
        return len(self.text) // CONTEXT - 1

    def __getitem__(self, row: int) -> tuple[torch.Tensor, torch.Tensor]:
        start = row * CONTEXT + int(torch.randint(CONTEXT, ()))
        window = self.text[start:start + CONTEXT + 1]
        return window[:-1], window[1:]


@exit_on_error()
def main(file: Path) -> None:
    text = torch.tensor(list(file.read_bytes()))
    cut = len(text) * 9 // 10
    dataset, held_out = Windows(text[:cut]), text[cut:].unfold(0, CONTEXT + 1, CONTEXT)
    torch.manual_seed(1)  # Every worker declares the same first values.
    model = Transformer()

    def score(rows: torch.Tensor) -> dict[str, Any]:
        logits, following = model(held_out[rows, :-1]), held_out[rows, 1:]
        loss = cross_entropy(logits, following)
        return {"loss": loss, "accuracy": (logits.argmax(1) == following).float().mean(),
                "bits_per_byte": loss / math.log(2)}

    with Worker(model, rows=len(dataset), validation=(len(held_out), score), metric="accuracy",
                means=["bits_per_byte"]) as worker:
        for window, following in worker.loader(dataset, num_workers=1):
            loss = cross_entropy(model(window), following)
            loss.backward()
            worker.push(loss)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else argparse.__file__))
