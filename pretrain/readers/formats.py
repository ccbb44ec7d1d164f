"""Reading a file of any format as a stream of bounded chunks."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import get_args

from pretrain.arrays import Span
from pretrain.config.data import USUAL_PAIR_FIELD, DataSettings, FileSettings, RecordFormat
from pretrain.errors import UserError, require
from pretrain.readers.arrow_records import arrow_records
from pretrain.readers.chunks import Chunk
from pretrain.readers.conll import conll_records, conll_texts
from pretrain.readers.csv_records import csv_records
from pretrain.readers.decoding import OPENERS, InputFile, fragments_of
from pretrain.readers.fasta import fasta_likeness, sequence_fragments
from pretrain.readers.fasttext import fasttext_records, looks_like_fasttext
from pretrain.readers.fields import folded, outer_names
from pretrain.readers.folders import folder_records
from pretrain.readers.headers import table_likeness
from pretrain.readers.json_records import json_records, jsonl_records
from pretrain.readers.log import ReadingLog
from pretrain.readers.markup import chunks_without_html
from pretrain.readers.plain_text import has_a_document_a_line, readable, text_chunks
from pretrain.readers.records import Record, record_chunks
from pretrain.readers.text_pairs import SecondTexts
from pretrain.readers.wikiextractor import OPENING_TAG, articles

_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    **dict.fromkeys([".arrow", ".feather"], "arrow"),
    **dict.fromkeys([".conll", ".conllu"], "conll"),
    **dict.fromkeys([".fasta", ".fna", ".faa", ".ffn", ".frn", ".fas"], "fasta"),
    ".fa": "fasta or Persian",
    **dict.fromkeys([".html", ".htm", ".xhtml"], "page"),
}
_UNREAD = re.compile(r"\.(xlsx?|docx?|pptx?|od[ts]|rtf|pdf|epub|zip|tar|tgz|rar|7z)")
_JSON_OPENING = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
_FIRST_LINES, _FIRST_RECORDS, _FEWEST_ROWS = 20, 20, 5


def format_of(path: Path, settings: FileSettings) -> str:
    """Return the format that the settings or the name give. First lines may refine `text`."""
    suffix = (path.with_suffix("") if path.suffix.lower() in OPENERS else path).suffix.lower()
    require(
        not _UNREAD.fullmatch(suffix),
        f"{path} is a {suffix} file, and only text, JSON, CSV, TSV and Parquet are read. Unpack or "
        "export it."
        + (
            f" 'data.exclude=*{path.suffix}' leaves it out."
            if isinstance(settings, DataSettings)
            else ""
        ),
    )
    if settings.format != "auto":
        return settings.format
    return _FORMATS.get(suffix, "csv" if settings.columns or settings.header_line else "text")


def has_records(kind: str) -> bool:
    return kind in (*get_args(RecordFormat), "arrow", "folder")


def input_file(path: Path, settings: FileSettings, group: str, log: ReadingLog) -> InputFile:
    kind, columns = format_of(path, settings), tuple(settings.columns or ())
    return InputFile(path, kind, settings.encoding, group, log, columns, settings.header_line)


def new_log(settings: DataSettings) -> ReadingLog:
    return ReadingLog(settings.skip_bad_records, "data.skip_bad_records")


def read_chunks(
    path: Path,
    settings: DataSettings,
    annotations: str | None = None,
    log: ReadingLog | None = None,
    span: Span | None = None,
) -> Iterator[Chunk]:
    """Yield a file's chunks. A record without text gives an empty one, so that it is counted."""
    file = input_file(path, settings, "data", log or new_log(settings))
    file, field = file._replace(span=span), settings.text_field
    if file.format == "conll":
        chunks = record_chunks(file, conll_texts(file, field), field)
    elif has_records(file.format):
        chunks = _chunks_of_records(file, settings, annotations)
    else:
        chunks = _chunks_of_text(file, settings)
    if not settings.strip_html:
        return chunks
    return chunks_without_html(
        path, chunks, file.format == "page" and settings.documents != "lines"
    )


def _chunks_of_records(
    file: InputFile, settings: DataSettings, annotations: str | None
) -> Iterator[Chunk]:
    field, pair = settings.text_field, settings.second_field
    fields, first = [field, *filter(None, [pair, annotations])], []
    # A later range of the file looks at its start too, so that all are read alike.
    ahead = file.for_another_pass()._replace(span=None)
    with suppress(UserError):  # which the real pass will raise, in its turn
        for _, record in islice(read_records(ahead, fields), _FIRST_RECORDS):
            first.append(record)
    used = outer_names(fields)
    file.log.add_unused(key for record in first for key in record if folded(key) not in used)
    second_texts = SecondTexts(file, (field, pair), first) if pair else None
    return record_chunks(file, read_records(file, fields), field, annotations, second_texts)


def read_records(file: InputFile, fields: list[str], whole: bool = False) -> Iterator[Record]:
    """Yield a file's records. Unless `whole`, fields that are not listed may be left out."""
    match file.format:
        case "jsonl":
            return jsonl_records(file)
        case "json":
            return json_records(file, fields[0])
        case "conll":
            return conll_records(file, *fields[:2])
        case "csv" | "tsv":
            return csv_records(file, fields)
        case "folder":
            return folder_records(file, fields[0])
        case "fasttext":
            return fasttext_records(file, fields[0])
        case _:
            return arrow_records(file, fields, whole)


def is_plain_text(path: Path, settings: DataSettings) -> bool:
    file = input_file(path, settings, "data", new_log(settings))
    return file.format == "text" and _kind_of_text(file, settings)[0] == "text"


def is_read_by_line(path: Path, settings: DataSettings) -> bool:
    """Return whether each line of a plain text is a document."""
    if settings.documents != "auto":
        return settings.documents == "lines"
    file = input_file(path, settings, "data", new_log(settings))
    return file.format != "page" and has_a_document_a_line(file)


def _kind_of_text(file: InputFile, settings: DataSettings) -> tuple[str, Iterator[str]]:
    """Return a text file's format, by its first lines, and all its fragments."""
    fragments, head = fragments_of(file), list[str]()
    if settings.format != "auto" or file.is_continued:
        return file.format, fragments
    for fragment in islice(fragments, _FIRST_LINES):
        head.append(fragment)
        if not fragment.endswith("\n"):  # a very long line
            break
    return _recognised(file, head, settings.text_field), chain(head, fragments)


def _chunks_of_text(file: InputFile, settings: DataSettings) -> Iterator[Chunk]:
    (kind, fragments), field = _kind_of_text(file, settings), settings.text_field
    match kind:
        case "wikiextractor":
            return record_chunks(file, articles(file, fragments, field), field)
        case "fasttext":
            return record_chunks(file, fasttext_records(file, field), field)
        case "fasta":
            return text_chunks(sequence_fragments(file, fragments), line_is_document=True)
        case _:
            lines = readable(file, fragments) if file.log.most_bad else fragments
            by_line = is_read_by_line(file.path, settings)
            file.log.files_by_line += (
                by_line and settings.documents == "auto" and not file.is_continued
            )
            return text_chunks(lines, by_line)


def _recognised(file: InputFile, head: list[str], field: str) -> str:
    first = next((line for line in head if line.strip()), "")
    if OPENING_TAG.match(first):
        kind = "wikiextractor"
    elif looks_like_fasttext(head):
        kind = "fasttext"
    elif (
        file.format == "fasta"
        or (file.format == "fasta or Persian" and first.startswith(">"))
        or fasta_likeness(head) == "certain"
    ):
        kind = "fasta"
    else:
        refuse_records(file, head, field)
        return "text"
    hint = " tokenizer.kind=characters makes each letter a token." if kind == "fasta" else ""
    file.log.note(f"{file.path} is read as data.format={kind}.{hint}", logging.INFO)
    return kind


def refuse_records(file: InputFile, head: list[str], field: str) -> None:
    """Read as prose, records would be trained on with their keys, ids and separators."""
    table = table_likeness(head, field)
    looks = {"json": _JSON_OPENING.match("".join(head)), "csv": table == "certain"}
    for kind, alike in looks.items():
        require(
            not alike,
            f"{file.path} begins like a {kind.upper()} file, and its name does not say so. Set "
            f"{file.group}.format={kind}, or {file.group}.format=text if it is plain text.",
        )
    tabs = [line.strip().count("\t") for line in head if line.strip()]
    if (
        not table
        and len(tabs) >= _FEWEST_ROWS
        and min(tabs) == max(tabs) > 0
        and file.group == "data"
    ):
        file.log.note(
            f"{file.path} is read as plain text, though tabs divide its lines. If it is a table, "
            f"name its columns, as in 'data.columns=[{field},{USUAL_PAIR_FIELD}]'."
        )
    has_articles = any(map(OPENING_TAG.match, head))
    doubts = {"csv": table, "wikiextractor": has_articles, "fasta": fasta_likeness(head)}
    for kind, akin in doubts.items():
        if akin:
            file.log.note(
                f"{file.path} is read as plain text. If it is not, set {file.group}.format={kind}."
            )
