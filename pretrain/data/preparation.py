"""From a run's settings to its corpus, with the tokenizer that they name or one trained for it."""

from typing import Any

from pretrain.data.corpus import Corpus, prepare_corpus
from pretrain.data.knowledge import check_files
from pretrain.model.families import check_fit
from pretrain.model.new_words import with_new_words
from pretrain.model.saved import load_config, load_tokenizer
from pretrain.settings.train import TrainSettings


def named_tokenizer(settings: TrainSettings) -> Any | None:
    name = settings.model.from_pretrained or settings.tokenizer.name
    if name is None:
        return None
    tokenizer = load_tokenizer(name)
    if settings.model.from_pretrained:
        check_fit(name, load_config(name), len(tokenizer), settings)
    if settings.tokenizer.new_words:
        return with_new_words(tokenizer, settings.tokenizer.new_words)
    return tokenizer


def prepared(settings: TrainSettings) -> Corpus:
    check_files(settings.masking)  # before a long tokenisation
    return prepare_corpus(settings.data, named_tokenizer(settings), settings.tokenizer)
