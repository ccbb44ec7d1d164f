"""One pass over each part of a text, which tokenises it once for all that is made from it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tokenizers import Encoding, Tokenizer

from pretrain.cache.entries import building, entry_folder, is_ready
from pretrain.cache.workers import Build, run_builds
from pretrain.corpus.parts import Part
from pretrain.corpus.text import Text
from pretrain.files import digest
from pretrain.readers.chunks import Chunk, in_batches
from pretrain.readers.formats import new_log
from pretrain.readers.log import ReadingLog

BATCH_CHARACTERS = 200_000

Add = Callable[[list[Chunk], list[Encoding]], None]
# From a folder to fill, the part's number and its log, which is whole on leaving.
Writer = Callable[[Path, int, ReadingLog], AbstractContextManager[Add]]

logger = logging.getLogger(__name__)


class Output(NamedTuple):
    """What a pass writes, as one cache entry for each part."""

    kind: str
    doing: str  # as in "Tokenising", before the text's name
    cache_key: object
    load: Callable[[], Writer]  # called once, and only if some part lacks it
    needs_offsets: bool = True


@dataclass(frozen=True)
class Reading:
    parts: list[Part]
    backend_tokenizer: Tokenizer
    tokenizer_key: str
    _written: set[str] = field(default_factory=set)  # so that a job checks each entry once

    def folders(self, output: Output) -> list[Path]:
        cache_key = self.tokenizer_key, output.cache_key
        return [entry_folder(output.kind, [part.key, *cache_key]) for part in self.parts]

    def write(
        self,
        text: Text,
        outputs: Sequence[Output],
        annotations: str | None = None,
        workers: int | None = None,
    ) -> None:
        """Write each output that the cache lacks."""
        missing: dict[int, list[tuple[Path, Writer, bool]]] = {}
        by_name = {digest([each.kind, each.cache_key]): each for each in outputs}
        for output in (each for name, each in by_name.items() if name not in self._written):
            # Files with the same content share an entry.
            numbers = {folder: number for number, folder in enumerate(self.folders(output))}
            lacking = [folder for folder in numbers if not is_ready(folder)]
            writer = output.load() if lacking else None
            if lacking:
                logger.info("%s %s", output.doing, text.name)
            for folder in lacking:
                assert writer
                wanted = folder, writer, output.needs_offsets
                missing.setdefault(numbers[folder], []).append(wanted)
        build_jobs = []
        for number, wanted_here in sorted(missing.items()):
            part = self.parts[number]
            if part.opens_a_file:
                part.source._replace(files=part.source.files[:1]).check_starts(annotations)
            write = partial(self._write_part, number, wanted_here, annotations)
            build_jobs.append(Build(part.name, part.size, write))
        run_builds("", build_jobs, workers or text.settings.workers)
        self._written.update(by_name)

    def _write_part(
        self,
        number: int,
        wanted: list[tuple[Path, Writer, bool]],
        annotations: str | None,
        wait: bool,
    ) -> None:
        part = self.parts[number]
        log = new_log(part.source.reading)
        adds = []
        encode = self.backend_tokenizer.encode_batch_fast
        with ExitStack() as stack:
            for folder, writer, needs_offsets in wanted:
                if filled := stack.enter_context(building(folder, part.source.location, wait)):
                    adds.append(stack.enter_context(writer(filled, number, log)))
                    encode = self.backend_tokenizer.encode_batch if needs_offsets else encode
            for batch in (
                in_batches(part.chunks(annotations, log), BATCH_CHARACTERS) if adds else ()
            ):
                encodings = encode([chunk.text for chunk in batch], add_special_tokens=False)
                for add in adds:
                    add(batch, encodings)
