"""The heads that some objectives add. They are saved beside the stock model, not in it."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pretrain.arrays import Batch
from pretrain.model.fused_loss import vocabulary_loss
from pretrain.objectives.span_boundaries import LONGEST_SPAN

HEADS_FILE = "heads.safetensors"
_HEADS_FORMAT = "1"
_PLACE_WIDTH = 200


class PairHead(nn.Module):
    """BERT's pooler, and a choice of two."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        width = stock.config.hidden_size
        self.pooler, self.classifier = nn.Linear(width, width), nn.Linear(width, 2)

    def forward(self, states: Tensor, batch: Batch, decoder: nn.Linear) -> Tensor:
        pooled = self.pooler(states.index_select(0, batch["pair_outputs"])).tanh()
        logits, answers = self.classifier(pooled).float(), batch["pair_answers"]
        correct = (logits.argmax(dim=-1) == answers).sum()
        return torch.stack([cross_entropy(logits, answers, reduction="sum"), correct])


class BoundaryHead(nn.Module):
    """SpanBERT's. It shares the decoder's weights, and has a bias of its own."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        width, decoder = stock.config.hidden_size, stock.get_output_embeddings()
        self.places = nn.Embedding(LONGEST_SPAN, _PLACE_WIDTH)
        self.transform = nn.Sequential(
            *(
                module
                for inputs in (2 * width + _PLACE_WIDTH, width)
                for module in (nn.Linear(inputs, width), nn.GELU(), nn.LayerNorm(width, eps=1e-12))
            )
        )
        start = torch.zeros(len(decoder.weight)) if decoder.bias is None else decoder.bias
        self.bias = nn.Parameter(start.detach().clone())

    def forward(self, states: Tensor, batch: Batch, decoder: nn.Linear) -> Tensor:
        around = [states.index_select(0, batch[f"{side}_outputs"]) for side in ("left", "right")]
        read = self.transform(torch.cat([*around, self.places(batch["span_places"])], dim=-1))
        return vocabulary_loss(read, decoder.weight, self.bias, batch["boundary_answers"])


HEADS = {"pair": PairHead, "boundary": BoundaryHead}


def new_heads(stock: Any, names: tuple[str, ...]) -> nn.ModuleDict:
    return nn.ModuleDict({name: HEADS[name](stock) for name in names})


def save_heads(folder: Path, heads: nn.ModuleDict) -> None:
    if heads:
        save_file(heads.state_dict(), folder / HEADS_FILE, {"heads_format": _HEADS_FORMAT})


def load_heads(folder: Path, heads: nn.ModuleDict) -> None:
    """Those that the folder has. The others stay new."""
    if (folder / HEADS_FILE).exists():
        stored, own = load_file(folder / HEADS_FILE), heads.state_dict()
        for name in stored.keys() & own.keys():
            own[name][: len(stored[name])] = stored[name]  # the vocabulary may have grown
