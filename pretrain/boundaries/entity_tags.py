"""Entity tags. Every common scheme is read as IOB2, which is the one that `pipeline` knows."""

import re
from collections.abc import Iterable

OUTSIDE = "O"
# Beside IOB's own: BIOES, BILOU, and the BMES of Chinese corpora.
_PREFIXED = re.compile(r"([BIMELSU])[-_](.+)", re.IGNORECASE)
_OPENING, _CLOSING = "BSU", "ELSU"

Entity = tuple[int, int, str]  # its first word, the word after it, and its type


def marks_an_entity(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def is_outside(tag: str) -> bool:
    return tag.upper() == OUTSIDE


def entities(tags: Iterable[str]) -> list[Entity]:
    """Find the entities. As in CoNLL's scoring, an `I-` tag with nothing before it opens one."""
    found: list[Entity] = []
    open_type = None
    for place, tag in enumerate(tags):
        if not (match := _PREFIXED.fullmatch(tag)):
            open_type = None
            continue
        prefix, kind = match[1].upper(), match[2]
        start = place if prefix in _OPENING or kind != open_type else found.pop()[0]
        found.append((start, place + 1, kind))
        open_type = None if prefix in _CLOSING else kind
    return found


def as_iob2(tags: list[str]) -> list[str]:
    plain = [OUTSIDE] * len(tags)
    for start, stop, kind in entities(tags):
        plain[start:stop] = [f"B-{kind}", *[f"I-{kind}"] * (stop - start - 1)]
    return plain


def continuing(tag: str) -> str:
    """Return the IOB2 tag of a word's later tokens."""
    return "I" + tag[1:] if tag.startswith("B-") else tag
