"""A set of text files, with the settings needed to read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pretrain.data.cache import content_digest
from pretrain.data.embedded import embedded_corpus
from pretrain.data.reader import Passage, check_format, read_passages
from pretrain.data.sources import find_files
from pretrain.errors import require
from pretrain.files import digest
from pretrain.settings import DataSettings


@dataclass(frozen=True)
class Text:
    name: str
    files: list[Path]
    settings: DataSettings
    content: str  # a hash of the files' bytes, whatever their names

    @classmethod
    def find(cls, setting: str, sources: str | list[str] | None, settings: DataSettings) -> Self:
        if sources is None:
            name, files = "the Python standard library's documentation", [embedded_corpus()]
            settings = DataSettings(documents=settings.documents)
        else:
            name = sources if isinstance(sources, str) else ", ".join(sources)
            files = find_files(setting, sources)
        for path in files:
            check_format(path)
        # Reading the first passage refuses a binary file before a long hash of it.
        require(
            next(read_passages(files, settings.encoding, settings.documents), None),
            f"{setting}: {name} holds no text; it is empty or has only blank lines.",
        )
        return cls(name, files, settings, digest([content_digest(path) for path in files]))

    @property
    def cache_key(self) -> list[str]:
        return [self.content, self.settings.encoding, self.settings.documents]

    def passages(self) -> Iterator[Passage]:
        return read_passages(self.files, self.settings.encoding, self.settings.documents)
