"""Reading text files as a stream of bounded passages, whatever the length of a line."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from pretrain.errors import UserError, require

PASSAGE_CHARACTERS = 16_384

_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}
# Read as plain text, these would train on keys, ids and separators without a word of warning.
_NOT_PLAIN_TEXT = frozenset(
    [
        ".json",
        ".jsonl",
        ".ndjson",
        ".csv",
        ".tsv",
        ".parquet",
        ".arrow",
        ".xls",
        ".xlsx",
        ".doc",
        ".docx",
        ".rtf",
        ".pdf",
        ".epub",
        ".zip",
        ".tar",
        ".tgz",
    ]
)
# Undecodable bytes arrive as lone surrogates, which lets the message give their line.
_UNREADABLE = re.compile("[\x00\udc80-\udcff]")
_UP_TO_LAST_SPACE = re.compile(r".*\S(?=\s)", re.DOTALL)
_UP_TO_LAST_PUNCTUATION = re.compile(r".*[^\w\s]", re.DOTALL)


class Passage(NamedTuple):
    """A document, or a part of a long one."""

    text: str
    starts_document: bool


def read_passages(files: Iterable[Path], encoding: str, documents: str) -> Iterator[Passage]:
    for path in files:
        yield from _passages(_fragments(path, encoding), line_is_document=documents == "lines")


def check_format(path: Path) -> None:
    suffix = (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()
    require(
        suffix not in _NOT_PLAIN_TEXT,
        f"{path} is a {suffix} file, and only plain text is read. Save its text as a .txt file, "
        "or leave it out with a pattern such as 'folder/*.txt'.",
    )


def _fragments(path: Path, encoding: str) -> Iterator[str]:
    """The file's lines, a long line in several parts."""
    check_format(path)
    line = 1
    opener = _OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))
    try:
        with io.TextIOWrapper(opener(path), encoding=encoding, errors="surrogateescape") as text:
            while fragment := text.readline(PASSAGE_CHARACTERS):
                if _UNREADABLE.search(fragment):
                    raise _not_text(path, line, encoding)
                line += fragment.endswith("\n")
                # Files joined with `cat` have byte-order marks at inner lines too.
                yield fragment.removeprefix("\ufeff")
    except UnicodeError:
        raise _not_text(path, line, encoding) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} cannot be read beyond line {line}: {error}") from None


def _not_text(path: Path, line: int, encoding: str) -> UserError:
    return UserError(
        f"{path}, line {line}: these bytes are not {encoding} text. If it is a text file, name its "
        "encoding, such as data.encoding=gb18030 (GBK Chinese), data.encoding=cp1252 (Western "
        "Windows) or data.encoding=utf-16."
    )


def _passages(fragments: Iterable[str], line_is_document: bool) -> Iterator[Passage]:
    pending = ""
    starts_document = True
    line_is_blank = True
    for fragment in fragments:
        line_is_blank = line_is_blank and not fragment.strip()
        ends_line = fragment.endswith("\n")
        pending += fragment.rstrip() + "\n" if ends_line else fragment
        while len(pending) > PASSAGE_CHARACTERS:
            cut = _cut(pending[:PASSAGE_CHARACTERS])
            text, pending = pending[:cut], pending[cut:]
            if text.strip():
                yield Passage(text, starts_document)
                starts_document = False
        if ends_line:
            if line_is_blank or line_is_document:
                if pending.strip():
                    yield Passage(pending.rstrip(), starts_document)
                pending, starts_document = "", True
            line_is_blank = True
    if pending.strip():
        yield Passage(pending.rstrip(), starts_document)


def _cut(text: str) -> int:
    """A place to split the text where tokenising the halves apart changes no token."""
    match = _UP_TO_LAST_SPACE.match(text) or _UP_TO_LAST_PUNCTUATION.match(text)
    return match.end() if match else len(text)
