"""The records to predict for, and what the classifier reads of each."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from pretrain.config.data import USUAL_PAIR_FIELD, TaskSettings
from pretrain.errors import UserError, require
from pretrain.readers.decoding import InputFile, fragments_of, is_broken, numbered_lines
from pretrain.readers.fields import as_one_text, folded
from pretrain.readers.formats import has_records, read_records, refuse_records
from pretrain.readers.records import Record, listed, whole_characters
from pretrain.tasks.examples import is_empty, items_of, text_of
from pretrain.tasks.reading import first_fields, value_of

_FIRST_LINES = 20


class Input(NamedTuple):
    record: Mapping[str, Any]
    texts: list[str]  # a text, the two of a pair, or words; none if it has nothing to predict for


class Inputs:
    def __init__(self, file: InputFile, settings: TaskSettings, tags_words: bool) -> None:
        self._file, self._settings = file, settings
        names = self._first_fields(tags_words)
        present = set(map(folded, names))
        self.are_words = tags_words and folded(settings.tokens_field) in present
        self.field = settings.tokens_field if self.are_words else settings.text_field
        wanted = (f"{settings.tokens_field!r} or " if tags_words else "") + repr(
            settings.text_field
        )
        require(
            folded(self.field) in present or not names,
            f"{file.path} has no field {wanted}, only {listed(names)}. Name yours with "
            + ("task.tokens_field or " if tags_words else "")
            + "task.text_field.",
        )
        pair = self._pair = None if tags_words else settings.pair_field
        require(
            pair in (None, USUAL_PAIR_FIELD) or folded(str(pair)) in present or not names,
            f"{file.path} has no field {pair!r} (task.pair_field), only {listed(names)}.",
        )

    def read(self, file: InputFile) -> Iterator[Input]:
        """Yield the inputs. `file` is the same file, with the log of this pass."""
        for number, record in self._records(file):
            try:
                texts = self._texts(record, f"{file.path}, {file.unit} {number}")
            except UserError as error:
                file.log.skip(str(error))
            else:
                yield Input(record, texts)

    def _first_fields(self, tags_words: bool) -> list[str]:
        file, settings = self._file, self._settings
        if not has_records(file.format):
            if settings.format == "auto":
                head = list(islice(fragments_of(file), _FIRST_LINES))
                refuse_records(file, head, settings.text_field)
                require(
                    not _has_columns([line.strip() for line in head if line.strip()]),
                    f"{file.path} seems to have columns. Set task.format to tsv or conll (or csv), "
                    "or to text if each line is one text.",
                )
            return [settings.text_field]
        require(
            tags_words or file.format != "conll",
            f"{file.path} is CoNLL, which lists words, and this model classifies whole texts.",
        )
        if tags_words:
            try:
                return first_fields(file, [settings.tokens_field, settings.tags_field])
            except UserError:  # a table's header is found by the first of the fields
                if file.format == "conll":
                    raise
        return first_fields(file, [settings.text_field, *filter(None, [settings.pair_field])])

    def _records(self, file: InputFile) -> Iterator[Record]:
        """Yield the records, without blank lines and a table's rows that have no value."""
        if not has_records(file.format):
            for number, line in numbered_lines(file.path, fragments_of(file)):
                if line.strip() and not is_broken(file, number, line):
                    yield number, {self.field: line.removesuffix("\n")}
            return
        other = self._settings.tags_field if self.are_words else self._pair
        is_table = file.format in ("csv", "tsv")
        for number, record in read_records(file, [self.field, *filter(None, [other])], whole=True):
            if not (is_table and len(record) > 1 and all(map(is_empty, record.values()))):
                yield number, record
            else:
                file.log.note(f"{file.path}, line {number} is empty, so it is no record.")

    def _texts(self, record: Mapping[str, Any], place: str) -> list[str]:
        value = value_of(record, self.field, place)
        if is_empty(value):
            return []
        if self.are_words:
            is_written = not isinstance(value, str) or value.lstrip().startswith(("['", '["', "[]"))
            words = items_of(value, self.field, place) if is_written else value.split()
            return [text_of(word, place) for word in words]
        second = self._pair and value_of(record, self._pair, place)
        # With its spaces, since spans count its characters.
        value = as_one_text(value)
        first = whole_characters(value) if isinstance(value, str) else text_of(value, place)
        return [first] if is_empty(second) else [first, text_of(second, place)]


def with_models_fields(
    file: InputFile, settings: TaskSettings, remembered: dict[str, str | None]
) -> TaskSettings:
    """Take the fields that the model was fine-tuned on, where the file has them."""
    present = set[str]()
    if has_records(file.format) and file.format != "conll":
        for first in filter(None, [*remembered.values(), settings.text_field]):
            with suppress(UserError):  # a table's header is found by one of its fields
                present.update(map(folded, first_fields(file, [first])))
    usable: dict[str, Any] = {
        name: field for name, field in remembered.items() if not field or folded(field) in present
    }
    return replace(settings, **usable)


def _has_columns(lines: list[str]) -> bool:
    """Detect tabs, a header above rows of as many cells, or words with entity tags."""
    tagged = sum(bool(re.fullmatch(r"\S+( \S+)* (O|[BIESLUM]-\S+)", line)) for line in lines)
    separators = (
        each for each in ",;|" if len(lines) > 1 and each in lines[0] and " " not in lines[0]
    )
    return (
        any("\t" in line for line in lines)
        or tagged > max(1, len(lines) / 2)
        or any(len({line.count(each) for line in lines}) == 1 for each in separators)
    )
