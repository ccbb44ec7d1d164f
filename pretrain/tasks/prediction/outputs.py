"""Writing records as JSONL, CSV or TSV, so that the file appears whole or not at all."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pretrain.cache.entries import output_ledger
from pretrain.errors import require
from pretrain.ownership import OutputFile
from pretrain.readers.decoding import LONGEST_RECORD

_SEPARATORS = {".jsonl": None, ".ndjson": None, ".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"\s*[-+](\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?\s*")


def output_file(path: Path, added: list[str], overwrite: bool) -> OutputFile:
    """Return the file to write. `added` are the fields that predict adds to each record."""
    require(
        path.suffix.lower() in _SEPARATORS and not path.is_dir(),
        f"output is {path}. Name a file that ends in .jsonl, .csv or .tsv.",
    )
    return OutputFile(path, output_ledger(path), partial(_ends_with_fields, added), overwrite)


def _ends_with_fields(added: list[str], path: Path) -> bool:
    """Return whether the file's first record, or its header, ends with these fields."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            line = file.readline(LONGEST_RECORD)
        separator = _SEPARATORS[path.suffix.lower()]
        fields = next(csv.reader([line], delimiter=separator)) if separator else json.loads(line)
        return list(fields)[-len(added) :] == added
    except (ValueError, TypeError, RecursionError, csv.Error):
        return False


@contextmanager
def record_writer(
    output: OutputFile, fields: list[str]
) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    """Yield a function that writes a record. `fields` are all that any record has."""
    # Half a character, which JSON can hold, is written as JSON spells it.
    options: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with output.write() as unfinished, unfinished.open("w", **options) as file:
        if separator := _SEPARATORS[output.path.suffix.lower()]:
            table = csv.writer(file, delimiter=separator)
            table.writerow(map(_cell, fields))
            yield lambda record: table.writerow(_cell(record.get(field)) for field in fields)
        else:
            yield lambda record: file.write(_json(record) + "\n")


def _json(value: object) -> str:
    """Write a value as JSON. A Parquet file can have dates and NaN, which JSON lacks."""
    try:
        return json.dumps(value, ensure_ascii=False, default=str, allow_nan=False)
    except ValueError:
        return _json(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None))


def _cell(value: object) -> str:
    """Write a cell. What looks like a formula gets an apostrophe, so that it stays text."""
    if value is None:
        return ""
    text = _json(value) if isinstance(value, list | dict | bool) else str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
