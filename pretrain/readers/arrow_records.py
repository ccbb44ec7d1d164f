"""The records of a Parquet file, or of an Arrow file or stream."""

from collections.abc import Iterator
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
    path, kind, group = file.path, file.format, file.group
    field, wanted, number = fields[0], outer_names(fields), 0
    try:
        with pa.OSFile(str(path)) as opened:
            if kind == "parquet":
                table = parquet.ParquetFile(opened, buffer_size=1 << 20, pre_buffer=False)
            else:
                table = _arrow_batches(opened)
            names = (table.schema_arrow if kind == "parquet" else table.schema).names
            require(
                outer_names([field]) & set(map(folded, names)),
                f"{path}: {no_such_field(field, names, group)}",
            )
            refuse_repeated_columns(str(path), names, fields)
            columns = [n for n in names if names.count(n) == 1 and (whole or folded(n) in wanted)]
            file.log.add_unused(name for name in names if name not in columns)
            groups = range(*file.span) if file.span else None
            for batch in (
                table.iter_batches(_BATCH_ROWS, groups, columns) if kind == "parquet" else table
            ):
                for record in batch.select(columns).to_pylist():
                    number += 1
                    yield number, record
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path} cannot be read as {kind} after row {number}: {error}") from None


def _arrow_batches(opened: Any) -> Any:
    """Open either of Arrow's formats as a stream of batches."""
    opening = opened.read(len(_FILE_FORMAT))
    opened.seek(0)
    if opening != _FILE_FORMAT:
        return pa.ipc.open_stream(opened)
    file = pa.ipc.open_file(opened)
    batches = map(file.get_batch, range(file.num_record_batches))
    return pa.RecordBatchReader.from_batches(file.schema, batches)
