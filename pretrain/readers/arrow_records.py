"""The records of a Parquet file, or of an Arrow file or stream."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from pretrain.errors import UserError, require
from pretrain.readers.decoding import InputFile
from pretrain.readers.fields import folded, outer_names
from pretrain.readers.records import Record, no_such_field, refuse_repeated_columns

_BATCH_ROWS = 256

_FILE_FORMAT = b"ARROW1"  # begins a file of the random-access format, which is also Feather's


def arrow_records(file: InputFile, fields: list[str], whole: bool) -> Iterator[Record]:
    number = 0
    try:
        for path in file.parts or [file.path]:
            for record in _rows(file, path, fields, whole):
                number += 1
                yield number, record
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(
            f"{file.path} cannot be read as {file.format} after row {number}: {error}"
        ) from None


def _rows(file: InputFile, path: Path, fields: list[str], whole: bool) -> Iterator[dict[str, Any]]:
    is_parquet, wanted = file.format == "parquet", outer_names(fields)
    with pa.OSFile(str(path)) as opened:
        if is_parquet:
            table = parquet.ParquetFile(opened, buffer_size=1 << 20, pre_buffer=False)
        else:
            table = _arrow_batches(opened)
        schema = table.schema_arrow if is_parquet else table.schema
        names = schema.names
        require(
            outer_names(fields[:1]) & set(map(folded, names)),
            f"{file.path}: {no_such_field(fields[0], names, file.group)}",
        )
        refuse_repeated_columns(str(file.path), names, fields)
        columns = [n for n in names if names.count(n) == 1 and (whole or folded(n) in wanted)]
        file.log.add_unused(name for name in names if name not in columns)
        groups = range(*file.span) if file.span else None
        features = _features(schema) if file.names_classes else None
        for batch in table.iter_batches(_BATCH_ROWS, groups, columns) if is_parquet else table:
            yield from (_named(record, features) for record in batch.select(columns).to_pylist())


def _features(schema: Any) -> Any:
    """Return the description of the columns that Hugging Face's `datasets` stores, or None."""
    try:
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except (TypeError, KeyError, ValueError):
        return None


def _named(value: Any, feature: Any) -> Any:
    """Replace each number of a `ClassLabel` by its name. Its -1 means that there is no label."""
    if isinstance(feature, list) and feature:  # as older versions describe a list of records
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict):
        return value
    if isinstance(value, list):
        return [_named(each, feature.get("feature", feature)) for each in value]
    if isinstance(value, dict):
        inner = feature["feature"] if "_type" in feature and "feature" in feature else feature
        return {key: _named(each, inner.get(key)) for key, each in value.items()}
    if feature.get("_type") == "ClassLabel" and isinstance(value, int):
        names = feature.get("names") or ()
        return names[value] if 0 <= value < len(names) else None if value == -1 else value
    return value


def _arrow_batches(opened: Any) -> Any:
    """Open either of Arrow's formats as a stream of batches."""
    opening = opened.read(len(_FILE_FORMAT))
    opened.seek(0)
    if opening != _FILE_FORMAT:
        return pa.ipc.open_stream(opened)
    file = pa.ipc.open_file(opened)
    batches = map(file.get_batch, range(file.num_record_batches))
    return pa.RecordBatchReader.from_batches(file.schema, batches)
