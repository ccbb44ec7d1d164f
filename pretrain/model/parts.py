"""Where a stock model keeps each of its parts."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import embedding

from pretrain.model.batch import Batch

Step = Callable[[Tensor], Tensor]


class Layer(NamedTuple):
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


class Parts(NamedTuple):
    embed: Callable[[Batch], Tensor]  # without the dropout that follows
    layers: list[Layer]
    transform: Step  # from a final state to what the decoder reads
    decoder: nn.Linear


def parts_of(stock: Any) -> Parts:
    tables = stock.base_model.embeddings

    words, decoder = tables.word_embeddings, stock.get_output_embeddings()

    def embed(batch: Batch) -> Tensor:
        # A sparse gradient is added straight to the decoder's. On a GPU, making it would stall.
        sparse = words.weight is decoder.weight and words.weight.is_cpu
        summed = embedding(batch["input_ids"], words.weight, words.padding_idx, sparse=sparse)
        summed = summed + tables.token_type_embeddings.weight[0]
        normed: Tensor = tables.LayerNorm(
            summed + tables.position_embeddings(batch["position_ids"])
        )
        return normed

    layers = [
        Layer(
            stock.config.num_attention_heads,
            layer.attention.self.query,
            layer.attention.self.key,
            layer.attention.self.value,
            layer.attention.output.dense,
            layer.attention.output.LayerNorm,
            layer.intermediate.dense,
            layer.intermediate.intermediate_act_fn,
            layer.output.dense,
            layer.output.LayerNorm,
        )
        for layer in stock.base_model.encoder.layer
    ]
    return Parts(embed, layers, stock.cls.predictions.transform, decoder)
