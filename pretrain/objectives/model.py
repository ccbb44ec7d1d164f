"""The model that is pretrained: a Hugging Face masked language model, and an objective's heads."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pretrain.arrays import Batch
from pretrain.errors import require
from pretrain.metrics import Term
from pretrain.model.architectures import architecture_of, longest_row, takes_segments, transformed
from pretrain.model.attention import Kernels
from pretrain.model.encoder import Encoder
from pretrain.model.export import ConfigSource
from pretrain.model.extra_weights import ExtraWeights
from pretrain.model.hf_io import HEADS_FILE, add_pooler, load_model
from pretrain.model.own_forward import OwnForward, has_final_states
from pretrain.model.sampled_softmax import VocabularySample
from pretrain.model.saved_files import find_file
from pretrain.objectives.base import Objective
from pretrain.objectives.helper import HelperModel
from pretrain.objectives.mlm import PLAIN_MLM, MLMLoss
from pretrain.tokenization.export import save_tokenizer

_HEADS_FORMAT = "1"


class MaskedLM(nn.Module):
    def __init__(self, hf_model: Any, objective: Objective = PLAIN_MLM) -> None:
        super().__init__()
        self.hf_model, self.objective, self.extra_weights = hf_model, objective, ExtraWeights()
        self.config_source = ConfigSource.of_new_model(hf_model.config)
        self.heads: Any = nn.ModuleDict(objective.heads(hf_model))
        self.helpers: dict[str, HelperModel] = {}  # by loss
        self.new_weights: list[str] = []  # of a trained model's head, where its files lack one
        self.head_factor = 1.0  # of the learning rate
        self.terms = [
            Term(loss.key("loss"), loss.key("targets"), weight)
            for loss, weight in objective.losses.items()
        ]
        self.takes_padding = all(loss.takes_padding for loss in objective.losses)
        self.kernels = Kernels()
        self.use(self.kernels)

    @property
    def rate_factors(self) -> dict[nn.Parameter, float]:
        new = (each for name, each in self.hf_model.named_parameters() if name in self.new_weights)
        return dict.fromkeys([*self.heads.parameters(), *new], self.head_factor)

    def use(self, kernels: Kernels) -> None:
        kind = architecture_of(self.hf_model.config).own_encoder or Encoder
        self.kernels, self.final_states = kernels, kind(self.hf_model, kernels)
        for head in self.heads.values():
            head.kernels = kernels

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the named sums of each loss that the batch has targets for.

        With no targets in it, a loss is a zero that still reaches every parameter, as DDP needs.
        """
        early = {name: head for name, head in self.heads.items() if head.reads_first_layer}
        if not early:
            return self._sums(batch, self.final_states(batch), self.heads)
        final, first = self.final_states.with_first_layer(batch)
        others = {name: head for name, head in self.heads.items() if name not in early}
        return self._sums(batch, final, others) | self._sums(batch, first, early)

    def _sums(self, batch: Batch, states: Tensor, heads: Any) -> dict[str, Tensor]:
        sums, sample = dict[str, Tensor](), None
        if "sampled_ids" in batch:
            sample = VocabularySample(batch["sampled_ids"], batch["log_chances"])
        for name, head in heads.items():
            head.sample = sample
            own = {key.split("/")[1]: batch[key] for key in batch if key.startswith(f"{name}/")}
            if own:
                places, consulted = own.pop("outputs"), dict[str, Any]()
                if helper := self.helpers.get(name):
                    theirs = helper.final_states(batch)
                    at_places = [theirs.index_select(0, each) for each in places]
                    consulted = {"helper": helper.hf_model, "helper_states": at_places}
                read = [states.index_select(0, each) for each in places]
                found = head(self.hf_model, *read, **own, **consulted)
                sums |= {head.key(quantity): value for quantity, value in found.items()}
        return sums

    def target_logits(self, batch: Batch) -> Tensor:
        """Return the targets' logits in reading order, as [targets, vocabulary]."""
        states = self.final_states(batch).index_select(0, batch[f"{MLMLoss.name}/outputs"][0])
        logits: Tensor = self.hf_model.get_output_embeddings()(transformed(self.hf_model, states))
        return logits

    def save(self, folder: Path, tokenizer: Any) -> None:
        """Save an ordinary Hugging Face model, with the extra heads in a file of their own."""
        trained = {k: v for head in self.heads.values() for k, v in head.as_published().items()}
        others = self.extra_weights.weights | trained
        own = self.hf_model.state_dict()
        for name in [each for each in own if each.endswith(".decoder.bias")]:
            # An untied head has a second bias that is never used. transformers 4 may load either.
            spare = name.replace(".decoder.", ".")
            if spare in own and own[spare].data_ptr() != own[name].data_ptr():
                own[spare] = own[name].clone()
        self.config_source.save(self.hf_model, folder, others | own)
        if weights := self.heads.state_dict():
            save_file(weights, folder / HEADS_FILE, {"heads_format": _HEADS_FORMAT})
        config = self.hf_model.config
        longest = longest_row(config)
        if self.config_source.stated:  # a trained model's tokenizer keeps its own limit
            row_length = getattr(config, "pretraining", {}).get("row_length", 0)
            longest = min(longest, max(int(tokenizer.model_max_length), row_length))
        save_tokenizer(folder, tokenizer, longest, takes_segments(config))

    def restore(self, checkpoint: Path) -> None:
        """Load the weights that `save` wrote."""
        hf_model = self.hf_model
        hf_model.load_state_dict(hf_model.state_dict() | load_model(str(checkpoint)).state_dict())
        # Funnel's loader zeroes the embedding of padding, which the decoder has trained.
        hf_model.load_state_dict(load_file(checkpoint / "model.safetensors"), strict=False)
        self.load_pooler(str(checkpoint))
        self.load_heads(str(checkpoint))

    def load_pooler(self, name: str) -> None:
        if architecture_of(self.hf_model.config).has_pooler and self.hf_model.base_model.pooler:
            add_pooler(self.hf_model, name)

    def load_heads(self, name: str) -> None:
        """Load the heads that a saved model has. The others stay as they are."""
        if path := find_file(name, HEADS_FILE):
            stored, own = load_file(path), self.heads.state_dict()
            for key in stored.keys() & own.keys():
                own[key][: len(stored[key])] = stored[key]  # the vocabulary may have grown


class OwnForwardLM(MaskedLM):
    """A model of a family without a fast path. Its masked-LM loss uses its own logits."""

    def __init__(self, hf_model: Any, objective: Objective = PLAIN_MLM) -> None:
        others = [loss for loss in objective.losses if loss is not MLMLoss]
        decoder = hf_model.get_output_embeddings()
        width = getattr(hf_model.config, "hidden_size", None)
        has_states = bool(others) and has_final_states(hf_model)
        for loss in others:
            require(
                has_states
                and not (loss.shares_decoder and getattr(decoder, "in_features", 0) != width),
                f"This {hf_model.config.model_type} model cannot take the {loss.name} loss, which "
                f"reads its final states{' through its decoder' * loss.shares_decoder}. Use "
                "objective=mlm with recipe=classic.",
            )
        self._run = OwnForward(hf_model, with_states=has_states)
        super().__init__(hf_model, objective)
        self.takes_padding = False

    def use(self, kernels: Kernels) -> None:
        self._run.use(kernels)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        logits, states = self._run(batch, batch[f"{MLMLoss.name}/outputs"][0])
        labels = batch[f"{MLMLoss.name}/labels"]
        sums = {
            "loss": cross_entropy(logits.float(), labels, reduction="sum"),
            "correct": (logits.argmax(dim=-1) == labels).sum(),
        }
        others = {name: head for name, head in self.heads.items() if name != MLMLoss.name}
        return sums if states is None else sums | self._sums(batch, states, others)

    def target_logits(self, batch: Batch) -> Tensor:
        return self._run(batch, batch[f"{MLMLoss.name}/outputs"][0])[0]


def masked_lm(hf_model: Any, objective: Objective = PLAIN_MLM) -> MaskedLM:
    kind = MaskedLM if architecture_of(hf_model.config).transform else OwnForwardLM
    return kind(hf_model, objective)
