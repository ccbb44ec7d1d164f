"""Streaming a Hub data set into the cache, a shard at a time, so that a killed stream goes on."""

import io
import json
import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from pretrain.cache.entries import cached, kept_if_sound, work_folder
from pretrain.cache.fingerprints import FileVersion, unchanged
from pretrain.cache.manifests import write_manifest
from pretrain.config.data import DataSettings
from pretrain.errors import UserError, explain_fault, require
from pretrain.files import atomic_folder
from pretrain.readers.finding import split_for
from pretrain.readers.log import ReadingLog
from pretrain.readers.records import record_texts

HUB_PREFIX = "hf:"
_FILE = "documents.jsonl.zst"
_REPORT_DOCUMENTS = 100_000

logger = logging.getLogger(__name__)


def hub_file(setting: str, source: str, settings: DataSettings) -> Path:
    """Stream `hf:NAME:CONFIG:SPLIT` into a cached file. NAME may be a local folder."""
    name, config, split, *extra = [*source.removeprefix(HUB_PREFIX).split(":"), "", "", ""]
    require(name and not any(extra), f"{setting} is {source}; write hf:NAME:CONFIG:SPLIT.")
    split, field, cap = split or split_for(setting), settings.text_field, settings.max_documents

    def build(folder: Path) -> None:
        from datasets import load_dataset  # only now: it takes a second to import

        logger.info("Streaming %s into the cache", source)
        try:
            rows = load_dataset(name, config or None, split=split, streaming=True)
            # One compressed stream, however many tries it took: runs know a text by its bytes.
            with pa.output_stream(folder / _FILE, compression="zstd") as file:
                for line in _lines(rows, source, field, cap, work_folder(folder)):
                    file.write(line)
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
    cache_key = [name, config, split, field, cap, [file.digest for file in files]]
    return cached("hub", cache_key, unchanged(files)(build), source) / _FILE


def _lines(rows: Any, source: str, field: str, cap: int | None, work: Path) -> Iterator[bytes]:
    count, shards = 0, rows.num_shards
    for index in range(shards):
        if count == cap:
            return
        shard, name = work / f"{index}-of-{shards}", f"{source}, shard {index + 1} of {shards}"
        if not (shard.exists() and kept_if_sound(shard)):
            own = enumerate(rows.shard(shards, index), 1)
            records = record_texts(name, "row", own, field, ReadingLog(), seen=count > 0)
            texts = (text for *_, text in records if text.strip())
            with atomic_folder(shard) as partial:
                with pa.output_stream(partial / _FILE, compression="zstd") as file:
                    for done, text in enumerate(islice(texts, cap and cap - count), count + 1):
                        file.write(json.dumps({field: text}, ensure_ascii=False).encode() + b"\n")
                        if done % _REPORT_DOCUMENTS == 0:
                            logger.info("  %s documents so far, in %s", f"{done:,}", name)
                write_manifest(partial)
        with io.BufferedReader(pa.input_stream(shard / _FILE, compression="zstd")) as file:
            for line in file:
                count += 1
                yield line
