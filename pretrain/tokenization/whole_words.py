"""A vocabulary of whole words, which is what a text of ids needs."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import regex

from pretrain.cache.entries import cached
from pretrain.config.data import MOST_WORDS, TokenizerSettings
from pretrain.corpus.text import Text
from pretrain.errors import require
from pretrain.files import read_json, write_json
from pretrain.tokenization.pipelines import SPECIAL_TOKENS, words

_NUMBER, _PUNCTUATION = regex.compile(r"[-+]?[0-9]+(\.[0-9]+)?"), regex.compile(r"\p{P}")
# A text of numbers may have a few other words, such as a title or a header.
_OTHER_SHARE, _OTHERS_AT_THE_START = 0.01, 50
_MOST_COUNTED = 5_000_000  # distinct words. Beyond that, the rarer half is forgotten.


def is_coded(text: Text) -> bool:
    """Return whether a text's words are numbers. Such texts often keep their punctuation."""

    def build(folder: Path) -> None:
        write_json(folder / "coded.json", _are_numbers(chunk.text for chunk in text.chunks()))

    folder = cached("vocabularies", [text.cache_key, "is coded"], build, text.location)
    return bool(read_json(folder / "coded.json"))


def _are_numbers(texts: Iterable[str]) -> bool:
    numbers = others = 0
    for text in texts:
        for word in text.split():
            if _NUMBER.fullmatch(word):
                numbers += 1
            elif not _PUNCTUATION.fullmatch(word):
                others += 1
        if others > _OTHERS_AT_THE_START + _OTHER_SHARE * numbers:
            return False
    return numbers > 0 and others <= _OTHER_SHARE * numbers


def word_vocabulary(text: Text, settings: TokenizerSettings) -> list[str]:
    """Return the special tokens and then the words, with the commonest first."""
    normaliser: Any = words(SPECIAL_TOKENS, settings.keeps_case).normalizer
    counts = Counter[str]()
    for chunk in text.chunks():
        counts.update(normaliser.normalize_str(chunk.text).split())
        if len(counts) > _MOST_COUNTED:
            counts = Counter(dict(counts.most_common(_MOST_COUNTED // 2)))
    common = (w for w in counts if counts[w] >= settings.min_count and w not in SPECIAL_TOKENS)
    ranked = sorted(common, key=lambda word: (-counts[word], word))
    require(
        ranked,
        f"No word of {text.name} occurs tokenizer.min_count={settings.min_count} times. Lower it.",
    )
    return [*SPECIAL_TOKENS, *ranked][: settings.vocab_size or MOST_WORDS]
