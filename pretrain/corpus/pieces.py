"""Text that can only be read from its start, unpacked once into pieces that can be read alone."""

import io
import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import count
from pathlib import Path

import pyarrow as pa

from pretrain.corpus import ranges
from pretrain.files import read_json, write_json
from pretrain.readers.chunks import Chunk
from pretrain.readers.log import ReadingLog

_PIECES_OF_ONE_SIZE = 256  # later ones grow, so that a huge file has some thousand at most


def write_pieces(folder: Path, chunks: Iterator[Chunk], log: ReadingLog) -> None:
    """Write the chunks as compressed JSON lines, in pieces that each end with a document."""
    sizes, chunk = list[int](), next(chunks, None)
    for number in count():
        size, aim = 0, max(ranges.PART_BYTES, sum(sizes) // _PIECES_OF_ONE_SIZE)
        with pa.output_stream(folder / f"{number}.zst", "zstd", 1 << 20) as file:
            while chunk and not (size >= aim and chunk.starts_document):
                file.write(json.dumps(chunk, ensure_ascii=False).encode() + b"\n")
                size += len(chunk.text.encode())
                chunk = next(chunks, None)
        sizes.append(size)
        if not chunk:
            break
    write_json(folder / "pieces.json", {"sizes": sizes, "log": asdict(log)})


def piece_sizes(folder: Path) -> list[int]:
    return list(read_json(folder / "pieces.json")["sizes"])


def read_piece(folder: Path, number: int, log: ReadingLog) -> Iterator[Chunk]:
    """Yield a piece's chunks. The first piece also logs what was skipped in all of them."""
    if number == 0:
        log.include(ReadingLog(**read_json(folder / "pieces.json")["log"]))
    with io.BufferedReader(pa.input_stream(folder / f"{number}.zst", "zstd")) as file:
        for text, starts_document, spans, starts_second in map(json.loads, file):
            yield Chunk(text, starts_document, tuple(map(tuple, spans)), starts_second)
