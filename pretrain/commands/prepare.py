"""`prepare`: build the vocabulary and the token cache, and describe the corpus."""

from pretrain.data.corpus import Corpus, prepare_corpus
from pretrain.model.saved import load_tokenizer
from pretrain.reports.summary import show_corpus
from pretrain.settings import TrainSettings


def prepared(settings: TrainSettings) -> Corpus:
    name = settings.model.from_pretrained or settings.tokenizer.name
    tokenizer = load_tokenizer(name) if name else None
    return prepare_corpus(settings.data, tokenizer, settings.tokenizer.vocab_size)


def run(settings: TrainSettings) -> None:
    show_corpus(prepared(settings))
