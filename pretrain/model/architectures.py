"""The table of architectures that can be trained: where each keeps its parts, and what it takes."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import gelu

from pretrain.errors import require, require_choice
from pretrain.model import modernbert
from pretrain.model.initialisation import initialise_locally
from pretrain.settings.train import LONGEST_ROW, ModelSettings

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


class Architecture(NamedTuple):
    name: str
    # Of a stock masked language model: the steps from a final state to what the decoder reads.
    transform: Callable[[Any], list[Step]]
    # Of a stock base model: the parts of each layer, for `Encoder`, unless it has its own.
    layers: Callable[[Any], Any] = lambda base: map(_BERT_LAYER, base.encoder.layer)
    own_encoder: type | None = None
    dropouts: tuple[str, ...] = ("hidden_dropout_prob", "attention_probs_dropout_prob")
    has_segments: bool = True
    has_pooler: bool = False  # BERT's, through which its classifiers read [CLS]
    rotary: bool = False  # its positions rotate pairs of a head's dimensions
    counts_from_padding: bool = False  # its first position is the padding id plus one
    # If `model.architecture` can make a new one: its own config values, and its initialisation.
    new_config: Callable[[ModelSettings, Any], dict[str, Any]] | None = None
    initialise_locally: Callable[[Any], None] | None = None


def _roberta_transform(stock: Any) -> list[Step]:
    return [stock.lm_head.dense, gelu, stock.lm_head.layer_norm]


ARCHITECTURES = {
    "bert": Architecture(
        "BERT",
        lambda stock: [stock.cls.predictions.transform],
        has_pooler=True,
        new_config=lambda shape, _: {"intermediate_size": 4 * shape.width},
        initialise_locally=initialise_locally,
    ),
    "roberta": Architecture("RoBERTa", _roberta_transform, counts_from_padding=True),
    "xlm-roberta": Architecture("XLM-R", _roberta_transform, counts_from_padding=True),
    "distilbert": Architecture(
        "DistilBERT",
        lambda stock: [stock.vocab_transform, stock.activation, stock.vocab_layer_norm],
        lambda base: map(_DISTILBERT_LAYER, base.transformer.layer),
        dropouts=("dropout", "attention_dropout"),
        has_segments=False,
    ),
    "modernbert": Architecture(
        "ModernBERT",
        lambda stock: [stock.head],
        own_encoder=modernbert.ModernEncoder,
        dropouts=("embedding_dropout", "attention_dropout", "mlp_dropout"),
        has_segments=False,
        rotary=True,
        new_config=modernbert.new_config,
    ),
}
# These can be scored and fine-tuned, and number their positions as RoBERTa does.
_LIKE_ROBERTA = ("camembert", "data2vec-text", "longformer", "luke", "mpnet", "xlm-roberta-xl")


def transformed(stock: Any, states: Tensor) -> Tensor:
    for step in ARCHITECTURES[stock.config.model_type].transform(stock):
        states = step(states)
    return states


def first_position(config: Any) -> int:
    known = ARCHITECTURES.get(config.model_type)
    counts_from_padding = known.counts_from_padding if known else config.model_type in _LIKE_ROBERTA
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
        f"{', '.join(known.name for known in ARCHITECTURES.values())}.",
    )
    require(
        not getattr(config, "is_decoder", False)
        and getattr(config, "position_embedding_type", "absolute") == "absolute",
        f"{name} is a decoder, or has relative positions, and cannot be trained further here.",
    )


def check_new_model(shape: ModelSettings) -> None:
    makeable = tuple(name for name, known in ARCHITECTURES.items() if known.new_config)
    require_choice("model.architecture", shape.architecture, makeable)
    known = ARCHITECTURES[shape.architecture]
    require(
        not known.rotary or shape.width // shape.heads % 2 == 0,
        f"{known.name}'s heads must be of an even width: change model.width or model.heads.",
    )
