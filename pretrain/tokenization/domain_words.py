"""Finding the words of a text that a tokenizer spends most tokens on."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

import regex

from pretrain.cache.entries import cached
from pretrain.corpus.text import Text
from pretrain.files import digest, read_json, write_json
from pretrain.tokenization.backend import serialised, text_tokenizer
from pretrain.tokenization.training import characters_and_sample

_SAMPLE_CHARACTERS = 20_000_000
_FEWEST_USES = 5  # a rarer word's embedding could not be learnt
_LONGEST_WORD = 40
_CHINESE = regex.compile(r"\p{Han}+")
# A spaced word is letters, perhaps with digits, as in `p53`. It may not touch a Chinese character.
_SPACED = regex.compile(r"(?V1)(?<!\w)[\p{L}--\p{Han}][[\p{L}\p{M}\d]--\p{Han}]*+(?!\w)")

logger = logging.getLogger(__name__)


def domain_words(text: Text, tokenizer: Any, count: int) -> list[str]:
    """Return the words or Chinese terms that would save most tokens, with the best first."""
    backend = text_tokenizer(tokenizer)

    def build(folder: Path) -> None:
        logger.info("Finding the words of %s that its tokenizer divides", text.name)
        counts = _word_counts(text, backend.normalizer)
        words = [w for w, n in counts.items() if n >= _FEWEST_USES and len(w) <= _LONGEST_WORD]
        savings = {}
        for word, found in zip(words, backend.encode_batch([f" {w}" for w in words]), strict=True):
            # An unknown word saves no token, but is worth one.
            saved = max(len(found.ids) - 1, tokenizer.unk_token_id in found.ids)
            savings[word] = saved * counts[word]
        ranked = sorted(filter(savings.get, savings), key=lambda word: (-savings[word], word))
        write_json(folder / "words.json", ranked)

    cache_key = [text.cache_key, "domain words", digest(serialised(backend))]
    found = read_json(cached("vocabularies", cache_key, build, text.location) / "words.json")
    if len(found) < count:
        logger.warning("%s has only %d words that are worth a token.", text.name, len(found))
    return list(found[:count])


def _word_counts(text: Text, normaliser: Any) -> Counter[str]:
    written = Counter[str]()
    for chunk in characters_and_sample(text, _SAMPLE_CHARACTERS)[1]:
        written.update(_SPACED.findall(chunk))
        if runs := _CHINESE.findall(chunk):
            import rjieba  # only now: importing it loads a dictionary

            written.update(filter(str.strip, rjieba.cut(" ".join(runs))))
    counts, spellings = Counter[str](), dict[str, str]()  # by what the tokenizer makes of each
    for word, uses in written.most_common():
        read = normaliser.normalize_str(word) if normaliser else word
        counts[spellings.setdefault(read, word)] += uses
    return counts
