"""The architectures that can be trained, and what each can take."""

from typing import Any, NamedTuple

from pretrain.errors import require
from pretrain.objectives.base import OBJECTIVES
from pretrain.settings.train import LONGEST_ROW, TrainSettings


class Architecture(NamedTuple):
    name: str
    dropouts: tuple[str, ...]  # its config's names for the rates
    has_segments: bool
    counts_from_padding: bool = False  # its first position is the padding id plus one


_BERT_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")
ARCHITECTURES = {
    "bert": Architecture("BERT", _BERT_DROPOUTS, True),
    "roberta": Architecture("RoBERTa", _BERT_DROPOUTS, True, counts_from_padding=True),
    "xlm-roberta": Architecture("XLM-R", _BERT_DROPOUTS, True, counts_from_padding=True),
    "distilbert": Architecture("DistilBERT", ("dropout", "attention_dropout"), False),
    "modernbert": Architecture(
        "ModernBERT", ("embedding_dropout", "attention_dropout", "mlp_dropout"), False
    ),
}
# These can be scored and fine-tuned, and number their positions as RoBERTa does.
_LIKE_ROBERTA = ("camembert", "data2vec-text", "longformer", "luke", "mpnet", "xlm-roberta-xl")


def first_position(config: Any) -> int:
    family = ARCHITECTURES.get(config.model_type)
    counts_from_padding = (
        family.counts_from_padding if family else config.model_type in _LIKE_ROBERTA
    )
    return config.pad_token_id + 1 if counts_from_padding else 0


def longest_row(config: Any) -> int:
    return int(getattr(config, "max_position_embeddings", LONGEST_ROW) - first_position(config))


def check_length(setting: str, length: int, name: str, config: Any) -> None:
    require(
        length <= (positions := longest_row(config)),
        f"{setting} is {length}, but {name} has {positions} positions. "
        f"Set {setting}={positions} or less.",
    )


def check_vocabulary(vocab_size: int, name: str, config: Any) -> None:
    require(
        vocab_size <= config.vocab_size,
        f"The tokenizer of {name} has {vocab_size} tokens, but the model has "
        f"{config.vocab_size} embeddings. Save the model with the tokenizer it was trained with.",
    )


def check_objective(model_type: str, objective: str) -> None:
    family = ARCHITECTURES[model_type]
    others = ", ".join(name for name, each in OBJECTIVES.items() if each.segments == 1)
    require(
        family.has_segments or OBJECTIVES[objective].segments == 1,
        f"objective={objective} tells a row's parts apart by segment embeddings, and "
        f"{family.name} has none. It can take {others}.",
    )


def check_fit(name: str, config: Any, vocab_size: int, settings: TrainSettings) -> None:
    require(
        config.model_type in ARCHITECTURES,
        f"{name} is a {config.model_type} model. The ones that can be trained further are "
        f"{', '.join(family.name for family in ARCHITECTURES.values())}.",
    )
    require(
        not getattr(config, "is_decoder", False)
        and getattr(config, "position_embedding_type", "absolute") == "absolute",
        f"{name} is a decoder, or has relative positions, and cannot be trained further here.",
    )
    check_objective(config.model_type, settings.objective.name)
    check_length("data.max_length", settings.data.max_length, name, config)
    check_vocabulary(vocab_size, name, config)
