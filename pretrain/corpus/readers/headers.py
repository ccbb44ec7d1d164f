"""A table's header: the line that names the text field. It also settles the separator."""

import csv

from pretrain.corpus.readers.decoding import InputFile
from pretrain.corpus.readers.records import folded, no_such_field
from pretrain.errors import UserError

_SEPARATORS = "\t,;|"
ONE_COLUMN = "\x1f"  # a separator that no text holds


def header_separator(line: str, field: str) -> str | None:
    """The separator under which the line has several cells, of which one names the field."""
    for separator in _SEPARATORS:
        cells = cells_of(line, separator)
        if len(cells) > 1 and folded(field) in map(folded, cells):
            return separator
    return None


def find_header(file: InputFile, head: list[tuple[int, str]], field: str) -> tuple[int, str]:
    filled = [(place, line) for place, (_, line) in enumerate(head) if line.strip()]
    for (place, line), (_, following) in zip(filled, [*filled[1:], (0, "")], strict=True):
        if separator := header_separator(line, field):
            # Under a line as full as itself it is no header, but a row that holds the word "text".
            above = (each for _, each in head[:place] if not each.startswith("#"))
            if all(_filled(each, separator) < _filled(line, separator) for each in above):
                return place, separator
            break
        alone = list(map(folded, cells_of(line, ONE_COLUMN))) == [folded(field)]
        if alone and not header_separator(following, field):  # or it is a title
            return place, ONE_COLUMN
    widest = max(
        (cells_of(line, separator) for _, line in filled[:3] for separator in _SEPARATORS), key=len
    )
    raise UserError(
        f"{file.path}, line {head[0][0]}: {no_such_field(field, widest, file.group)} If the file "
        "has no header, add one."
    )


def cells_of(line: str, separator: str) -> list[str]:
    return next(csv.reader([line.rstrip("\n")], delimiter=separator, skipinitialspace=True), [])


def _filled(line: str, separator: str) -> int:
    return sum(bool(cell.strip()) for cell in cells_of(line, separator))
