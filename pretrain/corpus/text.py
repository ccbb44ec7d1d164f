"""A set of sources, with the settings needed to read them."""

import logging
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

from pretrain.arrays import Span
from pretrain.cache.entries import cached
from pretrain.cache.fingerprints import FileVersion, hash_files, unchanged
from pretrain.config.data import DataSettings
from pretrain.corpus.embedded import embedded_corpus
from pretrain.corpus.hub import HUB_PREFIX, hub_file
from pretrain.errors import UserError, require
from pretrain.files import digest
from pretrain.readers.chunks import Chunk, in_batches
from pretrain.readers.finding import Exclusions, find_files
from pretrain.readers.formats import format_of, new_log, read_chunks
from pretrain.readers.log import ReadingLog

_CHARACTERS_BETWEEN_CHECKS = 200_000
_READING = (
    *("encoding", "documents", "text_field", "max_documents", "format", "columns"),
    *("header_line", "strip_html", "skip_bad_records", "pair_field"),
)
_EMPTY = "it is empty or has only blank lines."

_MANY_FILES, _SMALL_FILE_BYTES = 100, 1 << 16

logger = logging.getLogger(__name__)


class Source(NamedTuple):
    name: str
    files: list[FileVersion]
    reading: DataSettings  # for a file of our own making, not the user's encoding or format
    location: str  # its name, from any working directory

    @property
    def key(self) -> str:
        """The digest of its content and of how it is read, whatever the files' names."""
        files = [(file.digest, format_of(file.path, self.reading)) for file in self.files]
        return digest([files, [getattr(self.reading, name) for name in _READING]])

    def check_starts(self, annotations: str | None) -> None:
        """Read the start of every file, so that a mistake in the last is not found hours later."""
        for file in self.files:
            with unchanged([file]):
                next(read_chunks(file.path, self.reading, annotations), None)

    def chunks(
        self, annotations: str | None, log: ReadingLog, span: Span | None = None
    ) -> Iterator[Chunk]:
        """Yield the chunks, each only after a check that its file has not changed."""
        left = math.inf if self.reading.max_documents is None else self.reading.max_documents

        def within_the_limit(path: Path) -> Iterator[Chunk]:
            nonlocal left
            for chunk in read_chunks(path, self.reading, annotations, log, span):
                left -= chunk.starts_document and bool(chunk.text)
                if left < 0:
                    return
                yield chunk

        for file in self.files:
            with unchanged([file]):
                for batch in in_batches(within_the_limit(file.path), _CHARACTERS_BETWEEN_CHECKS):
                    file.check()
                    yield from batch
            if left < 0:
                return


@dataclass(frozen=True)
class Text:
    sources: list[Source]
    settings: DataSettings
    content: str  # a hash of the files' bytes, whatever their names

    @classmethod
    def find(
        cls,
        setting: str,
        named: str | list[str] | None,
        settings: DataSettings,
        set_aside: Collection[Path] = (),
    ) -> Self:
        """Find the files that a setting names. A file that is named twice is read once.

        The files that are `set_aside` for validation are left out of a folder or a pattern.
        """
        ours = replace(settings, encoding="utf-8", columns=None, header_line=None)
        sources, seen, exclusions = [], set[Path](), Exclusions(setting, settings.exclude)
        if named is None:
            name = "the Python standard library's documentation"
            files = [FileVersion(embedded_corpus())]
            sources.append(Source(name, files, replace(ours, format="text"), name))
        for name in [named] if isinstance(named, str) else named or []:
            if name.startswith(HUB_PREFIX):
                files = [FileVersion(hub_file(setting, name, settings))]
                sources.append(Source(name, files, replace(ours, format="jsonl"), name))
            else:
                found = {path.resolve(): path for path in find_files(setting, name, exclusions)}
                if others := {real: each for real, each in found.items() if real not in set_aside}:
                    if left_out := len(found) - len(others):
                        logger.info("Leaving %d files of data.validation out of %s", left_out, name)
                    found = others
                files = [FileVersion(found[path]) for path in found if path not in seen]
                sources.append(
                    Source(
                        name,
                        files,
                        _for_files(files, settings),
                        str(Path(name).expanduser().absolute()),
                    )
                )
                seen |= found.keys()
        exclusions.report()
        text = cls(sources, settings, "")
        require(text.files, f"{setting}: data.exclude leaves no file of {text.name}.")
        for source in sources:
            # Reading the first chunk refuses a binary file before a long hash of it.
            log = new_log(settings)
            if source.files and not any(chunk.text for chunk in source.chunks(None, log)):
                why = f"its records are broken.\n{log.first_bad[0]}" if log.bad else _EMPTY
                raise UserError(f"{setting}: {source.name} holds no text; {why}")
        hash_files(text.files, settings.workers)
        return replace(text, content=digest([file.digest for file in text.files]))

    @classmethod
    def typed(cls, text: str, settings: DataSettings) -> Self:
        """Store a text from the command line in a file, so that it is read like any other."""
        require(text.strip(), "text is empty. Give a sentence, or leave it out to see data.train.")

        def build(folder: Path) -> None:
            (folder / "text.txt").write_text(text, encoding="utf-8", errors="replace")

        documents: Any = "lines" if settings.documents == "lines" else "blocks"
        reading = DataSettings(format="text", documents=documents, strip_html=settings.strip_html)
        file = FileVersion(cached("typed", text, build) / "text.txt")
        return cls([Source("the text", [file], reading, "a typed text")], reading, digest(text))

    @property
    def name(self) -> str:
        return ", ".join(source.name for source in self.sources)

    @property
    def location(self) -> str:
        return ", ".join(source.location for source in self.sources)

    @property
    def files(self) -> list[FileVersion]:
        return [file for source in self.sources for file in source.files]

    @property
    def formats(self) -> list[list[str]]:
        return [[format_of(f.path, how) for f in files] for _, files, how, _ in self.sources]

    @property
    def cache_key(self) -> list[str]:
        return [source.key for source in self.sources]

    def chunks(
        self, annotations: str | None = None, log: ReadingLog | None = None
    ) -> Iterator[Chunk]:
        log = log or new_log(self.settings)
        for source in self.sources:
            source.check_starts(annotations)
        for source in self.sources:
            yield from source.chunks(annotations, log)


def _for_files(files: list[FileVersion], settings: DataSettings) -> DataSettings:
    """Return how to read a source. In a folder of many small files, each file is a text."""
    are_texts = len(files) >= _MANY_FILES and median(f.size for f in files) < _SMALL_FILE_BYTES
    return (
        replace(settings, documents="blocks")
        if are_texts and settings.documents == "auto"
        else settings
    )
