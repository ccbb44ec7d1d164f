"""Data sets of the Hugging Face Hub, streamed once into the cache."""

import json
import logging
from itertools import islice
from pathlib import Path

import pyarrow as pa
from datasets import load_dataset

from pretrain.corpus.cache import cached, content_digest
from pretrain.corpus.readers.records import record_texts
from pretrain.corpus.sources import split_for
from pretrain.errors import UserError, explain_fault, require
from pretrain.settings.train import DataSettings

PREFIX = "hf:"
_FILE = "documents.jsonl.zst"
_REPORT_DOCUMENTS = 100_000

logger = logging.getLogger(__name__)


def hub_file(setting: str, source: str, settings: DataSettings) -> Path:
    """`source` is hf:NAME, hf:NAME:CONFIG or hf:NAME:CONFIG:SPLIT. NAME may be a local folder."""
    name, config, split, *extra = [*source.removeprefix(PREFIX).split(":"), "", "", ""]
    require(name and not any(extra), f"{setting} is {source}; write hf:NAME:CONFIG:SPLIT.")
    split, field, cap = split or split_for(setting), settings.text_field, settings.max_documents

    def build(folder: Path) -> None:
        logger.info("Streaming %s into the cache", source)
        try:
            rows = enumerate(load_dataset(name, config or None, split=split, streaming=True), 1)
            texts = (text for *_, text in record_texts(source, "row", rows, field) if text.strip())
            with pa.output_stream(folder / _FILE, compression="zstd") as file:
                for count, text in enumerate(islice(texts, cap), start=1):
                    file.write(json.dumps({field: text}, ensure_ascii=False).encode() + b"\n")
                    if count % _REPORT_DOCUMENTS == 0:
                        logger.info("  %s documents so far", f"{count:,}")
        except Exception as error:  # each layer of the loader fails in its own way
            if isinstance(error, UserError) or explain_fault(error):
                raise
            raise UserError(
                f"{setting}: cannot stream {source}: {error}\n"
                "Write hf:NAME:CONFIG:SPLIT. A Hub data set needs a network the first time."
            ) from error

    local = sorted(Path(name).rglob("*")) if Path(name).is_dir() else []
    content = [content_digest(path) for path in local if path.is_file()]
    return cached("hub", [name, config, split, field, cap, content], build) / _FILE
