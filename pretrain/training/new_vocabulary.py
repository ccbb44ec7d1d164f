"""Putting a trained model's layers under a new vocabulary, for `tokenizer.replace`."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pretrain.corpus.splits import Corpus
from pretrain.masking.documents import Vocabulary
from pretrain.model.architectures import first_position
from pretrain.model.vocabulary_tables import change_vocabulary
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.training.embeddings import latent_semantics

_ROLES = ("pad", "unk", "cls", "sep", "mask")
_NOISE = 0.3  # which tells apart tokens that always occur together

logger = logging.getLogger(__name__)


def replace_vocabulary(hf_model: Any, old_tokenizer: Any, corpus: Corpus) -> None:
    """Start a token as the mean of its old pieces, or else from the documents that it is in."""
    pieces = _old_pieces(old_tokenizer, corpus)
    unread = [index for index, own in enumerate(pieces) if not own]
    ordinary = Vocabulary.from_tokenizer(old_tokenizer).ordinary_ids
    logger.info(
        "Of the %s new tokens, %s start from the model's own, and %s from the text.",
        *(f"{count:,}" for count in (len(pieces), len(pieces) - len(unread), len(unread))),
    )

    def changed(old: Tensor) -> Tensor:
        rows = torch.stack([old[own or [0]].mean(dim=0) for own in pieces])
        if unread:
            rows[unread] = _from_the_text(old[ordinary], corpus, unread)
        return rows

    change_vocabulary(hf_model, changed)
    _renumber_special_tokens(hf_model, old_tokenizer, corpus.tokenizer)


def _old_pieces(old_tokenizer: Any, corpus: Corpus) -> list[list[int]]:
    """Return the old ids that spell each new token, or none where the old tokenizer cannot."""
    tokenizer, old, new = (
        corpus.tokenizer,
        TokenDecoder(old_tokenizer),
        TokenDecoder(corpus.tokenizer),
    )
    texts = [new.text(np.array([index])) for index in range(len(tokenizer))]
    ordinary = Vocabulary.from_tokenizer(old_tokenizer).ordinary_ids.tolist()
    whole = {old.text(np.array([index])): [index] for index in reversed(ordinary)}
    encodings = old.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    pieces = [
        [] if "\ufffd" in text or old.unknown_id in found.ids else whole.get(text, found.ids)
        for text, found in zip(texts, encodings, strict=True)
    ]
    for role in _ROLES:
        theirs = getattr(old_tokenizer, f"{role}_token_id")
        pieces[getattr(tokenizer, f"{role}_token_id")] = [] if theirs is None else [theirs]
    return pieces


def _from_the_text(old: Tensor, corpus: Corpus, ids: list[int]) -> Tensor:
    """Return rows with the old ones' mean and length. A bias follows the token's frequency."""
    mean = old.mean(dim=0)
    if old.ndim == 1:
        log_prior = torch.from_numpy(corpus.log_prior).float()
        return mean + log_prior[ids] - log_prior.mean()
    placed = normalize(torch.from_numpy(latent_semantics(corpus.train, old.shape[1])[ids]).float())
    directions = normalize(
        placed - placed.mean(dim=0) + _NOISE * normalize(torch.randn_like(placed))
    )
    length: Tensor = (old - mean).norm(dim=1).median()
    return mean + directions * length


def _renumber_special_tokens(hf_model: Any, old_tokenizer: Any, tokenizer: Any) -> None:
    config, before = hf_model.config.get_text_config(), first_position(hf_model.config)
    roles = {"bos": "cls", "eos": "sep"} | {role: role for role in _ROLES}
    for name, role in roles.items():
        if getattr(config, f"{name}_token_id", None) is not None:
            setattr(config, f"{name}_token_id", getattr(tokenizer, f"{role}_token_id"))
    for module in hf_model.modules():
        if getattr(module, "padding_idx", None) == old_tokenizer.pad_token_id:
            module.padding_idx = tokenizer.pad_token_id
    positions = getattr(
        getattr(hf_model.base_model, "embeddings", None), "position_embeddings", None
    )
    # RoBERTa numbers its positions from the padding's id on.
    if (shift := before - first_position(config)) and isinstance(positions, nn.Embedding):
        positions.weight.data = torch.cat(
            [positions.weight.data[shift:], positions.weight.data[-shift:]]
        )
