"""The records of a CSV or TSV file.

Not by pyarrow, which names no line, refuses short rows, and lets an open quote swallow the rest.
"""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, count, islice

from pretrain.errors import UserError, require
from pretrain.readers import decoding
from pretrain.readers.decoding import InputFile, is_broken
from pretrain.readers.fields import folded
from pretrain.readers.headers import ONE_COLUMN, find_header
from pretrain.readers.records import Record, refuse_repeated_columns

_LINES_ABOVE_THE_HEADER = 30

Lines = Iterator[tuple[int, str]]
Rows = Iterator[tuple[int, list[str]]]


def csv_records(file: InputFile, fields: list[str]) -> Iterator[Record]:
    path, field = file.path, fields[0]
    csv.field_size_limit(2 * decoding.LONGEST_RECORD)
    lines = decoding.numbered_lines(path, decoding.fragments_of(file))
    if file.header_line:
        lines = islice(lines, file.header_line - 1, None)
    head = list(islice((line for line in lines if line[1].strip() or file.header_line), 1))
    require(head or not file.header_line, f"{path} ends before {file.group}.header_line.")
    if not head:
        return
    head += islice(lines, _LINES_ABOVE_THE_HEADER)
    try:
        header, separator, first = find_header(file, head, fields)
    except UserError:
        decoding.require_text(file, head)  # the likelier cause
        raise
    refuse_repeated_columns(f"{path}, line {head[max(first - 1, 0)][0]}", header, fields)
    names: list[str] = []
    for name in header:  # numbered as pandas does, so that a repeated name loses no column
        numbered = (f"{name}.{number}" for number in count(1))
        names.append(
            next(n for n in numbered if n not in (*header, *names)) if name in names else name
        )
    rows = _rows(file, chain(head[first:], lines), separator, len(header))
    for number, cells in _whole_rows(file, rows, header, field, separator):
        yield number, dict(zip(names, chain(cells, [""] * len(header)), strict=False))


def _whole_rows(file: InputFile, rows: Rows, header: list[str], field: str, separator: str) -> Rows:
    """Yield the sound rows. A short one is held back, since the next may be the rest of it."""
    names, width = list(map(folded, header)), len(header)
    # With nothing named after the text, what lies beyond it can only be a part of it.
    named = max(place for place, name in enumerate(names, start=1) if name)
    usable = named if names[named - 1] == folded(field) else width
    is_first, previous, held = True, width, list[tuple[int, list[str]]]()
    for number, cells in rows:
        if len(cells) < min(width, 2) and not "".join(cells).strip():  # a blank line
            continue
        if width > 1 and list(map(folded, cells)) == names:
            continue  # files joined with `cat` repeat their header
        if "".join(cells[usable:]).strip():
            file.log.skip(
                f"{file.path}, line {number} has {len(cells)} cells, and the header {usable}: "
                f"{', '.join(header)}. Put quotes around a text that holds {separator!r}."
                + (
                    f" With {file.group}.columns, plain text is read as a table too."
                    if file.columns
                    else ""
                )
            )
            continue
        if file.columns and is_first and len(cells) == 1 < width:
            file.log.skip(
                f"{file.path}, line {number} has one cell, and {file.group}.columns names "
                f"{len(file.columns)}. "
                f"If it is a title, set {file.group}.header_line={number} to begin below it."
            )
            continue
        is_first = False
        # The two halves of a row that was cut in a cell have one cell too many between them.
        if previous + len(cells) == width + 1 and width > 1 and not _is_an_id(cells[0]):
            file.log.skip(
                f"{file.path}, line {number} looks like the rest of the line before it, under the "
                f"columns {', '.join(header)}. Put quotes around a text that holds a line break."
            )
            previous, held = width, []
            continue
        yield from held
        previous, held = len(cells), [(number, cells)]
        # A full row can only have been cut in its last cell.
        if previous >= width and not (file.log.most_bad and names[-1] == folded(field)):
            yield held.pop()
    yield from held


def _is_an_id(cell: str) -> bool:
    """Return whether a cell looks like an id. A short row that begins with one is whole."""
    return cell.isascii() and any(map(str.isdigit, cell)) and " " not in cell.strip()


def _rows(file: InputFile, lines: Lines, separator: str, width: int) -> Rows:
    path = file.path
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
                joins = len(raw) > 1 or len(cells) < len(raw[0][1])
                # In a TSV, a later cell may happen to close a stray quote.
                if separator == "\t" and joins and len(raw[0][1]) == len(raw[-1][1]) == width:
                    yield from ((n, row) for n, row in raw if not is_broken(file, n, "".join(row)))
                elif not is_broken(file, taken[0][0], "".join(cells)):
                    yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error as error:
            (number, line), *rest = taken
            cells = line.rstrip("\n").split(separator)
            # Tab-separated dumps seldom quote, so there a stray quote is the text's own.
            if separator not in ("\t", ONE_COLUMN) or len(cells) != width:
                file.log.skip(
                    f"{path}, line {number}: a quote is left open, or is not doubled ({error}). "
                    'Inside a quoted cell, write " as "".'
                )
            elif not is_broken(file, number, line):
                yield number, cells
            again.extendleft(reversed(rest))
            taken.clear()
