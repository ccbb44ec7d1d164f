"""Training a WordPiece or byte-level BPE vocabulary that comes out the same on every run."""

import logging
import math
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors
from tokenizers.pre_tokenizers import ByteLevel
from tokenizers.trainers import BpeTrainer, WordPieceTrainer
from transformers import BertTokenizer, PreTrainedTokenizerFast

from pretrain.corpus.cache import cached
from pretrain.corpus.text import Text
from pretrain.files import read_json, write_json
from pretrain.settings.train import TokenizerSettings

# Merges are learnt from an even sample of about this size; the alphabet from all of the text.
SAMPLE_CHARACTERS = 100_000_000
# To BPE a Chinese clause is one word, and the trainer holds every distinct word in memory.
_BPE_SAMPLE_CHARACTERS = 20_000_000
_ROLES = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}
_SPECIAL_TOKENS = list(_ROLES.values())

logger = logging.getLogger(__name__)


def trained_tokenizer(text: Text, settings: TokenizerSettings, also: str = "") -> Any:
    """Characters of `also` that a WordPiece vocabulary lacks are added at its end."""
    size, cased, is_bpe = settings.vocab_size, settings.cased, settings.kind == "bpe"

    def build(folder: Path) -> None:
        logger.info("Training a vocabulary of %s tokens", f"{size:,}")
        if is_bpe:
            _train_bpe(text, size, cased).save(str(folder / "tokenizer.json"))
        else:
            write_json(folder / "vocabulary.json", train_vocabulary(text, size, cased))

    made_from = [text.cache_key, settings.kind, cased, size, tokenizers.__version__]
    folder = cached("vocabularies", made_from, build)
    if is_bpe:
        backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        _warn_if_over(backend.get_vocab_size(), size)
        return PreTrainedTokenizerFast(tokenizer_object=backend, **_ROLES)
    tokens = read_json(folder / "vocabulary.json")
    _warn_if_over(len(tokens), size)
    tokens = dict.fromkeys([*tokens, *chain(*_alphabet(set(also), cased))])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return BertTokenizer(vocab=vocabulary, do_lower_case=not cased)


def train_vocabulary(text: Text, vocab_size: int, cased: bool = False) -> list[str]:
    characters, sample = _characters_and_sample(text, SAMPLE_CHARACTERS)
    backend = Tokenizer.from_str(BertTokenizer(do_lower_case=not cased).backend_tokenizer.to_str())
    alphabet, continuations = _alphabet(characters, cased)
    # The trainer numbers the `##x` pieces in hash order, and breaks ties between merges by those
    # numbers. Handing them over sorted, as special tokens, makes it repeatable.
    trainer = WordPieceTrainer(
        vocab_size=vocab_size,
        special_tokens=_SPECIAL_TOKENS + continuations,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    backend.train_from_iterator(sample, trainer)
    vocabulary = backend.get_vocab()
    return sorted(vocabulary, key=vocabulary.__getitem__)


def _train_bpe(text: Text, vocab_size: int, cased: bool) -> Tokenizer:
    backend = Tokenizer(models.BPE())
    backend.normalizer = normalizers.Sequence([] if cased else [normalizers.Lowercase()])
    backend.pre_tokenizer, backend.decoder = ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    # A word's token holds the space before it, so the mask must stand for that space too.
    mask = AddedToken(_SPECIAL_TOKENS[-1], lstrip=True, special=True, normalized=False)
    trainer = BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[*_SPECIAL_TOKENS[:-1], mask],
        initial_alphabet=ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(_characters_and_sample(text, _BPE_SAMPLE_CHARACTERS)[1], trainer)
    backend.post_processor = processors.BertProcessing(
        ("[SEP]", _SPECIAL_TOKENS.index("[SEP]")), ("[CLS]", _SPECIAL_TOKENS.index("[CLS]"))
    )
    return backend


def _characters_and_sample(text: Text, sample_size: int) -> tuple[set[str], Iterator[str]]:
    """All of the text's characters, and a sample of its chunks."""
    characters: set[str] = set()
    length = 0
    for chunk in text.chunks():
        characters.update(chunk.text)
        length += len(chunk.text)
    texts = (chunk.text for chunk in text.chunks() if chunk.text)
    return characters, islice(texts, 0, None, math.ceil(length / sample_size))


def _alphabet(characters: set[str], cased: bool) -> tuple[list[str], list[str]]:
    """The one-character pieces that begin a word, and those that continue one."""
    backend = BertTokenizer(do_lower_case=not cased).backend_tokenizer
    # Doubling shows which characters can continue a word: punctuation and Chinese never do.
    doubled = backend.normalizer.normalize_str(" ".join(c + c for c in characters))
    words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(doubled)]
    return (
        sorted({character for word in words for character in word}),
        sorted({f"##{character}" for word in words for character in word[1:]}),
    )


def _warn_if_over(size: int, asked: int) -> None:
    if size > asked:
        logger.warning(
            "The text's characters alone need %d tokens, so the vocabulary has that many rather "
            "than tokenizer.vocab_size=%d, and no whole words.",
            size,
            asked,
        )
