"""A tag for each word: parts of speech, or entities. A long list of words is divided among rows."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import compress, islice
from pathlib import Path
from typing import Any, ClassVar, Self

from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForTokenClassification

from pretrain.arrays import IGNORED
from pretrain.boundaries.entity_tags import (
    OUTSIDE,
    as_iob2,
    continuing,
    entities,
    is_outside,
    marks_an_entity,
)
from pretrain.boundaries.tagged_spans import tagged_spans
from pretrain.config.data import TaskSettings
from pretrain.errors import require
from pretrain.metrics import Metrics
from pretrain.model.inference import Row, compact, windows
from pretrain.readers.conll import spaces_before
from pretrain.tasks.examples import (
    Example,
    checked_classes,
    items_of,
    label_counts,
    label_of,
    sorted_labels,
    spelt,
    standard_form,
    text_of,
    warn_of_odd_classes,
)
from pretrain.tasks.kinds.base import (
    OF_CLASSES,
    Decision,
    Labelled,
    Predictor,
    Scored,
    Splits,
    Task,
    TaskFile,
)
from pretrain.tokenization.backend import text_tokenizer

NO_TAG = str(IGNORED)  # of a word that is neither trained on nor scored
_MARGIN = 32  # in a long text, a token is tagged with this much context on either side

logger = logging.getLogger(__name__)


class Tagging(Task):
    unit = "words"
    reads_word_lists = True
    usual_batch_size = 8  # a row has many labels, and a tagger needs more steps than a classifier
    head = AutoModelForTokenClassification
    pipeline = '"token-classification", {model!r}'
    unused_settings: ClassVar = {
        "task.max_windows": "every word of a text is tagged",
        **dict.fromkeys(
            (*OF_CLASSES, "task.unlabelled"),
            "it is for the labels of whole texts, and this task tags words",
        ),
    }

    @property
    def of_entities(self) -> bool:
        return self.name == "entities"

    @classmethod
    def fields(cls, settings: TaskSettings) -> list[str]:
        return [settings.tokens_field, settings.tags_field]

    @classmethod
    def example(cls, values: list[Any], fields: list[str], place: str) -> Example:
        (cell, tag_cell), tags = values, items_of(values[1], fields[1], place)
        # A sentence can begin with a bracket, so its tags say whether it is a written list.
        spaced = isinstance(cell, str) and str(tag_cell).split() == tags
        if spaced and not re.match(r"""\s*\[['"]""", cell):
            cell = cell.split()
        words = items_of(cell, fields[0], place)
        require(
            words and len(words) == len(tags),
            f"{place} has {len(words)} {fields[0]} and {len(tags)} {fields[1]}. Give each a tag.",
        )
        written = (label_of(tag, fields[1], place) for tag in tags)
        labels = [
            NO_TAG if tag[0] == "-" and standard_form(tag) == NO_TAG else tag for tag in written
        ]
        require(
            not (spaced and any(len(tag) > 1 and tag.endswith((",", ";")) for tag in labels)),
            f"{place}: put only spaces between the {fields[1]} and between the {fields[0]}, or "
            "write both as JSON lists.",
        )
        return Example([text_of(word, place) for word in words], labels, place)

    @classmethod
    def check_file(cls, file: TaskFile, settings: TaskSettings) -> None:
        require(
            any(len(example.texts) > 1 for example in file.examples),
            f"{file.path} has one word in each record. Give each sentence one record, with lists "
            f"of {settings.tokens_field} and {settings.tags_field}.",
        )

    @classmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        if not _marks_entities(splits):
            return "words", splits
        return "entities", [
            [e._replace(labels=_as_iob2(e.labels), as_written=e.labels) for e in each]
            for each in splits
        ]

    @classmethod
    def for_head(cls, labels: list[str]) -> Self:
        name = "entities" if any(map(marks_an_entity, labels)) else "words"
        return cls(name, [], [], labels, [], {})

    def predict(self, model: Predictor, inputs: list[list[str]], are_words: bool) -> list[Scored]:
        """Return a tag for each word of a list, or the spans in a running text."""
        if are_words:
            tagged = model.for_examples(
                [Example(each, [NO_TAG] * len(each), "") for each in inputs]
            )
            return [([tag for tag, _ in own], [score for _, score in own]) for own in tagged]
        texts, found = [text for (text,) in inputs], list[Scored]()
        parts = windows(model.tokenizer, texts, model.length, _MARGIN)
        by_text = tagged_spans(texts, parts, model.for_rows, joins_words=OUTSIDE in self.labels)
        for text, own in zip(texts, by_text, strict=True):
            spans = [
                {"label": label, "text": text[start:end], "start": start, "end": end}
                for start, end, label, _ in own
            ]
            found.append((spans, [span.score for span in own]))
        return found

    def with_predictions(self, examples: list[Example], logits: Tensor) -> Iterator[dict[str, Any]]:
        flat = iter(self.written(logits))
        for words, tags, *_ in examples:
            predicted, scores = map(list, zip(*islice(flat, len(words)), strict=True))
            given, predicted = self.as_labelled(tags), self.as_labelled(predicted)
            yield {"tokens": words, "tags": given, "prediction": predicted, "score": scores}

    def decisions(self, record: dict[str, Any]) -> Iterator[Decision]:
        words, columns = (
            record["tokens"],
            (record[name] for name in ("tags", "prediction", "score")),
        )
        for place, (given, predicted, score) in enumerate(zip(*columns, strict=True)):
            if self.counts(spelt(given)):
                before, after = words[max(0, place - 5) : place], words[place + 1 : place + 6]
                text = " ".join([*before, f"«{words[place]}»", *after])
                yield Decision(text, spelt(given), spelt(predicted), float(score))

    def tf_idf_features(self, example: Example) -> Iterator[list[str]]:
        """Yield each word with its ends, its case and its neighbours."""
        words = ["", *(word.lower() for word in example.texts), ""]
        for before, word, after, typed in zip(
            words, words[1:], words[2:], example.texts, strict=False
        ):
            yield [
                *(f"is {word}", f"after {before}", f"before {after}"),
                *(f"starts {word[:count]}" for count in (1, 3)),
                *(f"ends {word[-count:]}" for count in (1, 3)),
                f"capital {typed[:1].isupper()}",
            ]

    def pooled(self, states: NDArray[Any], row: Row) -> NDArray[Any]:
        return states[list(row.scored_positions)]

    @property
    def scored_things(self) -> str:
        return self.name

    def scored_count(self, examples: list[Example]) -> int:
        return len(replace(self, validation=examples).labelled([e.labels for e in examples]))

    def outputs(self, path: Path) -> list[str]:
        train, scored = (
            [e._replace(labels=list(filter(self.counts, e.labels))) for e in split]
            for split in (self.train, self.validation)
        )
        tags = checked_classes(train, scored, path, prefix=len("B-") * self.of_entities)
        if not self.of_entities:  # where a title or a header in the file would be a class
            warn_of_odd_classes(label_counts(train + scored), missing_too=False)
        return sorted_labels({*tags, *map(continuing, tags)} if self.of_entities else tags)

    def in_the_scheme_of(self, labels: list[str]) -> Self:
        """Keep the tags as the files write them, if the head has those and not IOB2's."""
        is_iob2 = all(tag[0] in "BI" for tag in labels if marks_an_entity(tag))
        if not self.of_entities or (is_iob2 and set(self.labels) <= set(labels)):
            return self
        train, validation, test = (
            [example._replace(labels=list(example.as_written)) for example in split]
            for split in (self.train, self.validation, self.test)
        )
        written = set(filter(self.counts, label_counts(train)))
        if not written <= set(labels):
            return self
        kinds = {tag[2:] for tag in written}
        kept = [tag for tag in labels if tag[2:] in kinds]
        return replace(self, train=train, validation=validation, test=test, labels=kept)

    def counts(self, label: str) -> bool:
        return label != NO_TAG

    def labelled(self, labels: list[list[Any]]) -> Labelled:
        if not self.of_entities:
            return super().labelled(labels)
        return {
            ((number, start, stop), kind)
            for number, (example, tags) in enumerate(zip(self.validation, labels, strict=True))
            for start, stop, kind in entities(compress(tags, map(self.counts, example.labels)))
        }

    def encode(self, examples: list[Example], tokenizer: Any, length: int) -> Iterator[Row]:
        """Give each token its word's tag, since `pipeline` may read any. The first is scored."""
        ids = {label: index for index, label in enumerate(self.labels)}
        opening, going_on = (
            text_tokenizer(tokenizer, opening_space=each) for each in (True, False)
        )
        room = length - 2
        # A decoder's tokenizer has neither.
        opener, closer = (
            [] if n is None else [n] for n in (tokenizer.cls_token_id, tokenizer.sep_token_id)
        )
        stand_in = (
            tokenizer.mask_token_id if tokenizer.unk_token_id is None else tokenizer.unk_token_id
        )

        @cache
        def tokens_of(before: str | None, word: str) -> list[int]:
            """Tokenise a word as in running text, where a token can hold the space before it."""
            backend_tokenizer = going_on if before == "" else opening
            text = (before or "") + word
            return backend_tokenizer.encode(text, add_special_tokens=False).ids[:room] or [stand_in]

        def row(words: list[tuple[list[int], str]]) -> Row:
            inputs, labels, firsts = [*opener], [IGNORED] * len(opener), []
            for tokens, tag in words:
                firsts.append(len(inputs))
                inputs += tokens
                later = ids.get(continuing(tag) if self.of_entities else tag, IGNORED)
                labels += [ids.get(tag, IGNORED), *[later] * (len(tokens) - 1)]
            count = sum(label != IGNORED for label in labels)
            labels += [IGNORED] * len(closer)
            return Row(compact(inputs + closer), None, compact(labels), firsts, count)

        for example in examples:
            words, used = list[tuple[list[int], str]](), 0
            each_word = map(tokens_of, spaces_before(example.texts), example.texts)
            for tokens, tag in zip(each_word, example.labels, strict=True):
                if used + len(tokens) > room:
                    yield row(words)
                    words, used = [], 0
                words.append((tokens, tag))
                used += len(tokens)
            yield row(words)

    @property
    def metrics(self) -> dict[str, str]:
        if not self.of_entities:
            return super().metrics
        return {"f1": "Entity F1"} | {
            name: name.title() for name in ("accuracy", "precision", "recall")
        }

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        """Score words, or entities. An entity counts only with its type and both its ends."""
        if not self.of_entities:
            return super().scores(predicted)
        real, found = map(self.labelled, ([each.labels for each in self.validation], predicted))
        hits = len(real & found)
        return super().scores(predicted) | {
            "f1": 2 * hits / max(1, len(real) + len(found)),
            "precision": hits / max(1, len(found)),
            "recall": hits / max(1, len(real)),
        }


def _as_iob2(tags: list[str]) -> list[str]:
    plain = iter(as_iob2([tag for tag in tags if tag != NO_TAG]))
    return [tag if tag == NO_TAG else next(plain) for tag in tags]


def _marks_entities(splits: Splits) -> bool:
    places = {tag: e.place for split in splits[::-1] for e in split[::-1] for tag in e.labels}
    places.pop(NO_TAG, None)
    marks = [tag for tag in places if marks_an_entity(tag)]
    if not marks:
        if all(tag.isdigit() or len(tag) == 1 for tag in places) or any(map(is_outside, places)):
            logger.warning(
                "No tag is written like B-PER or I-PER, so words are scored, and not entities."
            )
        return False
    for tag, place in places.items():
        require(
            marks_an_entity(tag) or is_outside(tag),
            f"{place}: among tags such as {marks[0]!r}, {tag!r} is neither O nor an entity's.",
        )
    return True
