"""Adding the words of `tokenizer.new_words` to a tokenizer and to its model."""

import logging
from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken
from torch import Tensor

from pretrain.config.train import TrainSettings
from pretrain.corpus.text import Text
from pretrain.model.vocabulary_tables import change_vocabulary
from pretrain.ownership import file_in_a_job
from pretrain.readers.word_lists import list_file, read_lexicon
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.characters import HAN, kind_table
from pretrain.tokenization.domain_words import domain_words
from pretrain.tokenization.export import mark_as_changed
from pretrain.tokenization.saved import load_tokenizer

_SETTING = "tokenizer.new_words"

logger = logging.getLogger(__name__)


def with_new_words(tokenizer: Any, settings: TrainSettings) -> Any:
    """Make each listed or mined word one token, unless it is one already. The old ids stay."""
    if count := settings.tokenizer.words_to_mine:
        text = Text.find("data.train", settings.data.train, settings.data)
        words = domain_words(text, tokenizer, count)
    else:
        words = read_lexicon(list_file(_SETTING, str(settings.tokenizer.new_words)), _SETTING)
    backend_tokenizer, new = text_tokenizer(tokenizer), dict[str, AddedToken]()
    for word in words:
        pieces = backend_tokenizer.encode(f" {word}").ids
        if len(pieces) > 1 or pieces == [tokenizer.unk_token_id]:
            spaced = all(kind_table()[ord(word[end])] != HAN for end in (0, -1))
            spelling = (
                backend_tokenizer.normalizer.normalize_str(word)
                if backend_tokenizer.normalizer
                else word
            )
            new.setdefault(spelling, AddedToken(word, single_word=spaced, lstrip=spaced))
    if tokenizer.add_tokens(list(new.values())):
        mark_as_changed(tokenizer, tokenizer)
    return tokenizer


def write_new_words(path: Path, extended: Any, settings: TrainSettings) -> None:
    """List the words that were added, in a file that `tokenizer.new_words` can read."""
    known = len(load_tokenizer(str(settings.named_tokenizer), settings.tokenizer.lowercase))
    added = sorted(extended.added_tokens_decoder.items())
    with (file := file_in_a_job(path)).write() as unfinished:
        lines = (f"{token.content}\n" for index, token in added if index >= known)
        unfinished.write_text("".join(lines), encoding="utf-8")
    logger.info("The new words are listed in %s.", file.path)


def embed_new_words(hf_model: Any, original: Any, extended: Any) -> None:
    """Start each new word's weights as the mean of those of the pieces that it used to be."""
    backend_tokenizer, known = text_tokenizer(original), set(original.get_vocab().values())
    pieces = {
        index: backend_tokenizer.encode(f" {token.content}").ids
        for index, token in extended.added_tokens_decoder.items()
        if index not in known
    }

    def grown(rows: Tensor) -> Tensor:
        added = max(0, len(extended) - len(rows))
        rows = torch.cat([rows, rows.new_zeros(added, *rows.shape[1:])])
        for index, own in pieces.items():
            rows[index] = rows[own].mean(dim=0)
        return rows

    change_vocabulary(hf_model, grown)
