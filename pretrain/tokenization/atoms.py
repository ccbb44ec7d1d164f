"""Dividing a text into atoms: the smallest stretches that a tagger can tag.

An atom is a run of letters and digits, or any other single character, such as a Chinese one, a
comma or an emoji. Each is tokenised alone, so no token crosses an entity's edge, and a list of
words gives the same tokens as the running text that it was cut from.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import regex

from pretrain.arrays import Span

DIVISIONS = ("words", "digits", "characters")  # from the coarsest to the finest

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_HANGUL = r"\p{Hangul}"  # which has spaces, but joins its particles to the names before them
_VISIBLE = r"[^\s\p{Cf}\p{Cc}]"
# A flag, or a character with its accents or the rest of its emoji. \X is slow on many flags.
_CLUSTER = (
    r"(?:\p{Regional_Indicator}{2}|.(?:[\p{M}\p{Emoji_Modifier}\u200c\U000e0020-\U000e007f]"
    r"|\u200d\p{Extended_Pictographic}?)*+)"
)
_TAKES_NO_SPACE = regex.compile(rf"[{_UNSPACED}\u3000-\u303f\uff00-\uffef]")
_CLOSING = set(".,;:!?)]}%")

IN_A_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{N}}\p{{M}}\p{{Cf}}]--[{_UNSPACED}{_HANGUL}]]+")


class Division(NamedTuple):
    """A way to divide texts. `digits` parts them from letters, and `characters` parts all."""

    name: str
    of_entities: bool

    def places(self, text: str) -> list[Span]:
        return [match.span() for match in _pattern(*self).finditer(text)]

    def atoms(self, text: str) -> list[str]:
        found: list[str] = _pattern(*self).findall(text)
        return found


@cache
def _pattern(name: str, of_entities: bool) -> regex.Pattern[str]:
    if name == "characters":
        return regex.compile(_VISIBLE)
    alone = f"[{_UNSPACED}{_HANGUL if of_entities else ''}]"
    classes = [r"\p{L}\p{N}"] if name == "words" else [r"\p{L}", r"\p{N}"]
    # A soft hyphen does not end a word.
    runs = "|".join(rf"(?:(?=[[{each}]--{alone}]){_CLUSTER}\xad*)+(?<!\xad)" for each in classes)
    return regex.compile(rf"(?V1){alone}|{runs}|(?={_VISIBLE}){_CLUSTER}")


def spaces_between(atoms: Sequence[str]) -> Iterator[str | None]:
    """Yield the space to tokenise before each atom, or None for a text's opening.

    It follows from the atoms alone, since a list of words does not say where the spaces were.
    """
    for before, atom in pairwise(["", *atoms]):
        if atom in _CLOSING or is_unspaced(before[-1:] + atom[:1]):
            yield ""
        else:
            yield " " if before else None


def is_unspaced(word: str) -> bool:
    """Return whether a word has a character of a script that is written without spaces."""
    return bool(_TAKES_NO_SPACE.search(word))
