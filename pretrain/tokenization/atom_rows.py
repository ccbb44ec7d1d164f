"""Encoding a text's atoms as a tagger's rows. A long text is divided among rows that overlap."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, NamedTuple

from pretrain.arrays import IGNORED
from pretrain.model.inference import Row, compact
from pretrain.tokenization.atoms import spaces_between
from pretrain.tokenization.backend import text_tokenizer

MARGIN = 32  # in a long text, a token is tagged with this much context on either side
_REMEMBERED_ATOMS = 100_000


class Atom(NamedTuple):
    text: str
    label: int = IGNORED  # of its first token
    later_label: int = IGNORED  # of its other tokens, since `pipeline` may read any
    continues: bool = False  # whether it is a later part of the word before


class AtomRows:
    def __init__(self, tokenizer: Any, length: int) -> None:
        self._opening = text_tokenizer(tokenizer)
        self._going_on = text_tokenizer(tokenizer, opening_space=False)
        self._room, self._margin = length - 2, min(MARGIN, length // 8)
        # A decoder's tokenizer has neither.
        self._opener, self._closer = (
            [] if n is None else [n] for n in (tokenizer.cls_token_id, tokenizer.sep_token_id)
        )
        unknown = tokenizer.unk_token_id
        self._stand_in = tokenizer.mask_token_id if unknown is None else unknown
        self._tokens = lru_cache(_REMEMBERED_ATOMS)(self._tokenised)

    def __call__(self, atoms: Sequence[Atom], averages: bool = False) -> Iterator[Row]:
        """Yield a text's rows. A word has its first token's logits, or `averages` all of its."""
        texts = [atom.text for atom in atoms]
        tokens = list(map(self._tokens, spaces_between(texts), texts))
        edges, start = [0, *accumulate(map(len, tokens))], 0
        while start < len(atoms):
            first = bisect_left(edges, edges[start] - self._margin)
            last = bisect_right(edges, edges[first] + self._room) - 1
            stop = (
                last if last == len(atoms) else bisect_right(edges, edges[last] - self._margin) - 1
            )
            if stop <= start:  # a long atom leaves no room for context
                first, stop, last = start, start + 1, start + 1
            ids = [*self._opener, *chain(*tokens[first:last]), *self._closer]
            opening = len(self._opener) + edges[start] - edges[first]
            yield _row(ids, opening, atoms[start:stop], tokens[start:stop], averages)
            start = stop

    def _tokenised(self, before: str | None, atom: str) -> list[int]:
        """Tokenise an atom as in running text, where a token can hold the space before it."""
        tokenizer = self._going_on if before == "" else self._opening
        ids: list[int] = tokenizer.encode((before or "") + atom, add_special_tokens=False).ids
        return ids[: self._room] or [self._stand_in]


@lru_cache(2)
def atom_rows(tokenizer: Any, length: int) -> AtomRows:
    """Return the encoder for a tokenizer. It is kept, since copying a large one takes seconds."""
    return AtomRows(tokenizer, length)


def _row(
    ids: list[int], opening: int, atoms: Sequence[Atom], tokens: list[list[int]], averages: bool
) -> Row:
    """Label the atoms, which begin at position `opening`. The rest of the row is their context."""
    labels, scored, joined = [IGNORED] * opening, list[int](), list[bool]()
    for atom, own in zip(atoms, tokens, strict=True):
        count = len(own) if averages else 1
        scored += range(len(labels), len(labels) + count)
        joined += [atom.continues, *[True] * (count - 1)]
        labels += [atom.label, *[atom.later_label] * (len(own) - 1)]
    count = len(labels) - labels.count(IGNORED)
    labels += [IGNORED] * (len(ids) - len(labels))
    return Row(compact(ids), None, compact(labels), scored, count, joined=joined)
