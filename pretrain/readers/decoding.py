"""Decoding a file's bytes into lines, in pieces of a bounded size."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa

from pretrain.arrays import Span
from pretrain.errors import UserError
from pretrain.readers.chunks import CHUNK_CHARACTERS
from pretrain.readers.log import ReadingLog

LONGEST_RECORD = 64_000_000  # characters

OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys([".zst", ".zstd"], lambda path: pa.input_stream(path, compression="zstd")),
}
# Undecodable bytes arrive as lone surrogates, which lets the message give their line.
_UNREADABLE = re.compile("[\x00\udc80-\udcff]")


class InputFile(NamedTuple):
    path: Path
    format: str
    encoding: str
    group: str  # of the settings that a message should name: data or task
    log: ReadingLog
    columns: tuple[str, ...] = ()
    header_line: int | None = None
    span: Span | None = None  # the bytes to read, or a Parquet file's row groups
    parts: tuple[Path, ...] = ()  # the files to read, where `path` names a folder or a data set
    names_classes: bool = False  # whether a class's number is read as the name stored for it

    def for_another_pass(self) -> Self:
        """Return it with a copy of its log, so that no broken record is counted twice."""
        return self._replace(log=replace(self.log, first_bad=[], notes=[]))

    @property
    def is_continued(self) -> bool:
        """Whether this is a range after the first, which has told the format and the fields."""
        return bool(self.span and self.span[0])

    @property
    def unit(self) -> str:
        """What a record's number counts."""
        return {"parquet": "row", "arrow": "row", "folder": "file"}.get(self.format, "line")


def fragments_of(file: InputFile) -> Iterator[str]:
    """Yield the file's lines, with a long line in several parts.

    Where records may be skipped, bytes that are not text are left for `is_broken` to find.
    """
    path, line = file.path, 1
    try:
        stream = _range_of(path, *file.span) if file.span else _opened(path)
        with io.TextIOWrapper(stream, file.encoding, errors="surrogateescape") as text:
            while fragment := text.readline(CHUNK_CHARACTERS):
                if not file.log.most_bad and _is_unreadable(fragment):
                    file.log.skip(_not_text(file, line, fragment))
                line += fragment.endswith("\n")
                # Files joined with `cat` have byte-order marks at inner lines too.
                yield fragment.removeprefix("\ufeff")
    except UnicodeError:
        raise UserError(_not_text(file, line)) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} cannot be read beyond line {line}: {error}") from None


def has_byte_order_mark(path: Path) -> bool:
    with _opened(path) as stream:
        marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        return bool(stream.read(3).startswith(marks))


def _opened(path: Path) -> Any:
    return OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))(path)


def _is_unreadable(text: str) -> bool:
    """Return whether the text has undecodable bytes or a NUL. Encoding is the quicker test."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return bool(_UNREADABLE.search(text))
    return "\0" in text


def _range_of(path: Path, start: int, stop: int) -> Any:
    return io.BufferedReader(pa.OSFile(str(path)).get_stream(start, stop - start), 1 << 16)


def is_broken(file: InputFile, line: int, text: str) -> bool:
    """Whether the record with this text has bytes that are not text, and so has been skipped."""
    if broken := bool(file.log.most_bad and _is_unreadable(text)):
        file.log.skip(_not_text(file, line, text))
    return broken


def require_text(file: InputFile, lines: Iterable[tuple[int, str]]) -> None:
    for number, line in lines:
        if _UNREADABLE.search(line):
            raise UserError(_not_text(file, number, line))


def numbered_lines(path: Path, fragments: Iterable[str]) -> Iterator[tuple[int, str]]:
    number, parts, length = 1, [], 0
    for fragment in fragments:
        parts.append(fragment)
        length += len(fragment)
        check_length(path, number, length)
        if fragment.endswith("\n"):
            yield number, "".join(parts)
            number, parts, length = number + 1, [], 0
    if parts:
        yield number, "".join(parts)


def check_length(path: Path, line: int, length: int) -> None:
    if length > LONGEST_RECORD:
        raise UserError(
            f"{path}, line {line} is over the limit of {LONGEST_RECORD:,} characters for a "
            "record. Give each document a record of its own, or save it as plain text."
        )


def _not_text(file: InputFile, line: int, text: str = "") -> str:
    key = f"{file.group}.encoding"
    if set(_UNREADABLE.findall(text)) == {"\0"}:
        return (
            f"{file.path}, line {line}: this holds a NUL character, as UTF-16, binary files and "
            f"padded exports do. Set {key}=utf-16 if it is that, or remove the character."
        )
    return (
        f"{file.path}, line {line}: these bytes are not {file.encoding} text. If it is a text "
        f"file, name its encoding, such as {key}=gb18030 (GBK Chinese), {key}=cp1252 (Western "
        f"Windows) or {key}=utf-16. It applies to every file, so convert one that differs."
    )
