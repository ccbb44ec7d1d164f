"""Reading text files as a stream of bounded passages, whatever the length of a line."""

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from pretrain.data.passages import PASSAGE_CHARACTERS, Passage, cut
from pretrain.data.records import record_passages
from pretrain.errors import UserError, require

_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
}
_RECORDS = (".jsonl", ".ndjson")
# Read as plain text, these would train on keys, ids and separators without a word of warning.
_NOT_PLAIN_TEXT = frozenset(
    [
        ".json",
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


def read_passages(
    files: Iterable[Path],
    encoding: str,
    documents: str,
    text_field: str = "text",
    annotations: str | None = None,
) -> Iterator[Passage]:
    for path in files:
        fragments = _fragments(path, encoding)
        if holds_records(path):
            yield from record_passages(path, fragments, text_field, annotations)
        else:
            yield from _passages(fragments, line_is_document=documents == "lines")


def holds_records(path: Path) -> bool:
    return _suffix(path) in _RECORDS


def check_format(path: Path) -> None:
    require(
        _suffix(path) not in _NOT_PLAIN_TEXT,
        f"{path} is a {_suffix(path)} file, and only plain text and JSONL are read. Save its text "
        "as a .txt or .jsonl file, or leave it out with a pattern such as 'folder/*.txt'.",
    )


def _suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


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
            end = cut(pending[:PASSAGE_CHARACTERS])
            text, pending = pending[:end], pending[end:]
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
