"""The characters that a tokenizer turns into `[UNK]` or drops, and the settings that keep them.

Characters are counted, and not tokens, since one `[UNK]` can hide many.
"""

import logging
import random
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from pretrain.readers.markup import has_html
from pretrain.seeding import key
from pretrain.tokenization.pipelines import LONGEST_WORD, has_whole_words

# Finding what an [UNK] stands for means tokenising again. A file's later text is sampled.
EXACT_CHARACTERS, _LATER_SHARE = 400_000, 1 / 16
_NOTABLE_SHARE = 0.001
_HTML_SHARE = 0.02
_KEPT_EXAMPLES, _SHOWN_EXAMPLES, _EXAMPLE_LENGTH = 200, 3, 20

_CAUSES = {
    "marks": "are, or lose, accents or combining marks",
    "vanished": "vanish",
    "capitals": "become {unknown} for their capitals",
    "long": "become {unknown} in words of over " + f"{LONGEST_WORD} characters",
    "unknown": "become {unknown}",
}
_OWN = "a vocabulary trained on this text (no tokenizer.name or model.from_pretrained) keeps them"
_FOR_A_GIVEN_TOKENIZER = {
    "marks": f"a cased model, or {_OWN}",
    "vanished": _OWN,
    "capitals": "tokenizer.lowercase=true keeps them",
    "long": f"{_OWN}, as does tokenizer.kind=characters",
    "unknown": f"tokenizer.new_words adds them to a run of train, and {_OWN}",
}

logger = logging.getLogger(__name__)


@dataclass
class LostText:
    characters: int = 0  # of the text, apart from spaces
    lost: dict[str, float] = field(default_factory=dict)  # by cause
    examples: dict[str, dict[str, float]] = field(default_factory=dict)  # by cause, with counts
    chunks: int = 0
    with_html: int = 0

    @property
    def share(self) -> float:
        return sum(self.lost.values()) / max(self.characters, 1)

    @property
    def html_is_common(self) -> bool:
        return self.with_html > _HTML_SHARE * self.chunks

    def include(self, other: "LostText") -> None:
        self.characters += other.characters
        self.chunks, self.with_html = self.chunks + other.chunks, self.with_html + other.with_html
        self.lost = dict(Counter(self.lost) + Counter(other.lost))
        for cause, examples in other.examples.items():
            self.examples[cause] = dict(Counter(self.examples.get(cause)) + Counter(examples))
        self.keep_commonest()

    def keep_commonest(self) -> None:
        for cause, examples in self.examples.items():
            self.examples[cause] = dict(Counter(examples).most_common(_KEPT_EXAMPLES))

    def accounts(self, tokenizer: Any) -> list[str]:
        """Return a sentence for each cause, the commonest first."""
        sentences = []
        for cause, count in Counter(self.lost).most_common():
            if tokenizer.name_or_path:
                advice = _FOR_A_GIVEN_TOKENIZER[cause]
            elif has_whole_words(tokenizer):
                advice = "a vocabulary of words holds only those that are common in data.train"
            else:
                advice = "tokenizer.kind=bpe keeps them"
            commonest = Counter(self.examples[cause]).most_common(_SHOWN_EXAMPLES)
            sentences.append(
                f"{percentage(count / self.characters)} "
                f"{_CAUSES[cause].format(unknown=tokenizer.unk_token)}, such as "
                f"{', '.join(_shown(example) for example, _ in commonest)}: {advice}"
            )
        return sentences

    def summary(self, name: str, tokenizer: Any) -> str:
        accounts = "".join(f"\n  {each}." for each in self.accounts(tokenizer))
        return (
            f"The tokenizer loses {percentage(self.share)} of the characters in {name}:{accounts}"
        )

    def warn(self, name: str, tokenizer: Any) -> None:
        if self.share >= _NOTABLE_SHARE:
            logger.warning("%s", self.summary(name, tokenizer))


def percentage(share: float) -> str:
    return "under 0.01%" if 0 < share < 0.00005 else f"{share:.2%}"


def _shown(example: str) -> str:
    """Quote an example. A character that cannot be seen alone is given by its number."""
    unseen = len(example) == 1 and unicodedata.category(example)[0] in "CM"
    return f"U+{ord(example):04X}" if unseen else repr(example)


class LostTextCounter:
    def __init__(self, backend_tokenizer: Tokenizer, unknown_id: int | None) -> None:
        self._backend_tokenizer, self._unknown_id = backend_tokenizer, unknown_id
        self._cause_of = cache(self._cause_of_character)

    def add(
        self,
        total: LostText,
        texts: list[str],
        ids: NDArray[Any],
        lengths: list[int],
        opening: bool = True,
    ) -> None:
        """Count what the texts lose. `opening` says that `total` began at a file's start."""
        joined, found = "".join(texts), Counter[tuple[str, str]]()
        is_exact = opening and total.characters < EXACT_CHARACTERS
        counts = np.bincount(np.frombuffer(joined.encode("utf-32-le"), dtype=np.uint32))
        codes = np.flatnonzero(counts)
        for character, count in zip(map(chr, codes.tolist()), counts[codes].tolist(), strict=True):
            if not character.isspace():
                total.characters += count
                if cause := self._cause_of(character):
                    found[cause, character] += count
        owners = np.searchsorted(
            np.cumsum(lengths), np.flatnonzero(ids == self._unknown_id), "right"
        )
        if len(owners):
            chosen = np.unique(owners).tolist()
            if not is_exact:
                size = max(1, round(_LATER_SHARE * len(chosen)))
                chosen = random.Random(key("lost text", total.characters)).sample(chosen, size)
            self._add_unknown(found, [texts[index] for index in chosen], len(owners))
        for (cause, example), count in (+found).items():
            total.lost[cause] = total.lost.get(cause, 0) + count
            examples = total.examples.setdefault(cause, {})
            examples[example] = examples.get(example, 0) + count
        total.keep_commonest()
        total.chunks += len(texts)
        total.with_html += sum(map(has_html, texts))

    def _add_unknown(self, found: Any, texts: list[str], unknown_tokens: int) -> None:
        """Count the words that these texts lose, scaled to stand for so many unknown tokens."""
        words = Counter[str]()
        for text, encoding in zip(texts, self._backend_tokenizer.encode_batch(texts), strict=True):
            offsets = encoding.offsets
            places = np.flatnonzero(np.array(encoding.ids) == self._unknown_id).tolist()
            words.update(text[slice(*offsets[place])].strip() for place in places)
        weight = unknown_tokens / words.total()
        for word, count in words.items():
            if word != word.lower() and self._unknown_id not in self._ids(word.lower()):
                cause = "capitals"
            else:
                cause = "long" if len(word) > LONGEST_WORD else "unknown"
            length = sum(not (each.isspace() or self._cause_of(each)) for each in word)
            example = word if len(word) <= _EXAMPLE_LENGTH else f"{word[:_EXAMPLE_LENGTH]}..."
            found[cause, example] += weight * count * length

    def _cause_of_character(self, character: str) -> str | None:
        normaliser = self._backend_tokenizer.normalizer
        normalised = normaliser.normalize_str(character) if normaliser else character
        if _marks_in(normalised) < _marks_in(character):
            return "marks"
        return None if normalised.strip() and self._ids(character) else "vanished"

    def _ids(self, text: str) -> list[int]:
        return list(self._backend_tokenizer.encode(text).ids)


def _marks_in(text: str) -> int:
    return sum(unicodedata.category(each)[0] == "M" for each in unicodedata.normalize("NFD", text))
