"""Writing records as JSONL, CSV or TSV, so that the file appears whole or not at all."""

import csv
import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from pretrain.cache.entries import output_ledger
from pretrain.errors import require
from pretrain.ownership import OutputFile
from pretrain.readers.decoding import LONGEST_RECORD
from pretrain.readers.json_records import WrittenNumber

_SEPARATORS = {".jsonl": None, ".ndjson": None, ".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"\s*[-+](\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?\s*")

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode  # `str` is for dates


def output_file(path: Path, added: list[str], overwrite: bool) -> OutputFile:
    """Return the file to write. `added` are the fields that predict adds to each record."""
    require(
        path.suffix.lower() in _SEPARATORS and not path.is_dir(),
        f"output is {path}. Name a file that ends in .jsonl, .csv or .tsv.",
    )
    return OutputFile(path, output_ledger(path), partial(_ends_with_fields, added), overwrite)


def _ends_with_fields(added: list[str], path: Path) -> bool:
    """Return whether the file's first record, or its header, ends as predict's does."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            line = file.readline(LONGEST_RECORD)
        separator = _SEPARATORS[path.suffix.lower()]
        fields = next(csv.reader([line], delimiter=separator)) if separator else json.loads(line)
        names = list(fields)
        later = names[names.index(added[0]) :]
        return later[:2] == added and all("probabilities" in name for name in later[2:])
    except (ValueError, TypeError, RecursionError, csv.Error):
        return False


class RecordWriter:
    def __init__(
        self, file: TextIO, separator: str | None, fields: list[str], spread: dict[str, list[str]]
    ) -> None:
        """`spread` has the fields that are mappings, and the keys that get a column in a table."""
        self._file, self._spread = file, spread
        self._fields = [field for field in fields if field not in spread]
        self.escaped = 0  # the cells that got an apostrophe
        self._table = csv.writer(file, delimiter=separator) if separator else None
        if self._table:
            inner = (f"{field}.{key}" for field, keys in spread.items() for key in keys)
            self._table.writerow(map(self._cell, [*self._fields, *inner]))

    def write(self, record: Mapping[str, Any]) -> None:
        if self._table:
            values = [record.get(field) for field in self._fields]
            for field, keys in self._spread.items():
                values += map((record[field] or {}).get, keys)
            self._table.writerow(map(self._cell, values))
        else:
            self._file.write(_json(record) + "\n")

    def _cell(self, value: object) -> str:
        """Write a cell. What looks like a formula gets an apostrophe, so that it stays text."""
        if value is None:
            return ""
        text = _json(value) if isinstance(value, list | dict | bool) else str(value)
        if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            self.escaped += 1
            return f"'{text}"
        return text


@contextmanager
def record_writer(
    output: OutputFile, fields: list[str], marked: bool, spread: dict[str, list[str]]
) -> Iterator[RecordWriter]:
    """Yield a writer. `fields` are all that any record has, and `marked` asks a table for a BOM."""
    separator = _SEPARATORS[output.path.suffix.lower()]
    encoding = "utf-8-sig" if marked and separator else "utf-8"  # Excel needs the mark
    # Half a character, which JSON can hold, is written as JSON spells it.
    options: dict[str, Any] = {"encoding": encoding, "errors": "backslashreplace", "newline": ""}
    with output.write() as unfinished, unfinished.open("w", **options) as file:
        yield RecordWriter(file, separator, fields, spread)


def _json(value: object) -> str:
    """Write a value as JSON, with each number as it was read. Parquet's NaN becomes null."""
    if isinstance(value, WrittenNumber):
        return value.written
    if isinstance(value, Mapping):
        pairs = [f"{_encode(str(key))}: {_json(each)}" for key, each in value.items()]
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_json, value))}]"
    return "null" if isinstance(value, float) and not math.isfinite(value) else _encode(value)
