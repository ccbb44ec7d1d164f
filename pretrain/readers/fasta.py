"""The sequences of a FASTA file, each as one line of text, without its header."""

import re
from collections.abc import Iterable, Iterator

from pretrain.errors import require
from pretrain.readers.decoding import InputFile, is_broken

_SEQUENCE = re.compile(r"[A-Za-z*.\s-]*")  # with stops and gaps
# Prose has lines that begin with `>` too, as quotations. It has no lines like these under them.
_UNMISTAKABLE = re.compile(r"[A-Z][A-Z*.-]*|[acgtunACGTUN-]{4,}|[A-Za-z*-]{25,}")
_FEWEST_LETTERS, _LONGER_THAN_WORDS = 8, 25
_MOST_HELD_LETTERS = 200_000


def fasta_likeness(lines: list[str]) -> str | None:
    """Say whether first lines are `certain` to be FASTA, or `possible` if they could be prose."""
    filled = [line.strip() for line in lines if line.strip() and not line.startswith(";")]
    sequence = [line for line in filled if not line.startswith(">")]
    if not (sequence and filled[0].startswith(">") and all(map(_SEQUENCE.fullmatch, sequence))):
        return None
    letters = "".join(line for line in sequence if _UNMISTAKABLE.fullmatch(line))
    is_quoted = filled[0].startswith("> ") and max(map(len, sequence)) < _LONGER_THAN_WORDS
    is_spaced = any(len(line.split()) > 1 for line in sequence)
    return "possible" if len(letters) < _FEWEST_LETTERS or is_quoted or is_spaced else "certain"


def sequence_fragments(file: InputFile, fragments: Iterable[str]) -> Iterator[str]:
    """Yield the sequences. Only a long one comes in parts, so a broken one is skipped whole."""
    held = ""
    number, begun, opening, in_header, broken = 1, False, True, False, False
    for fragment in fragments:
        if opening:
            in_header = fragment.startswith((">", ";"))
            if fragment.startswith(">"):
                yield f"{held}\n"
                held, begun, broken = "", True, False
        if not (in_header or broken) and fragment.strip():
            require(
                begun,
                f"{file.path}, line {number}: a FASTA file begins with a header, such as >name. "
                "Remove what is above it, or set data.format=text if this is plain text.",
            )
            if not _SEQUENCE.fullmatch(fragment):
                held, broken = "", True
                if not is_broken(file, number, fragment):
                    file.log.skip(
                        f"{file.path}, line {number}: a FASTA sequence holds only letters, gaps "
                        "and stops. If this is plain text, set data.format=text."
                    )
            else:
                held += "".join(fragment.split())
        if len(held) >= _MOST_HELD_LETTERS:
            yield held
            held = ""
        number += (opening := fragment.endswith("\n"))
    yield held
