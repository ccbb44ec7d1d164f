"""A table's header: the first line that names the text field. It also settles the separator.

Lines above it are titles only where they cannot be rows. What could be either is refused.
"""

import csv
import logging
import re
from typing import NamedTuple

from pretrain.config.data import USUAL_PAIR_FIELD
from pretrain.errors import UserError, require
from pretrain.readers.decoding import InputFile
from pretrain.readers.fields import folded
from pretrain.readers.records import listed, no_such_field

ONE_COLUMN = "\x1f"  # a separator that no text holds
_SEPARATORS = "\t,;|"
_NUMBER = re.compile(r"\s*[-+]?\d+([.,]\d+)?\s*")
_FRACTION = re.compile(r"[-+]?\d*\.\d+")
_NAME = re.compile(r"([\w#]([\w.:#()/-]*[\w#)])?|Unnamed: \d+)?")
_TITLES_IN_A_TEXT, _USUAL_TITLES = 5, 3
_SEPARATOR_HINT = re.compile(r'"?sep=.*\s*', re.IGNORECASE)  # which some programs write for Excel

Head = list[tuple[int, str]]  # the first lines with their numbers, from the first that is not blank


class Header(NamedTuple):
    names: list[str]
    separator: str
    rows_from: int  # a place in the head


def find_header(file: InputFile, head: Head, fields: list[str]) -> Header:
    """Find the header by the first of the `fields`, which are those that will be read."""
    if file.columns:
        return _named_columns(file, head, fields)
    lines, field = [line for _, line in head], fields[0]
    named = [
        (place, separator)
        for place, line in enumerate(lines[: 1 if file.header_line else None])
        if (separator := _naming_separator(line, field))
    ]
    if not named:
        raise _no_header(file, head, field)
    (place, separator), *others = named
    is_doubtful = False
    if separator == ONE_COLUMN and others and others[0][1] != ONE_COLUMN:
        # A title can be the field's name too. Below it, a row could hold commas, but hardly tabs.
        below = others[0][0]
        if not _filled_lines(lines[place + 1 : below]) and ", " not in lines[below]:
            (place, separator), is_doubtful = others[0], others[0][1] == ","
    header = Header(cells_of(lines[place], separator), separator, place + 1)
    if file.header_line:
        return header
    titles = _filled_lines(lines[:place])
    if is_doubtful or not _is_a_header(lines[place], separator, titles, lines[place + 1 :]):
        raise _no_header(file, head, field, doubtful=head[place][0])
    message = f"{file.path}: line {head[place][0]} is taken for the header."
    is_like_a_row = any(map(_NUMBER.fullmatch, header.names))
    if (
        is_like_a_row
        or len(titles) > _USUAL_TITLES
        or any(_filled(t, separator) > 1 for t in titles)
    ):
        file.log.note(f"{message} If the file has none, name its columns in {file.group}.columns.")
    elif titles:
        file.log.note(f"{message} What is above it is taken for a title.", logging.INFO)
    return header


def table_likeness(lines: list[str], field: str) -> str | None:
    """Say whether first lines are `certain` to be a table, or `possible` if they could be prose."""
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
    """Return the separator under which a cell of the line names the field."""
    for separator in (*_SEPARATORS, ONE_COLUMN):
        cells = cells_of(line, separator)
        if (len(cells) > 1 or separator == ONE_COLUMN) and folded(field) in map(folded, cells):
            return separator
    return None


def _is_a_header(line: str, separator: str, titles: list[str], below: list[str]) -> bool:
    """Return whether a line that names the field can be neither a row nor a sentence."""
    if separator == ONE_COLUMN:
        return not titles
    widths = _widths(below, separator)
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


def _named_columns(file: InputFile, head: Head, fields: list[str]) -> Header:
    """Use the columns that the user named. With a `header_line`, they replace that line's."""
    names, setting, first = list(file.columns), f"{file.group}.columns", bool(file.header_line)
    require(
        folded(fields[0]) in map(folded, names),
        f"{setting}: {no_such_field(fields[0], names, file.group)}",
    )
    lines = [line for _, line in head]
    is_last_read = folded(names[-1]) in map(folded, fields)
    if not is_last_read and _lack_a_column(lines, len(names)):
        _refuse_labels_as_text(file, lines, names)
        file.log.note(f"{file.path} lacks the last column, {names.pop()!r}.", logging.INFO)
    elif not is_last_read and folded(names[-1]) == "label":
        _warn_of_text_as_labels(file, lines)
    if len(names) == 1:
        return Header(names, ONE_COLUMN, first)
    fitting = _fitting(lines, len(names))
    best = [separator for separator in _SEPARATORS if fitting[separator] == max(fitting.values())]
    require(
        fitting[best[0]],
        f"{file.path}, line {head[0][0]}: no comma, semicolon, tab or bar divides the first rows "
        f"into the {len(names)} cells that {setting} names. Name every column."
        + (f" The file seems to lack {names[-1]!r}." if _lack_a_column(lines, len(names)) else ""),
    )
    require(
        len(best) == 1 or best[0] == "\t",
        f"{file.path}: both {best[0]!r} and {best[-1]!r} divide the first rows into {len(names)} "
        "cells. Give the file a header, which settles the separator.",
    )
    return Header(names, best[0], first)


def _fitting(lines: list[str], width: int) -> dict[str, int]:
    """Count the rows that each separator divides into so many cells."""
    fitting = {each: _widths(lines, each).count(width) for each in _SEPARATORS}
    fitting["\t"] = sum(line.count("\t") + 1 == width for line in lines) or fitting["\t"]
    return fitting


def _lack_a_column(lines: list[str], width: int) -> bool:
    """Return whether most rows have one cell too few, as a file without its labels has."""
    whole, rows = _fitting(lines, width), len(_filled_lines(lines))
    if width == 2:
        return max(whole.values()) < rows / 2 and not any("\t" in line for line in lines)
    short = _fitting(lines, width - 1)
    by_tabs = short["\t"] > max(whole["\t"], rows / 2)  # whatever commas the texts hold
    return by_tabs or max(short.values()) > max(*whole.values(), rows / 2)


def _refuse_labels_as_text(file: InputFile, lines: list[str], names: list[str]) -> None:
    """Refuse rows that end in a label, since it is then not that column that they lack."""
    ends = _last_cells(lines)
    are_classes = len(set(ends)) <= len(ends) / 4 and all(map(_NAME.fullmatch, ends))
    require(
        not (are_classes or (len(ends) > 1 and all(map(_FRACTION.fullmatch, ends)))),
        f"The rows of {file.path} do not have the {len(names)} cells that {file.group}.columns "
        f"names, and end in {listed([*dict.fromkeys(ends)][:3])}, which look like labels and not "
        f"like {names[-2]!r}. Name its columns, and quote a text that holds the separator.",
    )


def _warn_of_text_as_labels(file: InputFile, lines: list[str]) -> None:
    ends = _last_cells(lines)
    if len({each for each in ends if " " in each}) > max(2, len(ends) / 2):
        file.log.note(
            f"The column of {file.path} that {file.group}.columns calls 'label' holds text, such "
            f"as {ends[0][:60]!r}, and is not read. Call a second text {USUAL_PAIR_FIELD}. If each "
            f"line is one text, leave out {file.group}.columns."
        )


def _last_cells(lines: list[str]) -> list[str]:
    separators = "\t" if any("\t" in line for line in lines) else f"[{_SEPARATORS}]"
    return [re.split(separators, line)[-1].strip() for line in _filled_lines(lines)]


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
    example = [field, f"{field},label", f"{field},{USUAL_PAIR_FIELD},label"][
        min(len(widest) or 1, 3) - 1
    ]
    second = f" Call a column of second texts {USUAL_PAIR_FIELD}." if len(widest) == 2 else ""
    return UserError(
        f"{message}If the file has no header, name its columns: '{group}.columns=[{example}]'."
        + second
    )


def _filled_lines(lines: list[str]) -> list[str]:
    kept = (line for line in lines if not _SEPARATOR_HINT.fullmatch(line))
    return [line for line in kept if line.strip(f' \n"{_SEPARATORS}')]


def _widths(lines: list[str], separator: str) -> list[int]:
    """Count the cells in each row. A quoted cell that outlasts the lines gives a 0."""
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    filled = [row for row in rows if any(map(str.strip, row))]
    return [0 if row is filled[-1] and row[-1].endswith("\n") else len(row) for row in filled]


def _filled(line: str, separator: str) -> int:
    return sum(bool(cell.strip()) for cell in cells_of(line, separator))
