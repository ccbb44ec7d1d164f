"""The records of a CSV or TSV file. Its header is the line that names the text field.

That line also settles the separator, so neither a column nor a separator is ever guessed.
"""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from pretrain.corpus.readers import decoding
from pretrain.corpus.readers.decoding import InputFile
from pretrain.corpus.readers.headers import ONE_COLUMN, cells_of, find_header
from pretrain.corpus.readers.records import Record, folded, refuse_repeated_columns
from pretrain.errors import UserError, require

_LINES_ABOVE_THE_HEADER = 30

Lines = Iterator[tuple[int, str]]


def csv_records(file: InputFile, fields: list[str]) -> Iterator[Record]:
    path, field = file.path, fields[0]
    csv.field_size_limit(2 * decoding.LONGEST_RECORD)
    lines = decoding.numbered_lines(path, decoding.fragments_of(file))
    head = list(islice((line for line in lines if line[1].strip()), 1))
    if not head:
        return
    head += islice(lines, _LINES_ABOVE_THE_HEADER)
    place, separator = find_header(file, head, field)
    header = cells_of(head[place][1], separator)
    names = list(map(folded, header))
    refuse_repeated_columns(f"{path}, line {head[place][0]}", header, fields)
    # With nothing named after the text, what lies beyond it can only be a part of it.
    named = max(place for place, name in enumerate(names, start=1) if name)
    usable = named if names[named - 1] == folded(field) else len(header)
    width, previous = len(header), len(header)
    for number, cells in _rows(path, chain(head[place + 1 :], lines), separator, width):
        if len(cells) < 2 and not "".join(cells).strip():
            continue
        if width > 1 and list(map(folded, cells)) == names:
            continue  # files joined with `cat` repeat their header
        if "".join(cells[usable:]).strip():
            raise UserError(
                f"{path}, line {number} has {len(cells)} cells, and the header {usable}: "
                f"{', '.join(header)}. Put quotes around a text that holds {separator!r}."
            )
        # The two halves of a row that was cut in a cell have one cell too many between them.
        if previous + len(cells) == width + 1 and width > 1 and not _is_an_id(cells[0]):
            raise UserError(
                f"{path}, line {number} looks like the rest of the line before it, under the "
                f"columns {', '.join(header)}. Put quotes around a text that holds a line break."
            )
        previous = len(cells)
        yield number, dict(zip(header, chain(cells, [""] * width), strict=False))


def _is_an_id(cell: str) -> bool:
    """A short row that begins with one has only lost its empty cells."""
    return cell.isascii() and any(map(str.isdigit, cell)) and " " not in cell.strip()


def _rows(path: Path, lines: Lines, separator: str, width: int) -> Iterator[tuple[int, list[str]]]:
    taken: list[tuple[int, str]] = []
    again: deque[tuple[int, str]] = deque()

    def remaining() -> Iterator[str]:
        length = 0
        while line := (again.popleft() if again else next(lines, None)):
            length = len(line[1]) + (length if taken else 0)
            taken.append(line)
            decoding.check_length(path, taken[0][0], length)
            yield line[1]

    while True:
        try:
            for cells in csv.reader(
                remaining(), delimiter=separator, strict=True, skipinitialspace=True
            ):
                raw = [(number, line.rstrip("\n").split("\t")) for number, line in taken]
                # Whole rows, between one that opens a quotation and one that closes it.
                if separator == "\t" and len(raw) > 1 and {len(row) for _, row in raw} == {width}:
                    yield from raw
                else:
                    yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error as error:
            (number, line), *rest = taken
            cells = line.rstrip("\n").split(separator)
            # Tab-separated dumps seldom quote, so there a stray quote is the text's own.
            require(
                separator in ("\t", ONE_COLUMN) and len(cells) == width,
                f"{path}, line {number}: a quote is left open, or is not doubled ({error}). "
                'Inside a quoted cell, write " as "".',
            )
            yield number, cells
            again.extendleft(reversed(rest))
            taken.clear()
