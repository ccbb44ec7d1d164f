"""Starting one attention head of a BERT as a matcher of a pair's two texts.

Each token attends to its like in the other text, or else to [CLS]. The head writes which it was to
the first layer's last dimension, where the shared-token loss reads it. Gradient descent alone finds
such a head slowly, and in a fine-tune not at all. Only weights change: the architecture is stock.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pretrain.arrays import Ints
from pretrain.model.encoder import shows_first_layer

_SAMPLES, _NARROWEST_HEAD = 16_384, 16
_SEGMENT_LENGTH = 0.4  # of a word's embedding
# In units of a token's likeness to itself. The other text gains this, and its own loses it, so a
# token prefers [CLS] to itself, and a like token in the other text to [CLS].
_OTHER_TEXT = 0.3
_SHARPNESS = 16.0  # the attention logit for one such unit
_SIGNAL = 3.0  # what a match adds to the last dimension


def is_new_to_pairs(hf_model: Any) -> bool:
    """Return whether it is a BERT whose second segment is still zero, as a new one's starts."""
    config = hf_model.config
    if not (
        config.model_type == "bert" and shows_first_layer(config) and config.type_vocab_size > 1
    ):
        return False
    has_room = config.hidden_size // config.num_attention_heads >= _NARROWEST_HEAD
    return has_room and not hf_model.bert.embeddings.token_type_embeddings.weight[1].any()


@torch.no_grad()
def start_matching(hf_model: Any, counts: Ints, cls_id: int) -> None:
    """Overwrite the first layer's last head. `counts` are those of the tokens in the text."""
    tables, attention = hf_model.bert.embeddings, hf_model.bert.encoder.layer[0].attention
    words, positions = tables.word_embeddings.weight, tables.position_embeddings.weight
    size = words.shape[1] // hf_model.config.num_attention_heads
    chance = torch.Generator().manual_seed(0)
    ids = torch.multinomial(
        torch.from_numpy(counts).double().sqrt(), _SAMPLES, True, generator=chance
    )
    places = torch.randint(len(positions), (_SAMPLES,), generator=chance)
    is_cls, sides = torch.arange(_SAMPLES) % 16 == 1, torch.arange(_SAMPLES) % 2
    ids[is_cls], places[is_cls], sides[is_cls] = cls_id, 0, 0

    # The segments differ, and [CLS] stands out, in two directions that the text uses little.
    plain, width = (words[ids] + positions[places]).double(), words.shape[1]
    drawn = torch.randn(width, size, generator=chance, dtype=torch.float64)
    used = _moments(plain, 0.01) + plain.var()  # LayerNorm takes away the mean of the dimensions
    spare = torch.linalg.solve(used, drawn[:, :2]).T.float()
    spare[1] -= spare[0] * (spare[0] @ spare[1]) / (spare[0] @ spare[0])
    spare, segments = normalize(spare) * words[ids].norm(dim=1).mean(), tables.token_type_embeddings
    segments.weight[1] = segments.weight[0] + _SEGMENT_LENGTH * spare[0]
    words[cls_id] += spare[1]
    states = tables.LayerNorm(words[ids] + positions[places] + segments(sides))

    # A token's code is a projection of its embedding, which is first whitened to spread it out.
    centred = (words[ids] - words[ids].mean(dim=0)).double()
    whitened = centred @ torch.linalg.inv(torch.linalg.cholesky(_moments(centred, 0.3))).T
    codes = normalize(whitened @ torch.linalg.qr(drawn[:, 2:]).Q).float() * ~is_cls[:, None]
    side = (2 * sides - 1) * ~is_cls * _OTHER_TEXT**0.5
    gain = (_SHARPNESS * size**0.5) ** 0.5
    head, own = slice(-size, None), attention.self
    _fit(own.query, head, states, gain * torch.column_stack([codes, side, torch.ones(_SAMPLES)]))
    _fit(own.key, head, states, gain * torch.column_stack([codes, -side, is_cls]))
    own.value.weight[head] *= 0.1
    own.value.bias[head] = 0
    _fit(own.value, slice(-1, None), states, 0.5 - is_cls[:, None].float())
    attention.output.dense.weight[:, -1] = 0
    attention.output.dense.weight[-1, -1] = _SIGNAL


def _moments(vectors: Tensor, ridge: float) -> Tensor:
    """Return the vectors' second moments, with a share of their mean added to the diagonal."""
    moments = vectors.T @ vectors / len(vectors)
    return moments + ridge * moments.diag().mean() * torch.eye(len(moments))


def _fit(linear: nn.Linear, outputs: slice, states: Tensor, wanted: Tensor) -> None:
    """Set some of a layer's outputs by ridge regression."""
    mean, inputs = states.mean(dim=0), (states - states.mean(dim=0)).double()
    products = inputs.T @ wanted.double() / len(inputs)
    weight = torch.linalg.solve(_moments(inputs, 1e-3), products).T.float()
    linear.weight[outputs], linear.bias[outputs] = weight, wanted.mean(dim=0) - weight @ mean
