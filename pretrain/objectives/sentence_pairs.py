"""Next-sentence and sentence-order prediction: a label at [CLS] for the row's two segments."""

import logging
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import AutoModelForPreTraining

from pretrain.arrays import IGNORED, Batch, Ints, places
from pretrain.boundaries.sources import BoundarySources
from pretrain.config.train import TrainSettings
from pretrain.corpus.splits import Split
from pretrain.data.collate import Targets
from pretrain.data.rows import Examples, Rows, laid_out, unset
from pretrain.data.sentence_pairs import Pairing, SentencePairs
from pretrain.errors import require
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import Masked
from pretrain.metrics import Metrics, Totals
from pretrain.model.architectures import architecture_of
from pretrain.model.hf_io import load_as
from pretrain.objectives.base import Illustration, Loss, Objective
from pretrain.objectives.mlm import MLMLoss
from pretrain.seeding import Keys

_SHORTEST_ROW = 5
_METRIC_NAMES = {"targets": "pairs", "negatives": "negative_pairs"}

logger = logging.getLogger(__name__)


class PairLoss(Loss):
    """BERT's pooler, and a choice of two: 0 for a genuine pair, 1 for a foreign or swapped one."""

    name = "pair"
    takes_padding = True
    compared = ("pair_accuracy",)
    _is_published = False

    def __init__(self, hf_model: Any) -> None:
        super().__init__(hf_model)
        width = hf_model.config.hidden_size
        self.pooler, self.classifier = nn.Linear(width, width), nn.Linear(width, 2)

    def start_from(self, name: str, hf_model: Any) -> None:
        """Take the next-sentence head that Google's BERTs, and many made from them, carry."""
        if architecture_of(hf_model.config).has_pooler:
            model, missing, _ = load_as(AutoModelForPreTraining, "a model", name)
            if not any("pooler" in key or "seq_relationship" in key for key in missing):
                self.pooler, self.classifier = model.bert.pooler.dense, model.cls.seq_relationship
                self._is_published = True

    def as_published(self) -> dict[str, Tensor]:
        parts = {"bert.pooler.dense": self.pooler, "cls.seq_relationship": self.classifier}
        named = {f"{n}.{k}": v for n, part in parts.items() for k, v in part.state_dict().items()}
        return named if self._is_published else {}

    @classmethod
    def targets(cls, rows: Rows) -> Targets:
        return Targets.at(rows["pair_labels"])

    def forward(self, hf_model: Any, states: Tensor, labels: Tensor) -> dict[str, Tensor]:
        logits = self.classifier(self.pooler(states).tanh()).float()
        return {
            "loss": cross_entropy(logits, labels, reduction="sum"),
            "correct": (logits.argmax(dim=-1) == labels).sum(),
        }

    @classmethod
    def key(cls, quantity: str) -> str:
        return _METRIC_NAMES.get(quantity, super().key(quantity))

    @classmethod
    def counts(cls, batch: Batch) -> dict[str, int]:
        return super().counts(batch) | {cls.key("negatives"): int(batch["pair/labels"].sum())}

    @classmethod
    def metrics(cls, totals: Totals) -> Metrics:
        if metrics := super().metrics(totals):
            metrics["pair_negative_share"] = totals.mean(cls.key("negatives"), cls.key("targets"))
        return metrics

    @classmethod
    def summary_line(cls, metrics: Metrics) -> tuple[str, str]:
        return "Pairs", (
            f"loss {metrics['pair_loss']:.3f}, accuracy {metrics['pair_accuracy']:.1%}; "
            f"{metrics['pair_negative_share']:.1%} are negative"
        )

    @classmethod
    def caption(cls, row: Rows, position: int, token: Callable[[int], str]) -> str:
        return "" if row["pair_labels"][position] == IGNORED else "the pair's label"


class NextSentence(Objective):
    own_losses = (MLMLoss, PairLoss)
    segments, reads_sentences = 2, True
    pairing: ClassVar[Pairing] = Pairing.NEXT_SENTENCE
    needs_even_pairs: ClassVar[bool] = True  # or else uneven ones are only warned of

    def check(self, settings: TrainSettings) -> None:
        super().check(settings)
        require(
            settings.data.max_length >= _SHORTEST_ROW,
            f"objective={self.name} needs a data.max_length of at least {_SHORTEST_ROW}.",
        )

    def pairings(self, row_keys: Keys) -> Ints:
        return np.full(len(row_keys), self.pairing)

    def source(
        self, split: Split, boundaries: BoundarySources, training: bool
    ) -> tuple[SentencePairs, dict[str, str]]:
        pairs = SentencePairs(split, boundaries.token_decoder, self.pairings)
        foreign = self.pairing == Pairing.NEXT_SENTENCE
        if split.tokens.has_pairs and training:
            logger.warning(
                "objective=%s draws pairs of its own, so each pair of %s is read as one text of "
                "consecutive sentences. To train on the pairs as they are, set objective=mlm.",
                *(self.name, split.name),
            )
        return pairs, {"Pairs": pairs.account(foreign, training and self.needs_even_pairs)}

    def rows(self, examples: Examples, masked: Masked, length: int, ids: Vocabulary) -> Rows:
        assert examples.pair_labels is not None
        are_seconds = places(examples.per_row) > 0
        rows = laid_out(examples.documents, masked, examples.per_row, length, ids, are_seconds)
        del rows["sides"]  # which only a corpus of pairs has
        labels = unset(rows, "labels")
        labels[:, 0] = examples.pair_labels
        return rows | {"pair_labels": labels}

    def illustrations(self, keys: Keys) -> list[Illustration]:
        return [Illustration(self.name, keys[:1], in_two=True, pair_label=0)]


class SentenceOrder(NextSentence):
    pairing = Pairing.SENTENCE_ORDER
