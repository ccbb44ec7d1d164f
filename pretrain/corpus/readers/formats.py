"""Reading a file of any format as a stream of bounded chunks."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from pretrain.corpus.chunks import Chunk
from pretrain.corpus.readers.arrow_records import arrow_records
from pretrain.corpus.readers.csv_records import csv_records
from pretrain.corpus.readers.decoding import OPENERS, InputFile, fragments_of
from pretrain.corpus.readers.headers import header_separator
from pretrain.corpus.readers.json_records import json_records, jsonl_records
from pretrain.corpus.readers.plain_text import text_chunks
from pretrain.corpus.readers.records import Record, record_chunks
from pretrain.errors import require
from pretrain.settings.train import DataSettings

_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
}
_UNREAD = re.compile(r"\.(xlsx?|docx?|pptx?|od[ts]|rtf|pdf|epub|zip|tar|tgz|rar|7z)")
_JSON_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')


def format_of(path: Path, named: str) -> str:
    suffix = (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
    require(
        not _UNREAD.fullmatch(suffix),
        f"{path} is a {suffix} file, and only text, JSON, CSV, TSV and Parquet are read. Unpack or "
        "export it, or leave it out with a pattern such as 'folder/*.txt'.",
    )
    return _FORMATS.get(suffix, "text") if named == "auto" else named


def read_chunks(
    path: Path, settings: DataSettings, annotations: str | None = None
) -> Iterator[Chunk]:
    """A record without text gives an empty chunk, so that it can be counted."""
    file = InputFile(path, format_of(path, settings.format), settings.encoding, "data")
    field = settings.text_field
    if file.format == "text":
        fragments = fragments_of(file)
        if settings.format == "auto":
            fragments = _unless_records(path, fragments, field)
        return text_chunks(fragments, line_is_document=settings.documents == "lines")
    records = read_records(file, [field, annotations] if annotations else [field])
    return record_chunks(f"{path}", file.unit, records, field, annotations)


def read_records(file: InputFile, fields: list[str], whole: bool = False) -> Iterator[Record]:
    """A table must have the first of the fields. Unless `whole`, unlisted ones may be left out."""
    match file.format:
        case "jsonl":
            return jsonl_records(file)
        case "json":
            return json_records(file, fields[0])
        case "csv" | "tsv":
            return csv_records(file, fields)
        case _:
            return arrow_records(file, fields, whole)


def _unless_records(path: Path, fragments: Iterator[str], field: str) -> Iterator[str]:
    """Read as prose, records would be trained on with their keys, ids and separators."""
    head: list[str] = []
    for fragment in islice(fragments, 20):
        head.append(fragment)
        if any(map(str.isalnum, fragment)):
            break
    first = next((line for line in head if line.strip()), "")
    looks = {"json": _JSON_OPENING.match("".join(head)), "csv": header_separator(first, field)}
    for kind, alike in looks.items():
        require(
            not alike,
            f"{path} begins like a {kind.upper()} file, and its name does not say so. Set "
            f"data.format={kind}, or data.format=text if it is plain text.",
        )
    return chain(head, fragments)
