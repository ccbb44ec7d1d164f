"""The table of architectures with a fast path: where each keeps its parts, and what it takes."""

import re
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn.functional import gelu

from pretrain.config.data import LONGEST_ROW
from pretrain.config.train import ModelSettings
from pretrain.errors import require, require_choice
from pretrain.model import modernbert
from pretrain.model.hf_io import runs_remote_code
from pretrain.model.initialisation import initialise_locally

Step = Callable[[Tensor], Tensor]

_TINY_WIDTH = 128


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
    # Without it there is no fast path, and the model runs through its own `forward`.
    transform: Callable[[Any], list[Step]] | None
    # Of a stock base model: the parts of each layer, for `Encoder`, unless it has its own.
    layers: Callable[[Any], Any] = lambda base: map(_BERT_LAYER, base.encoder.layer)
    own_encoder: type | None = None
    dropouts: tuple[str, ...] = ("hidden_dropout_prob", "attention_probs_dropout_prob")
    has_segments: bool = True
    has_pooler: bool = False  # BERT's, through which its classifiers read [CLS]
    # Of a stock classifier that runs on `Encoder`: from [rows, 1, width] at [CLS] to its logits.
    classify: Callable[[Any, Tensor], Tensor] | None = None
    rotary: bool = False  # its positions rotate pairs of a head's dimensions
    counts_from_padding: bool = False  # its first position is the padding id plus one
    # If `model.architecture` can make a new one: its own config values, and its initialisation.
    new_config: Callable[[ModelSettings, Any], dict[str, Any]] | None = None
    initialise_locally: Callable[[Any], None] | None = None


_ROBERTA = Architecture(
    "RoBERTa",
    lambda hf_model: [hf_model.lm_head.dense, gelu, hf_model.lm_head.layer_norm],
    classify=lambda own, states: own.classifier(states),
    counts_from_padding=True,
)


ARCHITECTURES = {
    "bert": Architecture(
        "BERT",
        lambda hf_model: [hf_model.cls.predictions.transform],
        has_pooler=True,
        classify=lambda own, states: own.classifier(own.dropout(own.base_model.pooler(states))),
        new_config=lambda shape, _: {"intermediate_size": 4 * shape.width},
        initialise_locally=initialise_locally,
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA._replace(name="XLM-R"),
    "distilbert": Architecture(
        "DistilBERT",
        lambda hf_model: [hf_model.vocab_transform, hf_model.activation, hf_model.vocab_layer_norm],
        lambda base: map(_DISTILBERT_LAYER, base.transformer.layer),
        dropouts=("dropout", "attention_dropout"),
        classify=lambda own, x: own.classifier(own.dropout(own.pre_classifier(x[:, 0]).relu())),
        has_segments=False,
    ),
    "modernbert": Architecture(
        "ModernBERT",
        lambda hf_model: [hf_model.head],
        own_encoder=modernbert.ModernEncoder,
        dropouts=("embedding_dropout", "attention_dropout", "mlp_dropout"),
        has_segments=False,
        rotary=True,
        new_config=modernbert.new_config,
    ),
}
# These have no fast path, and number their positions as RoBERTa does.
_LIKE_ROBERTA = (
    "camembert",
    "data2vec-text",
    "longformer",
    "luke",
    "mpnet",
    "xlm-roberta-xl",
    "esm",
    "ibert",
    "roberta-prelayernorm",
    "xmod",
)


def architecture_of(config: Any) -> Architecture:
    if config.model_type in ARCHITECTURES and not runs_remote_code(config):
        return ARCHITECTURES[config.model_type]
    rates = (name for name, value in config.to_dict().items() if type(value) in (int, float))
    return Architecture(
        config.model_type,
        transform=None,
        dropouts=tuple(name for name in rates if re.search("dropout|pdrop", name)),
        has_segments=getattr(config, "type_vocab_size", 0) >= 2,
        counts_from_padding=config.model_type in _LIKE_ROBERTA,
    )


def shape_of(config: Any) -> str:
    depth, width = (getattr(config, name, None) for name in ("num_hidden_layers", "hidden_size"))
    return architecture_of(config).name + (f", {depth} layers, {width} wide" if width else "")


def width_of(config: Any) -> int:
    """Return the hidden size. A family that states none is taken to be like BERT-base."""
    return int(getattr(config, "hidden_size", 768))


def rate_for_width(tiny_rate: float, width: int) -> float:
    """Lower a tiny model's learning rate for a wider one, and round it to one digit."""
    return float(f"{tiny_rate * min(1.0, _TINY_WIDTH / width) ** 1.5:.0e}")


def takes_segments(config: Any) -> bool:
    """Return False only for a family whose `forward` is known to have no `token_type_ids`."""
    architecture = architecture_of(config)
    return architecture.has_segments or not architecture.transform


def transformed(hf_model: Any, states: Tensor) -> Tensor:
    transform = ARCHITECTURES[hf_model.config.model_type].transform
    assert transform
    for step in transform(hf_model):
        states = step(states)
    return states


def first_position(config: Any) -> int:
    return config.pad_token_id + 1 if architecture_of(config).counts_from_padding else 0


def longest_row(config: Any) -> int:
    positions = getattr(config, "max_position_embeddings", None) or -1
    return int(positions - first_position(config)) if positions > 0 else LONGEST_ROW


def check_length(setting: str, length: int, name: str, config: Any) -> None:
    require(
        length <= (positions := longest_row(config)),
        f"{setting} is {length}, but {name} has {positions} positions. "
        f"Set {setting}={positions} or less.",
    )


def check_vocabulary(vocab_size: int, name: str, config: Any) -> None:
    config = config.get_text_config()
    require(
        vocab_size <= config.vocab_size,
        f"The tokenizer of {name} has {vocab_size} tokens, but the model has "
        f"{config.vocab_size} embeddings. Save the model with the tokenizer it was trained with.",
    )


def check_trainable(name: str, config: Any) -> None:
    require(
        config.model_type != "reformer",
        f"{name} is a Reformer, which trains only on lengths that fill its chunks, and seeds its "
        "own dropout, so that no run could be repeated. It can be evaluated, and not trained.",
    )
    require(
        not getattr(config, "is_decoder", False),
        f"{name} is a decoder, whose positions cannot see the text after them. Give an encoder.",
    )
    require(
        not architecture_of(config).transform
        or getattr(config, "position_embedding_type", "absolute") == "absolute",
        f"{name} has relative positions, which transformers no longer gives a {config.model_type}. "
        "If it has code of its own, set model.trust_remote_code=true.",
    )


def check_new_model(shape: ModelSettings) -> None:
    makeable = tuple(name for name, known in ARCHITECTURES.items() if known.new_config)
    require_choice("model.architecture", shape.architecture, makeable)
    known = ARCHITECTURES[shape.architecture]
    require(
        not known.rotary or shape.width // shape.heads % 2 == 0,
        f"{known.name}'s heads must be of an even width: change model.width or model.heads.",
    )
