"""A set of sources, with the settings needed to read them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from pretrain.corpus.cache import cached
from pretrain.corpus.chunks import Chunk
from pretrain.corpus.embedded import embedded_corpus
from pretrain.corpus.fingerprints import content_digest
from pretrain.corpus.readers.formats import format_of, read_chunks
from pretrain.corpus.sources import HUB_PREFIX, find_files, hub_file
from pretrain.errors import require
from pretrain.files import digest
from pretrain.settings.train import DataSettings


class Source(NamedTuple):
    name: str
    files: list[Path]
    reading: DataSettings  # for a file of our own making, not the user's encoding or format

    def chunks(self, annotations: str | None = None) -> Iterator[Chunk]:
        left = self.reading.max_documents
        for path in self.files:
            for chunk in read_chunks(path, self.reading, annotations):
                if left is not None and chunk.starts_document and chunk.text:
                    if not left:
                        return
                    left -= 1
                yield chunk


@dataclass(frozen=True)
class Text:
    sources: list[Source]
    settings: DataSettings
    content: str  # a hash of the files' bytes, whatever their names

    @classmethod
    def find(cls, setting: str, named: str | list[str] | None, settings: DataSettings) -> Self:
        """A file that is named twice is read once."""
        ours, sources, seen = replace(settings, encoding="utf-8"), [], set[Path]()
        if named is None:
            name = "the Python standard library's documentation"
            sources.append(Source(name, [embedded_corpus()], replace(ours, format="text")))
        for name in [named] if isinstance(named, str) else named or []:
            if name.startswith(HUB_PREFIX):
                files = [hub_file(setting, name, settings)]
                sources.append(Source(name, files, replace(ours, format="jsonl")))
            else:
                found = {path.resolve(): path for path in find_files(setting, name)}
                sources.append(Source(name, [found[p] for p in found if p not in seen], settings))
                seen |= found.keys()
        text = cls(sources, settings, "")
        for source in sources:
            # Reading the first chunk refuses a binary file before a long hash of it.
            require(
                not source.files or any(chunk.text for chunk in source.chunks()),
                f"{setting}: {source.name} holds no text; it is empty or has only blank lines.",
            )
        return replace(text, content=digest([content_digest(path) for path in text.files]))

    @classmethod
    def typed(cls, text: str, settings: DataSettings) -> Self:
        """Text from the command line, which then takes the same path as a file's."""
        require(text.strip(), "text is empty. Give a sentence, or leave it out to see data.train.")

        def build(folder: Path) -> None:
            (folder / "text.txt").write_text(text, encoding="utf-8", errors="replace")

        reading = DataSettings(documents=settings.documents, format="text")
        source = Source("the text", [cached("typed", text, build) / "text.txt"], reading)
        return cls([source], reading, digest(text))

    @property
    def name(self) -> str:
        return ", ".join(source.name for source in self.sources)

    @property
    def files(self) -> list[Path]:
        return [path for source in self.sources for path in source.files]

    @property
    def formats(self) -> list[list[str]]:
        return [[format_of(path, how.format) for path in files] for _, files, how in self.sources]

    @property
    def cache_key(self) -> list[object]:
        how = self.settings
        reading = [how.encoding, how.documents, how.text_field, how.max_documents]
        return [self.content, self.formats, reading]

    def chunks(self, annotations: str | None = None) -> Iterator[Chunk]:
        for _, files, reading in self.sources:
            for path in files:  # so that a mistake in the last file is not found hours later
                next(read_chunks(path, reading, annotations), None)
        for number, source in enumerate(self.sources):
            for chunk in source.chunks(annotations):
                yield chunk._replace(source=number) if number else chunk
