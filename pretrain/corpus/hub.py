"""Streaming a Hub data set into the cache, a shard at a time, so that a killed stream goes on."""

import io
import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from huggingface_hub import HfApi
from pyarrow import parquet

from pretrain.cache.entries import cached, kept_if_sound, work_folder
from pretrain.cache.fingerprints import FileVersion, unchanged
from pretrain.cache.manifests import SOURCE, write_manifest
from pretrain.config.data import DataSettings
from pretrain.errors import UserError, explain_fault, require
from pretrain.files import atomic_folder, write_text
from pretrain.readers.fields import as_one_text, values_for
from pretrain.readers.finding import split_for
from pretrain.readers.log import ReadingLog
from pretrain.readers.records import record_texts

HUB_PREFIX = "hf:"
_FILE, _TABLE, _REVISION = "documents.jsonl.zst", "records.parquet", "revision.txt"
_REPORT_DOCUMENTS = 100_000
_MOST_COLUMNS = 1000

logger = logging.getLogger(__name__)


def hub_file(setting: str, source: str, settings: DataSettings) -> Path:
    """Stream the texts of `hf:NAME:CONFIG:SPLIT` into a cached JSONL file."""
    fields = [settings.text_field, *filter(None, [settings.second_field])]

    def write(rows: Any, folder: Path) -> None:
        # One compressed stream, however many tries it took: runs know a text by its bytes.
        with pa.output_stream(folder / _FILE, compression="zstd") as file:
            for line in _lines(rows, source, fields, settings.max_documents, work_folder(folder)):
                file.write(line)

    return _streamed(setting, source, [*fields, settings.max_documents], write) / _FILE


def hub_table(setting: str, source: str, most_rows: int) -> Path:
    """Stream a data set's whole records, with their classes' names, into a cached Parquet file."""

    def write(rows: Any, folder: Path) -> None:
        tables = rows.with_format("arrow").iter(batch_size=1000)
        first: Any = next(tables, None)
        require(first, f"{setting}: {source} holds no records.")
        schema, count = rows.features.arrow_schema if rows.features else first.schema, 0
        with parquet.ParquetWriter(folder / _TABLE, schema) as writer:
            for table in chain([first], tables):
                require(
                    (count := count + len(table)) <= most_rows,
                    f"{source} is over the limit of {most_rows:,} records. Save a sample of it.",
                )
                writer.write_table(table.select(schema.names).cast(schema))

    return _streamed(setting, source, [_TABLE], write) / _TABLE


def _streamed(
    setting: str, source: str, form: list[Any], write: Callable[[Any, Path], None]
) -> Path:
    """Return the cache's folder that `write` fills. NAME may be local, or have `@REVISION`."""
    name, config, split, *extra = [*source.removeprefix(HUB_PREFIX).split(":"), "", "", ""]
    require(name and not any(extra), f"{setting} is {source}; write hf:NAME:CONFIG:SPLIT.")
    split = split or split_for(setting)

    def build(folder: Path) -> None:
        (work := work_folder(folder)).mkdir(exist_ok=True)
        (work / SOURCE).write_bytes(os.fsencode(source))
        logger.info("Streaming %s into the cache", source)
        try:
            path, revision = _pinned(name, work / _REVISION)
            write_text(folder / _REVISION, revision or "")
            write(_stream(path, config or None, revision, split), folder)
        except Exception as error:  # each layer of the loader fails in its own way
            if isinstance(error, UserError) or explain_fault(error):
                raise
            raise UserError(
                f"{setting}: cannot stream {source}: {error}\n"
                "Write hf:NAME:CONFIG:SPLIT. A Hub data set needs a network the first time. The "
                "same command goes on after any shards that are finished."
            ) from error

    local = sorted(Path(name).rglob("*")) if Path(name).is_dir() else []
    files = [FileVersion(path) for path in local if path.is_file()]
    cache_key = [name, config, split, *form, [file.digest for file in files]]
    folder = cached("hub", cache_key, unchanged(files)(build), source)
    if (noted := folder / _REVISION).exists() and (revision := noted.read_text()):
        logger.info("%s is at revision %s", source, revision)
    return folder


def _pinned(name: str, noted: Path) -> tuple[str, str | None]:
    """Return the data set and its commit. A resumed stream keeps the one that it began with."""
    if Path(name).is_dir():
        return name, None
    repository, _, asked = name.partition("@")
    if not noted.exists():
        write_text(noted, str(HfApi().dataset_info(repository, revision=asked or None).sha))
    return repository, noted.read_text()


def _stream(path: str, config: str | None, revision: str | None, split: str) -> Any:
    from datasets import load_dataset_builder  # only now: it takes a second to import

    builder = load_dataset_builder(path, config, revision=revision)
    if hasattr(builder.config, "converters"):
        # pandas reads a CSV file, and would take the texts NA and null for gaps, and 007 for 7.
        builder.config.converters = dict.fromkeys(range(_MOST_COLUMNS), str)
        builder.config.keep_default_na = False
    return builder.as_streaming_dataset(split)


def _lines(
    rows: Any, source: str, fields: list[str], cap: int | None, work: Path
) -> Iterator[bytes]:
    count, shards = 0, rows.num_shards
    for index in range(shards):
        if count == cap:
            return
        shard, name = work / f"{index}-of-{shards}", f"{source}, shard {index + 1} of {shards}"
        if not (shard.exists() and kept_if_sound(shard)):
            own = enumerate(rows.shard(shards, index), 1)
            records = record_texts(name, "row", own, fields[0], ReadingLog(), seen=count > 0)
            kept = filter(None, (_texts_of(record, text, fields) for _, record, text in records))
            with atomic_folder(shard) as partial:
                with pa.output_stream(partial / _FILE, compression="zstd") as file:
                    for done, texts in enumerate(islice(kept, cap and cap - count), count + 1):
                        file.write(json.dumps(texts, ensure_ascii=False).encode() + b"\n")
                        if done % _REPORT_DOCUMENTS == 0:
                            logger.info("  %s documents so far, in %s", f"{done:,}", name)
                write_manifest(partial)
        with io.BufferedReader(pa.input_stream(shard / _FILE, compression="zstd")) as file:
            for line in file:
                count += 1
                yield line


def _texts_of(record: Mapping[str, Any], text: str, fields: list[str]) -> dict[str, Any]:
    """Return the fields to keep of a record, or none if it has no text."""
    seconds = {f: as_one_text(value) for f in fields[1:] for value in values_for(f, record)}
    return {fields[0]: text} | seconds if text.strip() or any(seconds.values()) else {}
