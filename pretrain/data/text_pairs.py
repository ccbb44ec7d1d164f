"""Packing a corpus of pairs. A pair stays whole in one row, and its order is drawn for each key."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from pretrain.arrays import Ints, places
from pretrain.cache.entries import cached
from pretrain.cache.tables import Column, write_table
from pretrain.corpus.splits import Split
from pretrain.data.packing import PackedRows, examples_of
from pretrain.data.rows import STRUCTURE_TOKENS, Examples, RowSource
from pretrain.errors import require
from pretrain.files import read_json, write_json
from pretrain.seeding import Keys, derive, uniform

# Of an entry, which is a pair or up to a row of a single text. Such a text has an empty second.
_EDGES = ("start", "stop", "second_start", "second_stop")


def packed_rows(split: Split) -> RowSource:
    return PackedPairs(split) if split.tokens.has_pairs else PackedRows(split)


class PackedPairs:
    def __init__(self, split: Split) -> None:
        self.row_length, self._split = split.row_length, split
        self._structure = STRUCTURE_TOKENS + split.tokens.pair_separators
        require(
            self.row_length >= self._structure + 2,
            f"The pairs of {split.name} need a data.max_length of at least {self._structure + 2}.",
        )
        cache_key = [split.tokens.key, split.part, self.row_length, self._structure]
        folder = cached("pairs", cache_key, self._write_index, split.tokens.text.location)
        self._edges = [Column.of(folder, name) for name in _EDGES]
        self._firsts = Column.of(folder, "first")  # each row's first entry, and then the end
        self._facts: dict[str, int] = read_json(folder / "facts.json")

    def __len__(self) -> int:
        return len(self._firsts) - 1

    def first_token(self, row: int) -> int:
        return self._edges[0][self._firsts[row]]

    @property
    def account(self) -> str:
        pairs, cut, lost = (self._facts[name] for name in ("pairs", "cut", "lost"))
        told = f"{pairs:,} of the documents are pairs, each read in either order at random"
        if cut:
            share = lost / self._split.counts.sum()
            told += (
                f"; {cut:,} are too long for a row, and lose {lost:,} tokens from their longer "
                f"side, which is {share:.1%} of the text (data.max_length)"
            )
        return told

    def read(
        self, rows: Ints, row_keys: Keys, unit_tags: Mapping[str, Column] | None = None
    ) -> Examples:
        firsts = self._firsts.mapped()
        counts = firsts[rows + 1] - firsts[rows]
        entries = np.repeat(firsts[rows], counts) + places(counts)
        spans = np.stack([edge.mapped()[entries] for edge in self._edges], 1).reshape(-1, 2, 2)
        is_pair = spans[:, 1, 0] < spans[:, 1, 1]
        draws = uniform(derive(np.repeat(row_keys, counts), places(counts)), "order of a pair")
        spans = np.where((is_pair & (draws < 0.5))[:, None, None], spans[:, ::-1], spans)
        texts = [
            [(start, stop) for start, stop in own.reshape(-1, 2).tolist() if start < stop]
            for own in np.split(spans, np.cumsum(counts)[:-1])
        ]
        examples = examples_of(texts, row_keys, self._split.tokens.ids, unit_tags)
        return examples._replace(are_seconds=places(1 + is_pair) == 1)

    def _write_index(self, folder: Path) -> None:
        documents, facts = self._split.documents, dict.fromkeys(["pairs", "cut", "lost"], 0)
        free = 0  # positions in the latest row
        with (
            write_table(folder, **dict.fromkeys(_EDGES, "int64")) as entries,
            write_table(folder, first="int64") as rows,
        ):
            for block in documents.blocks():
                edges = self._entries(*documents.spans(*block, load=True), facts)
                start, stop, second_start, second_stop = edges
                structure = np.where(second_start < second_stop, self._structure, STRUCTURE_TOKENS)
                widths, firsts = stop - start + second_stop - second_start + structure, []
                for number, width in enumerate(widths.tolist(), start=entries.length):
                    if width > free:
                        firsts.append(number)
                        free = self.row_length
                    free -= width
                entries.append(**dict(zip(_EDGES, edges, strict=True)))
                rows.append(first=firsts)
            rows.append(first=[entries.length])
        write_json(folder / "facts.json", facts)

    def _entries(self, starts: Ints, stops: Ints, facts: dict[str, int]) -> list[Ints]:
        """Return the documents' edges. A long pair is cut, and a long single text is divided."""
        cuts = self._split.tokens.second_starts(starts, stops)
        is_pair, first, second = cuts < stops, cuts - starts, stops - cuts
        room, alone = self.row_length - self._structure, self.row_length - STRUCTURE_TOKENS
        kept_first = np.minimum(first, np.maximum((room + 1) // 2, room - second))
        kept_second = np.minimum(second, room - kept_first)
        lost = (first + second - kept_first - kept_second) * is_pair
        for name, counted in {"pairs": is_pair, "cut": lost > 0, "lost": lost}.items():
            facts[name] += int(counted.sum())

        counts = np.where(is_pair, 1, -(-first // alone))
        owners = np.repeat(np.arange(len(starts)), counts)
        begins = starts[owners] + places(counts) * alone
        ends = np.minimum(begins + np.where(is_pair, kept_first, alone)[owners], cuts[owners])
        return [begins, ends, cuts[owners], (cuts + kept_second)[owners]]
