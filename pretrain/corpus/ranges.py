"""Dividing a large file into ranges that can be read alone, because no document crosses them."""

import codecs
import re
from itertools import pairwise
from pathlib import Path

from pyarrow import ArrowException, parquet

from pretrain.arrays import Span
from pretrain.config.data import DataSettings
from pretrain.readers.decoding import OPENERS
from pretrain.readers.formats import format_of, is_plain_text, is_read_by_line

PART_BYTES = 1 << 22
_MOST_RANGES = 2048  # so that checking them at each start takes no longer for a larger file
_SEARCHED = (1 << 14, 1 << 20)  # bytes, for the end of a document
_LINE_END, _BLANK_LINE = re.compile(rb"\n"), re.compile(rb"\n[ \t]*\r?\n")
# In these, the byte of a line feed is never part of another character.
_LINE_BY_LINE = re.compile(r"utf-8|ascii|gb|big5|euc|shift_jis|iso8859|cp(125\d|9[345]\d)")


def ranges_of(path: Path, size: int, settings: DataSettings) -> list[Span]:
    """Return ranges of bytes or of row groups, or none if the file must be read from its start."""
    kind, count = format_of(path, settings), min(size // PART_BYTES, _MOST_RANGES)
    if path.suffix.lower() in OPENERS:
        return []
    if kind == "parquet":
        try:
            groups = parquet.read_metadata(path).num_row_groups
        except (ArrowException, OSError):  # which the reader will explain
            return []
        cuts = {groups * number // count for number in range(count + 1)}
    elif not _LINE_BY_LINE.match(codecs.lookup(settings.encoding).name):
        return []
    elif kind == "jsonl" or is_plain_text(path, settings):
        ending = _LINE_END if kind == "jsonl" or is_read_by_line(path, settings) else _BLANK_LINE
        aims = (size * number // count for number in range(1, count))
        cuts = {0, size, *(_next_end(path, aim, ending) for aim in aims)}
    else:
        return []
    return list(pairwise(sorted(cuts))) if len(cuts) > 2 else []


def _next_end(path: Path, start: int, ending: re.Pattern[bytes]) -> int:
    """Return the offset of the next document's end, or 0 if none is near."""
    with path.open("rb") as file:
        for length in _SEARCHED:
            file.seek(start)
            if found := ending.search(file.read(length)):
                return start + found.end()
    return 0


def renumbered(message: str, path: Path, span: Span, settings: DataSettings) -> str:
    """Correct a message's line number, which was counted from the start of a range."""

    def in_the_file(found: re.Match[str]) -> str:
        if format_of(path, settings) == "parquet":
            groups = map(parquet.read_metadata(path).row_group, range(span[0]))
            before = sum(group.num_rows for group in groups)
        else:
            before = _lines_before(path, span[0])
        return f"{found[1]}{int(found[2]) + before}"

    return re.sub(r"((?:,|beyond|after) (?:line|row) )(\d+)", in_the_file, message, count=1)


def _lines_before(path: Path, stop: int) -> int:
    count = 0
    with path.open("rb") as file:
        while (left := stop - file.tell()) > 0:
            block = file.read(min(left, PART_BYTES))
            block += file.readline(left - len(block))  # so that no CR is parted from its LF
            count += block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n")
    return count
