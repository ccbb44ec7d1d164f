"""From a file's bytes to its lines, in pieces of a bounded size."""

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

from pretrain.corpus.chunks import CHUNK_CHARACTERS
from pretrain.errors import UserError

LONGEST_RECORD = 64_000_000  # characters

OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys([".zst", ".zstd"], lambda path: pa.input_stream(path, compression="zstd")),
}
# Undecodable bytes arrive as lone surrogates, which lets the message give their line.
_UNREADABLE = re.compile("[\x00\udc80-\udcff]")


def fragments_of(path: Path, encoding: str) -> Iterator[str]:
    """The file's lines, a long line in several parts."""
    line = 1
    opener = OPENERS.get(path.suffix.lower(), lambda path: path.open("rb"))
    try:
        with io.TextIOWrapper(opener(path), encoding=encoding, errors="surrogateescape") as text:
            while fragment := text.readline(CHUNK_CHARACTERS):
                if _UNREADABLE.search(fragment):
                    raise _not_text(path, line, encoding)
                line += fragment.endswith("\n")
                # Files joined with `cat` have byte-order marks at inner lines too.
                yield fragment.removeprefix("\ufeff")
    except UnicodeError:
        raise _not_text(path, line, encoding) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} cannot be read beyond line {line}: {error}") from None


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


def _not_text(path: Path, line: int, encoding: str) -> UserError:
    return UserError(
        f"{path}, line {line}: these bytes are not {encoding} text. If it is a text file, name its "
        "encoding, such as data.encoding=gb18030 (GBK Chinese), data.encoding=cp1252 (Western "
        "Windows) or data.encoding=utf-16. It applies to every file, so convert one that differs."
    )
