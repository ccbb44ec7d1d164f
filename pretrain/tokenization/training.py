"""Training a vocabulary of pieces, words, bytes or characters that is the same on every run."""

import logging
import random
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from tokenizers.pre_tokenizers import ByteLevel
from tokenizers.trainers import BpeTrainer, WordPieceTrainer
from transformers import BertTokenizer, PreTrainedTokenizerFast

from pretrain.cache.entries import cached
from pretrain.config.data import USUAL_PIECES, TokenizerSettings
from pretrain.corpus.text import Text
from pretrain.errors import require
from pretrain.files import read_json, write_json
from pretrain.seeding import key
from pretrain.tokenization.pipelines import (
    ROLES,
    SPECIAL_TOKENS,
    characters,
    for_transformers,
    wordpiece,
    words,
)
from pretrain.tokenization.whole_words import is_coded, word_vocabulary

# Merges are learnt from a sample of about this size; the alphabet from all of the text.
SAMPLE_CHARACTERS = 100_000_000
# To BPE a Chinese clause is one word, and the trainer holds every distinct word in memory.
_BPE_SAMPLE_CHARACTERS = 20_000_000

logger = logging.getLogger(__name__)


def trained_tokenizer(text: Text, settings: TokenizerSettings, also: str = "") -> Any:
    """Train a tokenizer, or read it from the cache. What `also` needs is added."""
    settings = replace(settings, kind=_kind_for(text, settings))
    kind, size, cased = settings.kind, settings.vocab_size or USUAL_PIECES, settings.keeps_case

    def build(folder: Path) -> None:
        if kind in ("wordpiece", "bpe"):
            logger.info("Training a vocabulary of %s tokens", f"{size:,}")
        if kind == "bpe":
            _train_bpe(text, settings).save(str(folder / "tokenizer.json"))
        else:
            train = word_vocabulary if kind == "words" else train_vocabulary
            write_json(folder / "vocabulary.json", train(text, settings))

    sizes = settings.vocab_size, settings.min_count
    cache_key = [text.cache_key, kind, cased, sizes, tokenizers.__version__]
    folder = cached("vocabularies", cache_key, build, text.location)
    if kind == "bpe":
        backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        _warn_if_over(backend.get_vocab_size(), size)
        names = BertTokenizer.model_input_names
        return PreTrainedTokenizerFast(tokenizer_object=backend, model_input_names=names, **ROLES)
    tokens = read_json(folder / "vocabulary.json")
    if kind == "wordpiece":
        _warn_if_over(len(tokens), size)
    if kind == "words":
        added = (also if cased else also.lower()).split()
    else:
        added = [*chain(*_alphabet(set(_composed(also)), settings))]
    pipeline: Any = {"wordpiece": wordpiece, "characters": characters, "words": words}[kind]
    return for_transformers(pipeline(list(dict.fromkeys([*tokens, *added])), cased))


def _kind_for(text: Text, settings: TokenizerSettings) -> Any:
    if settings.kind != "auto":
        return settings.kind
    if is_coded(text):
        return "words"
    require(
        settings.min_count == 1,
        f"tokenizer.min_count would have no effect, since {text.name} gets a vocabulary of word "
        "pieces. Leave it out, or set tokenizer.kind=words.",
    )
    return "wordpiece"


def train_vocabulary(text: Text, settings: TokenizerSettings) -> list[str]:
    found, sample = characters_and_sample(text, SAMPLE_CHARACTERS)
    alphabet, continuations = _alphabet(found, settings)
    if settings.kind == "characters":
        return SPECIAL_TOKENS + alphabet
    # The trainer numbers the `##x` pieces in hash order, and breaks ties between merges by those
    # numbers. Handing them over sorted, as special tokens, makes it repeatable.
    trainer = WordPieceTrainer(
        vocab_size=settings.vocab_size or USUAL_PIECES,
        special_tokens=SPECIAL_TOKENS + continuations,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    backend = wordpiece(SPECIAL_TOKENS, settings.keeps_case, to_train=True)
    backend.train_from_iterator(sample, trainer)
    vocabulary = backend.get_vocab()
    return sorted(vocabulary, key=vocabulary.__getitem__)


def _train_bpe(text: Text, settings: TokenizerSettings) -> Tokenizer:
    backend = Tokenizer(models.BPE())
    casing = [] if settings.keeps_case else [normalizers.Lowercase()]
    backend.normalizer = normalizers.Sequence([normalizers.NFC(), *casing])
    backend.pre_tokenizer, backend.decoder = ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    # A word's token holds the space before it, so the mask must stand for that space too.
    mask = AddedToken(SPECIAL_TOKENS[-1], lstrip=True, special=True, normalized=False)
    trainer = BpeTrainer(
        vocab_size=settings.vocab_size or USUAL_PIECES,
        special_tokens=[*SPECIAL_TOKENS[:-1], mask],
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    _, sample = characters_and_sample(text, _BPE_SAMPLE_CHARACTERS)
    backend.train_from_iterator(sample, trainer)
    backend.post_processor = processors.BertProcessing(
        ("[SEP]", SPECIAL_TOKENS.index("[SEP]")), ("[CLS]", SPECIAL_TOKENS.index("[CLS]"))
    )
    return backend


def characters_and_sample(text: Text, sample_size: int) -> tuple[set[str], Iterator[str]]:
    """Return all of the text's characters, and a sample of its chunks."""
    found, length = set[str](), 0
    for chunk in text.chunks():
        found.update(_composed(chunk.text))
        length += len(chunk.text)
    # The sample is random, since every second line of a file can be in another language.
    chance = random.Random(key("vocabulary sample"))
    texts = (chunk.text for chunk in text.chunks() if chunk.text)
    return found, (each for each in texts if chance.random() * length < sample_size)


def _composed(text: str) -> str:
    """Apply the tokenizer's own NFC, whose version of Unicode is not Python's."""
    return text if unicodedata.is_normalized("NFC", text) else normalizers.NFC().normalize_str(text)


def _alphabet(found: set[str], settings: TokenizerSettings) -> tuple[list[str], list[str]]:
    """Return the one-character pieces that begin a word, and those that continue one."""
    if settings.kind == "characters":
        normaliser: Any = characters(SPECIAL_TOKENS, settings.keeps_case).normalizer
        return sorted({*normaliser.normalize_str(" " + " ".join(found))}), []
    backend: Any = wordpiece(SPECIAL_TOKENS, settings.keeps_case, to_train=True)
    # Doubling shows which characters can continue a word: punctuation and Chinese never do.
    doubled = backend.normalizer.normalize_str(" ".join(c + c for c in found))
    parts = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(doubled)]
    return (
        sorted({character for word in parts for character in word}),
        sorted({f"##{character}" for word in parts for character in word[1:]}),
    )


def _warn_if_over(size: int, asked: int) -> None:
    if size > asked:
        logger.warning(
            "The text's characters alone need %d tokens, so the vocabulary has that many rather "
            "than tokenizer.vocab_size=%d, and no whole words.",
            size,
            asked,
        )
