"""The records of a JSONL file, and of a JSON file, which is read a record at a time."""

import json
import re
from collections.abc import Iterator

from pretrain.errors import require
from pretrain.readers.decoding import (
    InputFile,
    check_length,
    fragments_of,
    is_broken,
    numbered_lines,
)
from pretrain.readers.records import Record

_BLOCK = 1 << 16
_UNSKIPPABLE = " Broken syntax can be skipped only in JSONL, whose records are lines."
_SPACE = re.compile(r"\s*")


class WrittenNumber(float):
    """A JSON fraction that keeps its spelling, which may have more digits than a float holds."""

    def __init__(self, written: str) -> None:
        self.written = written

    def __repr__(self) -> str:
        return self.written


_DECODER = json.JSONDecoder(parse_float=WrittenNumber)


def jsonl_records(file: InputFile) -> Iterator[Record]:
    path, as_json = file.path, f"{file.group}.format=json"
    for number, line in numbered_lines(path, fragments_of(file)):
        if not line.strip() or is_broken(file, number, line):
            continue
        try:
            record = _DECODER.decode(line)
        except (ValueError, RecursionError) as error:
            file.log.skip(
                f"{path}, line {number}: this is not JSON ({getattr(error, 'msg', error)}). Each "
                f"line must be one object. For an array, or indented JSON, set {as_json}."
            )
            continue
        if isinstance(record, dict):
            yield number, record
        else:
            file.log.skip(
                f'{path}, line {number}: each line must be an object, such as {{"text": "..."}}. '
                f"For an array, set {as_json}."
            )


def json_records(file: InputFile, field: str) -> Iterator[Record]:
    """Yield the records of arrays of objects or strings, or of objects one after another."""
    source = _JsonText(file)
    while source.peek():
        if not source.take("["):
            yield from source.record(field)
            continue
        while not source.take("]"):
            yield from source.record(field)
            require(
                source.take(",") or source.peek() == "]",
                f"{file.path}, line {source.line}: this is not JSON (a comma or ] is missing).",
            )


class _JsonText:
    def __init__(self, file: InputFile) -> None:
        self._file, self._path, self._fragments = file, file.path, fragments_of(file)
        self._text, self._place, self.line = "", 0, 1

    def peek(self) -> str:
        """Return the next character that is not a space, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._place).end())  # type: ignore[union-attr]
            if self._place < len(self._text) or not self._read_more():
                return self._text[self._place : self._place + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._place += found
        return found

    def record(self, field: str) -> Iterator[Record]:
        """Yield the next record, unless it is skipped. Broken syntax cannot be skipped."""
        self.peek()
        line = self.line
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._place)
                break
            except (ValueError, RecursionError) as error:
                reason, where = getattr(error, "msg", str(error)), getattr(error, "pos", 0)
                cut_short = "Unterminated" in reason or where >= len(self._text) - len("-Infinity")
                bad_line = line + self._text.count("\n", self._place, where)
                check_length(self._path, line, len(self._text) - self._place)
                require(
                    cut_short and self._read_more(),
                    f"{self._path}, line {bad_line}: this is not JSON ({reason})."
                    + _UNSKIPPABLE * bool(self._file.log.most_bad),
                )
        broken = is_broken(self._file, line, self._text[self._place : end])
        self._advance(end)
        if broken:
            return
        if isinstance(value, dict | str | None):
            yield line, value if isinstance(value, dict) else {field: value}
        else:
            self._file.log.skip(f"{self._path}, line {line}: expected an object or a string.")

    def _advance(self, place: int) -> None:
        self.line += self._text.count("\n", self._place, place)
        self._place = place

    def _read_more(self) -> bool:
        """Double the text in hand, so that a long record is parsed only a few times."""
        parts, added = [self._text[self._place :]], 0
        for fragment in self._fragments:
            parts.append(fragment)
            if (added := added + len(fragment)) >= max(_BLOCK, len(parts[0])):
                break
        self._text, self._place = "".join(parts), 0
        return added > 0
