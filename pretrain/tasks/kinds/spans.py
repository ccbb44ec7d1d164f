"""Reading a file that marks entities as spans of each text, as doccano and `predict` write them."""

import ast
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

from pretrain.boundaries.entity_tags import Entity
from pretrain.config.data import TaskSettings
from pretrain.errors import UserError, require
from pretrain.readers.fields import as_one_text, values_for
from pretrain.readers.records import listed, whole_characters
from pretrain.readers.spans import Annotation, annotations_in, checked_span
from pretrain.tasks.examples import Example, is_empty, label_of
from pretrain.tasks.kinds.base import TaskFile
from pretrain.tasks.kinds.entities import Entities
from pretrain.tasks.marked_text import MarkedText
from pretrain.tokenization.atoms import IN_A_WORD

USUAL_FIELDS = ("label", "labels", "entities", "spans", "prediction")
_JUDGED_RECORDS = 20
_WRITTEN = re.compile(r"\s*(\[\s*[\[{(\]]|\{)")


class Spans(Entities):
    @classmethod
    def fields(cls, settings: TaskSettings) -> list[str]:
        return [settings.text_field, settings.spans_field or settings.label_field, "answer"]

    @classmethod
    def example(cls, values: list[Any], fields: list[str], place: str) -> Example:
        text, value = as_one_text(values[0]), values[1]
        text = "" if text is None else text
        require(isinstance(text, str), f"{place}: {str(text)[:80]} is not a text.")
        require(
            value is not None or not text.strip(),
            f"{place}: {fields[1]!r} is missing. For a text without entities, write [].",
        )
        require(
            values[2] not in ("reject", "ignore"),  # as Prodigy writes
            f"{place}: the annotator's answer is {values[2]}, so its spans are wrong. Remove it.",
        )
        try:
            marked = _marked(whole_characters(text), _annotations(value))
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        return Example([marked.text], [f"B-{each.type}" for each in marked.entities], place, marked)

    @classmethod
    def check_file(cls, file: TaskFile, settings: TaskSettings) -> None:
        require(
            any(example.texts[0].strip() for example in file.examples),
            f"No record of {file.path} has a text. Name its field with task.text_field.",
        )
        found = ((e.place, e.marked.other_countings) for e in file.examples if e.marked)
        cutting = [(place, ways) for place, ways in found if ways is not None]
        for way, count in Counter(way for _, ways in cutting for way in ways).items():
            first = next(place for place, ways in cutting if way in ways)
            require(
                count <= len(cutting) / 2 or settings.division == "characters",
                f"{first}: the offsets seem to count {way}. Count the characters of the text as it "
                "is saved. If yours do, set task.division=characters.",
            )


def field_with_spans(
    records: Iterable[Mapping[str, Any]], settings: TaskSettings, name: str
) -> str | None:
    """Return the field that holds spans, unless the records label whole texts."""
    is_usual = settings.label_field == USUAL_FIELDS[0]
    fields = USUAL_FIELDS if is_usual else (settings.label_field,)
    cells = ({f: v for f in fields for v in values_for(f, record)[:1]} for record in records)
    filled = ({f: v for f, v in own.items() if not _has_nothing(v)} for own in cells)
    judged = list(islice(filter(None, filled), _JUDGED_RECORDS))
    found = [f for f in fields if any(_are_spans(own[f]) for own in judged if f in own)]
    labels_texts = fields[0] not in found and any(fields[0] in own for own in judged)
    if labels_texts and settings.kind != "tokens":
        return None
    require(
        len(found) <= 1,
        f"{name} has spans in {listed(found)}. Name the right ones with task.spans_field.",
    )
    return found[0] if found else None


def _has_nothing(value: Any) -> bool:
    return is_empty(value) or value in ({}, "[]", "{}")


def _are_spans(value: Any) -> bool:
    with suppress(UserError):
        return bool(_annotations(value[:1] if isinstance(value, list) else value))
    return False


def _annotations(value: Any) -> list[Annotation]:
    """Read the spans. A table's cell has them as JSON or Python writes them."""
    if isinstance(value, str) and _WRITTEN.match(value):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return annotations_in(parse(value))
    return [] if is_empty(value) else annotations_in(value)


def _marked(text: str, annotations: list[Annotation]) -> MarkedText:
    named = [each for each in annotations if each.text is not None]
    # In a table, predict puts an apostrophe before a text that looks like a formula.
    if named and text[:1] == "'" and all(text[a + 1 : b + 1] == own for a, b, _, own in named):
        text = text[1:]
    found = sorted({_entity(checked_span(each, text), text) for each in annotations})
    for first, second in pairwise(found):
        require(
            first.stop <= second.start,
            f"the spans {text[first.start : first.stop][:80]!r} ({first.type}) and "
            f"{text[second.start : second.stop][:80]!r} ({second.type}) overlap, and a tagger "
            "gives each word one tag. Remove one of them.",
        )
    return MarkedText(text, found, other_countings=_other_countings(text, annotations))


def _entity(span: Annotation, text: str) -> Entity:
    require(span.start < span.stop, "a span holds nothing but spaces.")
    label = span.label[0] if isinstance(span.label, list) and len(span.label) == 1 else span.label
    require(
        not (is_empty(label) or isinstance(label, list | dict)),
        f"the span {text[span.start : span.stop][:80]!r} needs one type, under the key 'label'.",
    )
    return Entity(*span[:2], unicodedata.normalize("NFKC", label_of(label, "label", "in a span")))


def _other_countings(text: str, annotations: list[Annotation]) -> list[str] | None:
    """If spans cut words, return the ways of counting the text under which they would not."""
    if _are_whole(text, annotations):
        return None
    counted = {
        "a line end as one character, and the text has two": text.replace("\r\n", "\n"),
        "a line end as two characters, and the text has one": re.sub("\r?\n", "\r\n", text),
        "an emoji as two characters, as JavaScript does": re.sub("[^\0-\uffff]", "..", text),
        "bytes": "".join(each * len(each.encode()) for each in text),
    }
    return [way for way, other in counted.items() if _are_whole(other, annotations)]


def _are_whole(text: str, annotations: list[Annotation]) -> bool:
    def cuts_a_word(edge: int) -> bool:
        return 0 < edge < len(text) and bool(IN_A_WORD.fullmatch(text, edge - 1, edge + 1))

    return all(
        stop <= len(text)
        and not text[start:stop].isspace()
        and not cuts_a_word(start)
        and not cuts_a_word(stop)
        for start, stop, *_ in annotations
    )
