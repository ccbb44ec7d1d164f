"""A set of text files, with the settings needed to read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pretrain.data.cache import cached, content_digest
from pretrain.data.embedded import embedded_corpus
from pretrain.data.passages import Passage
from pretrain.data.reader import check_format, holds_records, read_passages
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
            next(
                read_passages(files, settings.encoding, settings.documents, settings.text_field),
                None,
            ),
            f"{setting}: {name} holds no text; it is empty or has only blank lines.",
        )
        return cls(name, files, settings, digest([content_digest(path) for path in files]))

    @classmethod
    def typed(cls, text: str, settings: DataSettings) -> Self:
        """Text from the command line, which then takes the same path as a file's."""
        require(text.strip(), "text is empty. Give a sentence, or leave it out to see data.train.")

        def build(folder: Path) -> None:
            (folder / "text.txt").write_text(text, encoding="utf-8", errors="replace")

        path = cached("typed", text, build) / "text.txt"
        return cls("the text", [path], DataSettings(documents=settings.documents), digest(text))

    @property
    def cache_key(self) -> list[object]:
        fields = [holds_records(path) and self.settings.text_field for path in self.files]
        return [self.content, self.settings.encoding, self.settings.documents, fields]

    def passages(self, annotations: str | None = None) -> Iterator[Passage]:
        how = self.settings
        return read_passages(self.files, how.encoding, how.documents, how.text_field, annotations)
