"""Entity tags. Every common scheme is read as IOB2, which is the one that `pipeline` knows."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

OUTSIDE = "O"
UNTYPED = "ENTITY"  # the type of a bare B or I
# Beside IOB's own marks, these are those of BIOES, BILOU, and the BMES of Chinese corpora.
_PREFIXED = re.compile(r"(?P<mark>[BIMELSU])[-_](?P<type>.+)", re.IGNORECASE)
_OTHER = re.compile(r"(?:(?P<type>.+)[-_])?(?P<mark>[BIMELSU])", re.IGNORECASE)
_OPENING, _CLOSING = "BSU", "ELSU"
# The marks that suit a word, best first, by whether it is an entity's first and its last.
_SUITABLE = {
    (True, True): "SUBI",
    (True, False): "BI",
    (False, True): "ELIMB",
    (False, False): "MIB",
}


class Entity(NamedTuple):
    start: int  # its first word or character
    stop: int  # the one after it
    type: str


@lru_cache(1 << 15)
def mark_and_type(tag: str) -> tuple[str, str]:
    """Read `B-PER`, `PER-B` or a bare `B`. Any other tag is outside, and has no type."""
    match = _PREFIXED.fullmatch(tag) or _OTHER.fullmatch(tag)
    return (match["mark"].upper(), match["type"] or UNTYPED) if match else (OUTSIDE, "")


def is_prefixed(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def is_outside(tag: str) -> bool:
    return tag.upper() == OUTSIDE


def are_entity_tags(tags: Collection[str]) -> bool:
    """Return whether a set of tags marks entities. A part of speech may be called `B` or `NN-S`."""
    marks = [mark_and_type(tag)[0] for tag in tags if not is_outside(tag)]
    are_all_marked = OUTSIDE not in marks and ("B" in marks or "I" in marks)
    return any(map(is_prefixed, tags)) or (are_all_marked and len(marks) < len(tags))


def entities(tags: Iterable[str]) -> list[Entity]:
    """Find the entities. As in CoNLL's scoring, an `I-` tag with nothing before it opens one."""
    found: list[Entity] = []
    open_type = None
    for place, (mark, kind) in enumerate(map(mark_and_type, tags)):
        if kind:
            start = place if mark in _OPENING or kind != open_type else found.pop().start
            found.append(Entity(start, place + 1, kind))
        open_type = None if mark in _CLOSING else kind
    return found


def iob2_tags(found: Iterable[Entity], count: int) -> list[str]:
    """Return the tags of so many words, among which these entities lie."""
    tags = [OUTSIDE] * count
    for start, stop, kind in found:
        tags[start:stop] = [f"B-{kind}", *[f"I-{kind}"] * (stop - start - 1)]
    return tags


def as_iob2(tags: list[str]) -> list[str]:
    return iob2_tags(entities(tags), len(tags))


class Scheme:
    """The tags of a model's head, which may be of any scheme."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels = {mark_and_type(label): label for label in labels}

    def written(self, tags: list[str]) -> list[str]:
        """Write tags as the head does. Those outside entities, or of other types, stay."""
        outside = self._labels.get((OUTSIDE, ""), OUTSIDE)
        own = [outside if tag == OUTSIDE else tag for tag in tags]
        for start, stop, kind in entities(tags):
            for place in range(start, stop):
                marks = _SUITABLE[place == start, place == stop - 1]
                own[place] = self._first(marks, kind) or own[place]
        return own

    def continuing(self, tag: str) -> str:
        """Return the tag of a word's later tokens."""
        mark, kind = mark_and_type(tag)
        return (self._first("IM", kind) or tag) if mark == "B" else tag

    def openers(self) -> dict[str, str]:
        """Return for each `I-` tag the `B-` tag that must open its run, if the scheme is IOB2."""
        if any(mark not in "BIO" for mark, _ in self._labels):
            return {}
        inner = {label: kind for (mark, kind), label in self._labels.items() if mark == "I"}
        return {
            label: opener for label, kind in inner.items() if (opener := self._first("B", kind))
        }

    def _first(self, marks: str, kind: str) -> str | None:
        return next(filter(None, (self._labels.get((mark, kind)) for mark in marks)), None)
