"""The model that is pretrained: a stock masked language model, and an objective's heads."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from pretrain.arrays import Batch
from pretrain.metrics import Term
from pretrain.model.architectures import ARCHITECTURES, longest_row, transformed
from pretrain.model.attention import Kernels
from pretrain.model.encoder import Encoder
from pretrain.model.hf_io import HEADS_FILE, add_pooler, model_folder
from pretrain.model.tokenizer_io import save_tokenizer
from pretrain.objectives.base import Objective
from pretrain.objectives.mlm import PLAIN_MLM, MLMLoss

_HEADS_FORMAT = "1"


class MaskedLM(nn.Module):
    def __init__(self, stock: Any, objective: Objective = PLAIN_MLM) -> None:
        super().__init__()
        self.stock, self.objective = stock, objective
        self.heads: Any = nn.ModuleDict({loss.name: loss(stock) for loss in objective.losses})
        self.terms = [
            Term(loss.key("loss"), loss.key("targets"), weight)
            for loss, weight in objective.losses.items()
        ]
        self.use(Kernels())

    def use(self, kernels: Kernels) -> None:
        kind = ARCHITECTURES[self.stock.config.model_type].own_encoder or Encoder
        self.final_states = kind(self.stock, kernels)
        for head in self.heads.values():
            head.fast_math = kernels.fast_math

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The named sums of each loss that the batch has targets for.

        With no targets in it, a loss is a zero that still reaches every parameter, as DDP needs.
        """
        states, sums = self.final_states(batch), dict[str, Tensor]()
        for name, head in self.heads.items():
            own = {key.split("/")[1]: batch[key] for key in batch if key.startswith(f"{name}/")}
            if own:
                read = [states.index_select(0, each) for each in own.pop("outputs")]
                found = head(self.stock, *read, **own)
                sums |= {head.key(quantity): value for quantity, value in found.items()}
        return sums

    def target_logits(self, batch: Batch) -> Tensor:
        """[targets, vocabulary], in reading order."""
        states = self.final_states(batch).index_select(0, batch[f"{MLMLoss.name}/outputs"][0])
        logits: Tensor = self.stock.get_output_embeddings()(transformed(self.stock, states))
        return logits

    def save(self, folder: Path, tokenizer: Any) -> None:
        """The heads go in a file of their own, so that the rest is an ordinary model."""
        self.stock.save_pretrained(folder)
        if weights := self.heads.state_dict():
            save_file(weights, folder / HEADS_FILE, {"heads_format": _HEADS_FORMAT})
        save_tokenizer(folder, tokenizer, longest_row(self.stock.config))

    def load_heads(self, name: str) -> None:
        """Those that the saved model has, and its pooler. The others stay as they are."""
        if getattr(self.stock.base_model, "pooler", None):
            add_pooler(self.stock, name)
        if (path := model_folder(name) / HEADS_FILE).exists():
            stored, own = load_file(path), self.heads.state_dict()
            for key in stored.keys() & own.keys():
                own[key][: len(stored[key])] = stored[key]  # the vocabulary may have grown
