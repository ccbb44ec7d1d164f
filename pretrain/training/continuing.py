"""The defaults that follow from the model that a run continues."""

from typing import NamedTuple

from pretrain.model.architectures import architecture_of, rate_for_width, width_of
from pretrain.model.extra_weights import is_sentence_transformer
from pretrain.model.hf_io import load_config, remote_code

_TINY_RATE = 1e-3
_START_SHARE = 0.5
_WIDEST_UNDER_MUON = 256  # above it, Muon has not been checked, and takes most of a step on a CPU
# Without a fast path, these are known to give the states that the bag-of-words loss reads.
_WITH_FINAL_STATES = (
    *("big_bird", "camembert", "data2vec-text", "deberta", "deberta-v2", "electra", "ernie"),
    *("esm", "longformer", "megatron-bert", "mpnet", "roberta-prelayernorm", "roformer"),
    "xlm-roberta-xl",
)


class Defaults(NamedTuple):
    recipe: str
    learning_rate: float
    start_share: float = 0.0  # under `transfer`


def defaults_for(name: str, keeps_vocabulary: bool, trust_remote_code: bool) -> Defaults:
    """Choose a recipe, and a rate that falls from 1e-3 at a width of 128 to 7e-5 at 768."""
    with remote_code(trust_remote_code):
        config = load_config(name)
        is_fast, width = bool(architecture_of(config).transform), width_of(config)
    rate = rate_for_width(_TINY_RATE, width)
    if not (is_fast or config.model_type in _WITH_FINAL_STATES):
        return Defaults("classic", rate)
    if keeps_vocabulary and is_sentence_transformer(name):
        return Defaults("embedding", rate)
    if (getattr(config, "embedding_size", None) or width) != width:  # as ALBERT's decoder is
        return Defaults("classic", rate)
    if width > _WIDEST_UNDER_MUON:
        return Defaults("adapt", rate)
    # A model that `train` has made is usually continued in order to move on from it.
    is_published = not hasattr(config, "pretraining")
    return Defaults("transfer", rate, _START_SHARE if is_published and keeps_vocabulary else 0.0)
