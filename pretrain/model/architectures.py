"""The architectures that can be trained, and what each can take."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import gelu

from pretrain.errors import require
from pretrain.settings.train import LONGEST_ROW


class Architecture(NamedTuple):
    name: str
    dropouts: tuple[str, ...]  # its config's names for the rates
    has_segments: bool
    has_pooler: bool = False  # BERT's, through which its classifiers read [CLS]
    counts_from_padding: bool = False  # its first position is the padding id plus one


_BERT_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")
ARCHITECTURES = {
    "bert": Architecture("BERT", _BERT_DROPOUTS, True, has_pooler=True),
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


def check_trainable(name: str, config: Any) -> None:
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


Step = Callable[[Tensor], Tensor]


class EncoderLayer(NamedTuple):
    heads: int
    query: Step
    key: Step
    value: Step
    merge: Step
    attention_norm: Step
    expand: Step
    activation: Step
    contract: Step
    output_norm: Step


_BERT_LAYER = attrgetter(
    *(f"attention.self.{name}" for name in ("query", "key", "value")),
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "intermediate.intermediate_act_fn",
    "output.dense",
    "output.LayerNorm",
)


_DISTILBERT_LAYER = attrgetter(
    *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
    "sa_layer_norm",
    "ffn.lin1",
    "ffn.activation",
    "ffn.lin2",
    "output_layer_norm",
)


def layers_of(stock: Any) -> list[EncoderLayer]:
    """Of a model with BERT's kind of layer, which ModernBERT has not."""
    heads, base = stock.config.num_attention_heads, stock.base_model
    if stock.config.model_type == "distilbert":
        return [EncoderLayer(heads, *_DISTILBERT_LAYER(layer)) for layer in base.transformer.layer]
    return [EncoderLayer(heads, *_BERT_LAYER(layer)) for layer in base.encoder.layer]


def transformed(stock: Any, states: Tensor) -> Tensor:
    """From a final state to what the decoder reads."""
    match stock.config.model_type:
        case "bert":
            steps = [stock.cls.predictions.transform]
        case "modernbert":
            steps = [stock.head]
        case "distilbert":
            steps = [stock.vocab_transform, stock.activation, stock.vocab_layer_norm]
        case _:
            steps = [stock.lm_head.dense, gelu, stock.lm_head.layer_norm]
    for step in steps:
        states = step(states)
    return states
