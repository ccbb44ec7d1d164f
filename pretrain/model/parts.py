"""Where each family of stock models keeps its parts."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import embedding, gelu

from pretrain.data.collate import Batch
from pretrain.model.architectures import first_position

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


def transform_of(stock: Any) -> Step:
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
    return partial(_in_turn, steps)


def _in_turn(steps: list[Step], states: Tensor) -> Tensor:
    for step in steps:
        states = step(states)
    return states


def embed(stock: Any, batch: Batch) -> Tensor:
    """Without the dropout that follows."""
    tables = stock.base_model.embeddings
    words: nn.Embedding = tables.word_embeddings
    # A sparse gradient is added straight to the decoder's. On a GPU, making it would stall.
    decoder = stock.get_output_embeddings()
    sparse = decoder is not None and words.weight is decoder.weight and words.weight.is_cpu
    summed = embedding(batch["input_ids"], words.weight, words.padding_idx, sparse=sparse)
    if "token_type_ids" in batch:
        summed = summed + tables.token_type_embeddings(batch["token_type_ids"])
    elif hasattr(tables, "token_type_embeddings"):
        summed = summed + tables.token_type_embeddings.weight[0]
    positions = tables.position_embeddings(batch["position_ids"] + first_position(stock.config))
    normed: Tensor = tables.LayerNorm(summed + positions)
    return normed
