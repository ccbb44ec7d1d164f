"""A frozen second model that a loss may consult, such as a teacher."""

from typing import Any, Self

import torch
from torch import Tensor

from pretrain.arrays import Batch
from pretrain.errors import require
from pretrain.model.architectures import architecture_of, check_length
from pretrain.model.attention import Kernels
from pretrain.model.encoder import Encoder
from pretrain.model.hf_io import load_model
from pretrain.model.own_forward import OwnForward
from pretrain.tokenization.saved import config_and_tokenizer


class HelperModel:
    """A frozen model. As it is no `nn.Module`, its owner neither trains nor saves it."""

    def __init__(self, hf_model: Any) -> None:
        self.hf_model = hf_model.eval().requires_grad_(False)
        architecture = architecture_of(hf_model.config)
        self._encoder: Any = None
        if architecture.transform:
            self._encoder = (architecture.own_encoder or Encoder)(self.hf_model, Kernels())
        else:
            self._own_forward = OwnForward(self.hf_model, with_states=True)

    @classmethod
    def named(cls, name: str, tokenizer: Any, row_length: int) -> Self:
        config, own_tokenizer = config_and_tokenizer(name)
        require(
            own_tokenizer.get_vocab() == tokenizer.get_vocab(),
            f"The helper model {name} has another vocabulary than this run. Set "
            f"tokenizer.name={name}.",
        )
        check_length("data.max_length", row_length, name, config)
        with torch.random.fork_rng():  # for a head that its files lack
            return cls(load_model(name))

    @torch.no_grad()
    def final_states(self, batch: Batch) -> Tensor:
        """Return its last hidden states at the batch's outputs."""
        if self.hf_model.device != batch["input_ids"].device:
            self.hf_model.to(batch["input_ids"].device)
        no_targets = batch["outputs"][:0]
        states: Any = (
            self._encoder(batch) if self._encoder else self._own_forward(batch, no_targets)[1]
        )
        return torch.as_tensor(states)
