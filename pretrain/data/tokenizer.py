"""Training a WordPiece vocabulary that comes out the same on every run."""

import logging
import math
from itertools import chain, islice
from pathlib import Path

import tokenizers
from tokenizers import Tokenizer
from tokenizers.trainers import WordPieceTrainer
from transformers import BertTokenizer

from pretrain.data.cache import cached
from pretrain.data.text import Text
from pretrain.files import read_json, write_json

# Merges are learnt from an even sample of about this size; the alphabet from all of the text.
SAMPLE_CHARACTERS = 100_000_000
_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]

logger = logging.getLogger(__name__)


def trained_tokenizer(text: Text, vocab_size: int, also: str = "") -> BertTokenizer:
    """Characters of `also` that the text lacks are added at the end."""

    def build(folder: Path) -> None:
        logger.info("Training a vocabulary of %s tokens", f"{vocab_size:,}")
        write_json(folder / "vocabulary.json", train_vocabulary(text, vocab_size))

    folder = cached("vocabularies", [text.cache_key, vocab_size, tokenizers.__version__], build)
    tokens = read_json(folder / "vocabulary.json")
    if len(tokens) > vocab_size:
        logger.warning(
            "The text's characters alone need %d tokens, so the vocabulary has that many rather "
            "than tokenizer.vocab_size=%d, and no whole words.",
            len(tokens),
            vocab_size,
        )
    tokens = dict.fromkeys([*tokens, *chain(*_alphabet(set(also)))])
    return BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})


def train_vocabulary(text: Text, vocab_size: int) -> list[str]:
    characters: set[str] = set()
    length = 0
    for passage in text.passages():
        characters.update(passage.text)
        length += len(passage.text)

    backend = Tokenizer.from_str(BertTokenizer().backend_tokenizer.to_str())
    alphabet, continuations = _alphabet(characters)
    # The trainer numbers the `##x` pieces in hash order, and breaks ties between merges by those
    # numbers. Handing them over sorted, as special tokens, makes it repeatable.
    trainer = WordPieceTrainer(
        vocab_size=vocab_size,
        special_tokens=_SPECIAL_TOKENS + continuations,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    sample = islice(text.passages(), 0, None, math.ceil(length / SAMPLE_CHARACTERS))
    backend.train_from_iterator((passage.text for passage in sample), trainer)
    vocabulary = backend.get_vocab()
    return sorted(vocabulary, key=vocabulary.__getitem__)


def _alphabet(characters: set[str]) -> tuple[list[str], list[str]]:
    """The one-character pieces that begin a word, and those that continue one."""
    backend = BertTokenizer().backend_tokenizer
    # Doubling shows which characters can continue a word: punctuation and Chinese never do.
    doubled = backend.normalizer.normalize_str(" ".join(c + c for c in characters))
    words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(doubled)]
    return (
        sorted({character for word in words for character in word}),
        sorted({f"##{character}" for word in words for character in word[1:]}),
    )
