"""Loading the model that a run continues, and fitting it to the run's vocabulary and rows."""

import logging
from copy import deepcopy
from typing import Any

import torch

from pretrain.config.train import TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.model.architectures import architecture_of, first_position, longest_row
from pretrain.model.extra_weights import ExtraWeights
from pretrain.model.hf_io import load_config, load_masked_lm
from pretrain.seeding import key
from pretrain.tokenization.saved import load_tokenizer
from pretrain.training.new_vocabulary import replace_vocabulary
from pretrain.training.new_words import embed_new_words

logger = logging.getLogger(__name__)


def trained_model(
    name: str, settings: TrainSettings, corpus: Corpus
) -> tuple[Any, ExtraWeights, list[str]]:
    """Return the model, what else its files hold, and the names of the weights that they lack."""
    torch.manual_seed(key(settings.seed, "weights"))  # for a head that the checkpoint lacks
    dropouts = architecture_of(load_config(name)).dropouts
    loaded = load_masked_lm(name, to_train=True, **dict.fromkeys(dropouts, settings.model.dropout))
    hf_model, extra_weights = loaded.model, ExtraWeights.of(name, loaded)
    if settings.tokenizer.replace:
        replace_vocabulary(hf_model, load_tokenizer(name, settings.tokenizer.lowercase), corpus)
    elif settings.tokenizer.new_words:
        original = load_tokenizer(name, settings.tokenizer.lowercase)
        embed_new_words(hf_model, original, corpus.tokenizer)
    if settings.data.max_length > longest_row(hf_model.config):
        hf_model = _with_more_positions(hf_model, settings.data.max_length)
    bias: Any = getattr(hf_model.get_output_embeddings(), "bias", None)
    if any(each is bias and own in loaded.missing for own, each in hf_model.named_parameters()):
        log_prior = torch.from_numpy(corpus.log_prior)
        bias.data.fill_(log_prior.min())[: len(log_prior)] = log_prior
    if extra_weights.files and "anchor" not in settings.objective.auxiliary:
        logger.warning(
            "%s is a sentence-transformers model, and is exported as one. Without the anchor loss "
            "of recipe=embedding, this run harms its sentence embeddings.",
            name,
        )
    return hf_model, extra_weights, loaded.missing


def _with_more_positions(hf_model: Any, length: int) -> Any:
    """Return it with a longer table of positions, which repeats the old one as in Longformer."""
    config, first = deepcopy(hf_model.config), first_position(hf_model.config)
    logger.info("The model's %d positions are extended to %d.", longest_row(config), length)
    config.max_position_embeddings = first + length
    longer, old = type(hf_model)(config), hf_model.state_dict()
    for name, weight in longer.state_dict(keep_vars=True).items():
        if weight.shape == old[name].shape:
            weight.data.copy_(old[name])
        elif weight.requires_grad:  # or else it is computed, as sine waves are
            places = torch.arange(len(weight))
            places[first:] = first + (places[first:] - first) % (len(old[name]) - first)
            weight.data.copy_(old[name][places])
    return longer
