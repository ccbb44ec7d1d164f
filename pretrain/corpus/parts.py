"""The parts of a text, each of which is prepared and cached alone.

A part is a file, a range or a piece of a large one, or a group of tiny ones. Where parts end
changes no token and no mask.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pretrain.arrays import Span
from pretrain.cache.entries import build_entry, cached, entry_folder, is_ready
from pretrain.cache.fingerprints import in_groups, unchanged
from pretrain.cache.workers import Build, run_builds
from pretrain.corpus import ranges
from pretrain.corpus.pieces import piece_sizes, read_piece, write_pieces
from pretrain.corpus.text import Source, Text
from pretrain.errors import InputChanged, UserError
from pretrain.files import digest
from pretrain.readers.chunks import Chunk
from pretrain.readers.decoding import OPENERS
from pretrain.readers.formats import new_log
from pretrain.readers.log import ReadingLog

_COMPRESSION = 3  # a usual ratio, for text


@dataclass(frozen=True)
class Part:
    source: Source  # with only this part's files
    number: int  # of its source
    key: str
    size: int  # about its bytes of text
    span: Span | None = None
    piece: int | None = None

    @property
    def name(self) -> str:
        first, *others = self.source.files
        return f"{first.path}" + (f" and the {len(others):,} files after it" if others else "")

    @property
    def opens_a_file(self) -> bool:
        return not (self.piece or (self.span and self.span[0]))

    def chunks(self, annotations: str | None, log: ReadingLog) -> Iterator[Chunk]:
        try:
            if self.piece is None:
                yield from self.source.chunks(annotations, log, self.span)
            else:
                build = partial(self.unpack, annotations)
                whole = [self.source.key, annotations]
                folder = entry_folder("pieces", whole)
                if annotations:  # the plain ones were checked when the parts were listed
                    cached("pieces", whole, build, self.source.location)
                yield from read_piece(folder, self.piece, log)
        except InputChanged:
            raise
        except UserError as error:
            raise UserError(self.renumbered(str(error))) from None

    def renumbered(self, message: str) -> str:
        path, settings = self.source.files[0].path, self.source.reading
        return ranges.renumbered(message, path, self.span, settings) if self.span else message

    def unpack(self, annotations: str | None, folder: Path) -> None:
        log = new_log(self.source.reading)
        write_pieces(folder, self.source.chunks(annotations, log), log)


def parts_of(text: Text) -> list[Part]:
    wholes = [part for each in enumerate(text.sources) for part in _in_place(*each)]
    packed = {
        part.key: entry_folder("pieces", [part.key, None])
        for part in wholes
        if not part.span and part.size >= 2 * ranges.PART_BYTES and _may_be_unpacked(part)
    }
    build_jobs = [
        Build(part.name, part.size, partial(build_entry, folder, build, part.source.location))
        for part in wholes
        if (folder := packed.get(part.key)) and not is_ready(folder)
        for build in [partial(part.unpack, None)]
    ]
    run_builds(f"Unpacking {text.name}", build_jobs, text.settings.workers)
    parts = []
    for part in wholes:
        sizes = piece_sizes(packed[part.key]) if part.key in packed else []
        divided = digest([part.key, sizes])
        parts += [
            replace(part, key=digest([divided, piece]), size=size, piece=piece)
            for piece, size in enumerate(sizes)
        ] or [part]
    return parts


def _may_be_unpacked(part: Part) -> bool:
    return len(part.source.files) == 1 or part.source.reading.max_documents is not None


def _in_place(number: int, source: Source) -> Iterator[Part]:
    """Divide a source without copying it. Under `data.max_documents`, its files stay together."""
    limited = source.reading.max_documents is not None
    for files in [source.files] if limited and source.files else in_groups(source.files):
        own, first = source._replace(files=files), files[0]
        sizes = (f.size * (_COMPRESSION if f.path.suffix.lower() in OPENERS else 1) for f in files)
        whole, spans = Part(own, number, own.key, sum(sizes)), []
        if first.size >= 2 * ranges.PART_BYTES and not limited:
            with unchanged([first]):
                spans = ranges.ranges_of(first.path, first.size, source.reading)
        for span in spans:
            size = whole.size * (span[1] - span[0]) // spans[-1][1]
            yield replace(whole, key=digest([whole.key, span]), size=size, span=span)
        if not spans:
            yield whole
