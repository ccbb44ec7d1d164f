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
from pretrain.corpus.readers.records import Record, folded, no_such_field, refuse_repeated_columns
from pretrain.errors import UserError, require

_SEPARATORS = "\t,;|"
_ONE_COLUMN = "\x1f"  # a separator that no text holds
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
    place, separator = _find_header(file, head, field)
    header = _cells(head[place][1], separator)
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


def header_separator(line: str, field: str) -> str | None:
    """The separator under which the line has several cells, of which one names the field."""
    for separator in _SEPARATORS:
        cells = _cells(line, separator)
        if len(cells) > 1 and folded(field) in map(folded, cells):
            return separator
    return None


def _find_header(file: InputFile, head: list[tuple[int, str]], field: str) -> tuple[int, str]:
    filled = [(place, line) for place, (_, line) in enumerate(head) if line.strip()]
    for (place, line), (_, following) in zip(filled, [*filled[1:], (0, "")], strict=True):
        if separator := header_separator(line, field):
            # Under a line as full as itself it is no header, but a row that holds the word "text".
            above = (each for _, each in head[:place] if not each.startswith("#"))
            if all(_filled(each, separator) < _filled(line, separator) for each in above):
                return place, separator
            break
        alone = list(map(folded, _cells(line, _ONE_COLUMN))) == [folded(field)]
        if alone and not header_separator(following, field):  # or it is a title
            return place, _ONE_COLUMN
    widest = max(
        (_cells(line, separator) for _, line in filled[:3] for separator in _SEPARATORS), key=len
    )
    raise UserError(
        f"{file.path}, line {head[0][0]}: {no_such_field(field, widest, file.group)} If the file "
        "has no header, add one."
    )


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])


def _filled(line: str, separator: str) -> int:
    return sum(bool(cell.strip()) for cell in _cells(line, separator))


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
                separator in ("\t", _ONE_COLUMN) and len(cells) == width,
                f"{path}, line {number}: a quote is left open, or is not doubled ({error}). "
                'Inside a quoted cell, write " as "".',
            )
            yield number, cells
            again.extendleft(reversed(rest))
            taken.clear()
