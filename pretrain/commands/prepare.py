"""`prepare`: fill the cache with the vocabulary, tokens and boundaries, and describe the corpus."""

from typing import Any

from pretrain.data.corpus import Corpus, prepare_corpus
from pretrain.data.knowledge import Knowledge, check_files
from pretrain.data.masking_plan import MaskingPlan, plan_masking
from pretrain.model.saved import load_tokenizer
from pretrain.reports.summary import show_corpus
from pretrain.reports.terminal import show_facts
from pretrain.settings import TrainSettings


def named_tokenizer(settings: TrainSettings) -> Any | None:
    name = settings.model.from_pretrained or settings.tokenizer.name
    return load_tokenizer(name) if name else None


def prepared(settings: TrainSettings) -> Corpus:
    check_files(settings.masking)  # before a long tokenisation
    return prepare_corpus(settings.data, named_tokenizer(settings), settings.tokenizer.vocab_size)


def planned(settings: TrainSettings, corpus: Corpus) -> MaskingPlan:
    knowledge = Knowledge(settings.masking, corpus.tokenizer, lambda: corpus.tokens)
    return plan_masking(knowledge, corpus.vocabulary, corpus.tokens, training=True)


def run(settings: TrainSettings) -> None:
    corpus = prepared(settings)
    plan = planned(settings, corpus)
    show_corpus(corpus)
    show_facts(plan.coverage.items())
