"""The same text under several strategies, as columns of tokens that line up."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from pretrain.arrays import offsets
from pretrain.masking.corruption import Treatment
from pretrain.masking.documents import JOINED
from pretrain.reports.masking import TREATMENT_NAMES, MaskingReport
from pretrain.reports.terminal import printable
from pretrain.tokenization.decoder import TokenDecoder

# So that the treatments can be told apart without colour.
MARKS = {"mask": "", "similar": "~", "random": "?", "kept": "="}


class Cell(NamedTuple):
    text: str
    treatment: str = ""  # empty unless the token is a target


class TokenColumn(NamedTuple):
    cells: list[Cell]  # the original token, then what each strategy shows
    joined: bool  # to the token before, in one word

    @property
    def width(self) -> int:
        return max(cell_len(cell.text) for cell in self.cells)


def token_label(token_decoder: TokenDecoder, token_id: int) -> str:
    return printable(token_decoder.label(token_id)).replace("\n", "\\n")


def examples(
    reports: list[MaskingReport], token_decoder: TokenDecoder
) -> Iterator[list[TokenColumn]]:
    """Yield the columns of each document that is shown."""
    documents = reports[0].documents
    unit_tags = [each.documents.tags["word"] for each in reports if "word" in each.documents.tags]
    joined = (
        unit_tags[0] & JOINED != 0 if unit_tags else np.zeros(len(documents.tokens), dtype=bool)
    )

    label = partial(token_label, token_decoder)

    def cell(report: MaskingReport, index: int) -> Cell:
        name = TREATMENT_NAMES.get(Treatment(report.masked.treatments[index]), "")
        return Cell(MARKS.get(name, "") + label(report.masked.input_ids[index]), name)

    for start, length in zip(offsets(documents.lengths), documents.lengths, strict=True):
        yield [
            TokenColumn(
                [Cell(label(documents.tokens[index])), *(cell(each, index) for each in reports)],
                bool(joined[index]),
            )
            for index in range(start, start + length)
        ]


def wrapped(columns: list[TokenColumn], width: int) -> Iterator[list[TokenColumn]]:
    """Break the columns into lines of at most `width` cells, between words where possible."""
    line: list[TokenColumn] = []
    for column in columns:
        if line and sum(each.width + 1 for each in line) + column.width > width:
            word = len(line)
            if column.joined:
                word = max(
                    (i for i, each in enumerate(line) if i and not each.joined), default=word
                )
            if sum(each.width + 1 for each in line[word:]) + column.width > width:
                word = len(line)
            yield line[:word]
            line = line[word:]
        line.append(column)
    yield line
