"""A table's header: the line that names the text field. It also settles the separator.

Lines above it are titles only where they cannot be rows. What could be either is refused.
"""

import csv
import logging
import re
from typing import NamedTuple

from pretrain.errors import UserError, require
from pretrain.readers.decoding import InputFile
from pretrain.readers.records import folded, no_such_field

ONE_COLUMN = "\x1f"  # a separator that no text holds
_SEPARATORS = "\t,;|"
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d+)?\s*")
_NAME = re.compile(r"([\w#]([\w.:#()/-]*[\w#)])?|Unnamed: \d+)?")
_TITLES_IN_A_TEXT, _USUAL_TITLES = 5, 3
_SEPARATOR_HINT = re.compile(r'"?sep=.*\s*', re.IGNORECASE)  # which some programs write for Excel

Head = list[tuple[int, str]]  # the first lines with their numbers, from the first that is not blank


class Header(NamedTuple):
    names: list[str]
    separator: str
    rows_from: int  # a place in the head


def find_header(file: InputFile, head: Head, field: str) -> Header:
    if file.columns:
        return _named_columns(file, head, field)
    if file.header_line:
        separator = _naming_separator(head[0][1], field)
        if separator is None:
            raise _no_header(file, head, field)
        return _header_at(head, 0, separator)
    named = [
        (place, separator)
        for place, (_, line) in enumerate(head)
        if (separator := _naming_separator(line, field))
    ]
    first_of_several = next((each for each in named if each[1] != ONE_COLUMN), None)
    if first_of_several and _heads_columns(head, *first_of_several):
        place, separator = first_of_several
        line, number = head[place][1], head[place][0]
        if named[0] != (0, ONE_COLUMN) or (len(_titles(head, place)) == 1 and separator != ","):
            _note_doubts(file, head, place, separator)
            return _header_at(head, place, separator)
        require(
            len(_titles(head, place)) > 1 or ", " in line,
            f"{file.path}: line {head[0][0]} could be the header of one column, or a title above "
            f"the header in line {number}. Say which, as in {file.group}.header_line={number}.",
        )
    if not named:
        raise _no_header(file, head, field)
    place, separator = named[0]
    number = head[place][0]
    if separator != ONE_COLUMN:
        raise _no_header(file, head, field, doubtful=number)
    require(
        not _titles(head, place),
        f"{file.path}, line {number} could be the header, or a row that reads "
        f"{head[place][1].strip()!r}. If it is the header, and the lines above it are titles, set "
        f"{file.group}.header_line={number}. If the file has no header, set "
        f"'{file.group}.columns=[{field}]'.",
    )
    return _header_at(head, place, separator)


def table_likeness(lines: list[str], field: str) -> str | None:
    """Of a text file's first lines: `certain`, or `possible` if they could be sentences."""
    filled = [line for line in lines if line.strip()]
    for place, line in enumerate(filled[:_TITLES_IN_A_TEXT]):
        if (separator := _naming_separator(line, field)) and separator != ONE_COLUMN:
            names, widths = cells_of(line, separator), _widths(filled[place + 1 :], separator)
            if widths.count(len(names)) > len(widths) / 2:
                are_names = f"{separator} " not in line and all(map(_NAME.fullmatch, names))
                return "certain" if not place and (are_names or separator == "\t") else "possible"
    return None


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])


def _naming_separator(line: str, field: str) -> str | None:
    """The one under which a cell of the line names the field."""
    for separator in (*_SEPARATORS, ONE_COLUMN):
        cells = cells_of(line, separator)
        if (len(cells) > 1 or separator == ONE_COLUMN) and folded(field) in map(folded, cells):
            return separator
    return None


def _header_at(head: Head, place: int, separator: str) -> Header:
    return Header(cells_of(head[place][1], separator), separator, place + 1)


def _heads_columns(head: Head, place: int, separator: str) -> bool:
    """Or else the line is a row, or a sentence with commas, that holds the field's name."""
    line, titles = head[place][1], _titles(head, place)
    widths = _widths([each for _, each in head[place + 1 :]], separator)
    has_rows = sum(width != 1 for width in widths) >= max(len(widths) / 2, 1)
    if not titles:
        return has_rows or f"{separator} " not in line
    above = [each for each in titles if not each.startswith("#")]
    has_a_number = any(map(_NUMBER.fullmatch, cells_of(line, separator)))
    return (
        has_rows
        and not (has_a_number and any(separator in each for each in above))
        and all(_filled(each, separator) < _filled(line, separator) for each in above)
    )


def _note_doubts(file: InputFile, head: Head, place: int, separator: str) -> None:
    (number, line), titles = head[place], _titles(head, place)
    names = cells_of(line, separator)
    could_be_rows = any(
        len(cells_of(each, separator)) == len(names) and _filled(each, separator) > 1
        for each in titles
    )
    is_doubtful = (
        could_be_rows or (titles and f"{separator} " in line) or len(titles) > _USUAL_TITLES
    )
    is_doubtful = is_doubtful or any(map(_NUMBER.fullmatch, names))
    message = f"{file.path}: line {number} is taken for the header"
    message += ", and what is above it for a title." if titles else "."
    if is_doubtful:
        file.log.note(f"{message} If the file has none, name its columns in {file.group}.columns.")
    elif titles:
        file.log.note(message, logging.INFO)


def _named_columns(file: InputFile, head: Head, field: str) -> Header:
    """With a `header_line` too, the names replace those of that line."""
    names, setting, first = list(file.columns), f"{file.group}.columns", bool(file.header_line)
    require(
        folded(field) in map(folded, names), f"{setting}: {no_such_field(field, names, file.group)}"
    )
    if len(names) == 1:
        return Header(names, ONE_COLUMN, first)
    lines = [line for _, line in head]
    fitting = {s: _widths(lines, s).count(len(names)) for s in _SEPARATORS}
    fitting["\t"] = sum(line.count("\t") + 1 == len(names) for line in lines) or fitting["\t"]
    best = [separator for separator in _SEPARATORS if fitting[separator] == max(fitting.values())]
    require(
        fitting[best[0]],
        f"{file.path}, line {head[0][0]}: no comma, semicolon, tab or bar divides the first rows "
        f"into the {len(names)} cells that {setting} names. Name every column.",
    )
    require(
        len(best) == 1 or best[0] == "\t",
        f"{file.path}: both {best[0]!r} and {best[-1]!r} divide the first rows into {len(names)} "
        "cells. Give the file a header, which settles the separator.",
    )
    return Header(names, best[0], first)


def _no_header(file: InputFile, head: Head, field: str, doubtful: int | None = None) -> UserError:
    lines = [line for _, line in head if line.strip()][: 1 if file.header_line or doubtful else 3]
    widest = max(
        (cells_of(line, each) for line in lines for each in _SEPARATORS), key=len, default=[]
    )
    group, first = file.group, head[0][0]
    message = f"{file.path}, line {first}: {no_such_field(field, widest, group)} "
    if doubtful:
        message = message if doubtful != first and len(widest) > 1 else f"{file.path}: "
        message += (
            f"Line {doubtful} has a cell {field!r}, and could be the header or a row. If it is the "
            f"header, set {group}.header_line={doubtful}. "
        )
    example = f"{field},label" if len(widest) > 1 else field
    return UserError(
        f"{message}If the file has no header, name its columns: '{group}.columns=[{example}]'."
    )


def _titles(head: Head, place: int) -> list[str]:
    """The lines above the place that hold anything."""
    lines = (line for _, line in head[:place] if not _SEPARATOR_HINT.fullmatch(line))
    return [line for line in lines if line.strip(f' \n"{_SEPARATORS}')]


def _widths(lines: list[str], separator: str) -> list[int]:
    """The number of cells in each row. A quoted cell that outlasts the lines gives a 0."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    filled = [row for row in rows if any(map(str.strip, row))]
    return [0 if row is filled[-1] and row[-1].endswith("\n") else len(row) for row in filled]


def _filled(line: str, separator: str) -> int:
    return sum(bool(cell.strip()) for cell in cells_of(line, separator))
