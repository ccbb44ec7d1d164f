"""Writing records as JSONL, CSV or TSV, so that the file appears whole or not at all."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pretrain.errors import require
from pretrain.files import atomic_file

_SEPARATORS = {".jsonl": None, ".ndjson": None, ".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@－＋＝＠]")
_NUMBER = re.compile(r"\s*[-+](\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?\s*")


def check_output(path: Path) -> None:
    require(
        path.suffix.lower() in _SEPARATORS and not path.is_dir(),
        f"output is {path}. Name a file that ends in .jsonl, .csv or .tsv.",
    )


@contextmanager
def record_writer(path: Path, fields: list[str]) -> Iterator[Callable[[Mapping[str, Any]], object]]:
    """Yield a function that writes a record. `fields` are all that any record has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Half a character, which JSON can hold, is written as JSON spells it.
    options: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    with atomic_file(path) as partial, partial.open("w", **options) as file:
        if separator := _SEPARATORS[path.suffix.lower()]:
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
