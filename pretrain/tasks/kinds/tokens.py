"""A tag for each word, such as its part of speech. Entities build on it."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from numpy.typing import NDArray
from torch import Tensor
from transformers import AutoModelForTokenClassification

from pretrain.arrays import IGNORED
from pretrain.boundaries.entity_tags import are_entity_tags, is_outside
from pretrain.boundaries.tagged_spans import Tagged, spans_of_words, tagged_spans
from pretrain.config.data import TaskSettings
from pretrain.errors import require
from pretrain.model.classifier import Logits, token_logits
from pretrain.model.inference import Row, by_text, windows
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
    Predictor,
    Scored,
    Splits,
    Task,
    TaskFile,
)
from pretrain.tasks.marked_text import NO_TAG
from pretrain.tokenization.atom_rows import MARGIN, Atom, atom_rows
from pretrain.tokenization.atoms import Division, is_unspaced

_ENTITIES = "pretrain.tasks.kinds.entities:Entities"
_FEWEST_SINGLE_LETTERS = 0.95  # among the words of a file that tags characters
_TF_IDF_WEIGHT = 2.0  # of its margins, beside the model's logits

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tagging(Task):
    division: Division | None = None  # a published tagger has none, and reads a text whole

    unit = "words"
    reads_word_lists = is_perturbed = True
    usual_batch_size = 8  # a row has many labels, and a tagger needs more steps than a classifier
    head = AutoModelForTokenClassification
    pipeline = '"token-classification", {model!r}'
    unused_settings: ClassVar = {
        "task.max_windows": "every word of a text is tagged",
        **dict.fromkeys(
            OF_CLASSES, "it is for the labels of whole texts, and this task tags words"
        ),
    }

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
    def narrowed(cls, splits: Splits) -> type[Task]:
        examples = [example for split in splits for example in split]
        tags = label_counts(examples).keys() - {NO_TAG}
        if any(example.marked for example in examples) or are_entity_tags(tags):
            return _entities()
        if all(tag.isdigit() or len(tag) == 1 for tag in tags) or any(map(is_outside, tags)):
            logger.warning(
                "No tag is written like B-PER or I-PER, so words are scored, and not entities."
            )
        return cls

    @classmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        return "words", splits

    def fitted_to_its_texts(self, settings: TaskSettings) -> Self:
        name = self._division_of_words() if settings.division == "auto" else settings.division
        return replace(self, division=Division(name, of_entities=False))

    def _division_of_words(self) -> str:
        """Return `characters` for a file that has each letter as a word, and otherwise `words`."""
        words = (e.marked.words if e.marked else e.texts for e in self.train)
        lengths = Counter(
            len(w) for own in words for w in own if w.isalnum() and not is_unspaced(w)
        )
        are_letters = lengths[1] > _FEWEST_SINGLE_LETTERS * lengths.total()
        return "characters" if are_letters else "words"

    @classmethod
    def for_head(cls, labels: list[str], config: Any) -> Task:
        name = getattr(config, "text_division", None)
        if name and are_entity_tags(labels):
            return _entities()("entities", [], [], labels, [], {}, division=Division(name, True))
        return cls(
            "words", [], [], labels, [], {}, division=Division(name, False) if name else None
        )

    @property
    def remembered(self) -> dict[str, Any]:
        return super().remembered | {"text_division": self.division and self.division.name}

    def running_texts(self, example: Example) -> list[str]:
        return [" ".join(example.texts)]

    def unlabelled(self, texts: list[str]) -> Example:
        """Divide a text into words. Chinese ones are jieba's, unless the task tags characters."""
        words = self._divided(texts[0])
        if self._has_chinese_words:
            import rjieba  # only now: importing it loads a dictionary

            words = [word for word in rjieba.cut(texts[0]) if word.strip()]
        return Example(words, [NO_TAG] * len(words), "")

    @cached_property
    def _has_chinese_words(self) -> bool:
        return any(len(word) > 1 and is_unspaced(word) for e in self.train for word in e.texts)

    def _divided(self, text: str) -> list[str]:
        return self.division.atoms(text) if self.division else [text]

    def predict(self, model: Predictor, inputs: list[list[str]], are_words: bool) -> list[Scored]:
        """Return a tag for each word of a list, or the spans in a running text."""
        if are_words:
            return [
                ([tag for tag, _ in own], [score for _, score in own])
                for own in self._tagged(model, inputs)
            ]
        texts = [text for (text,) in inputs]
        return list(map(as_written_spans, texts, self._spans(model, texts)))

    def _spans(self, model: Predictor, texts: list[str]) -> list[list[Tagged]]:
        if self.division is None:
            parts = windows(model.tokenizer, texts, model.length, MARGIN)
            return tagged_spans(texts, parts, model.for_rows, self.labels)
        tagged = self._tagged(model, list(map(self.division.atoms, texts)))
        return [
            spans_of_words(
                [Tagged(*place, *tag) for place, tag in zip(*own, strict=True)], self.labels
            )
            for own in zip(map(self.division.places, texts), tagged, strict=True)
        ]

    def _tagged(self, model: Predictor, sentences: list[list[str]]) -> list[list[Scored]]:
        examples = [Example(words, [NO_TAG] * len(words), "") for words in sentences]
        rows = list(self.encode(examples, model.tokenizer, model.length))
        return (
            self.tags_and_scores(examples, model.logits(rows)) if rows else [[] for _ in examples]
        )

    def tags_and_scores(self, examples: list[Example], logits: Tensor) -> list[list[Scored]]:
        """Return each word's tag, as the head writes it, and that tag's probability."""
        flat = iter(self.written(logits))
        return [[*islice(flat, len(example.texts))] for example in examples]

    def with_predictions(self, examples: list[Example], logits: Tensor) -> Iterator[dict[str, Any]]:
        for example, own in zip(examples, self.tags_and_scores(examples, logits), strict=True):
            predicted, scores = map(list, zip(*own, strict=True))
            given, predicted = self.as_labelled(example.labels), self.as_labelled(predicted)
            yield {"tokens": example.texts, "tags": given, "prediction": predicted, "score": scores}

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
        return len(replace(self, validation=examples).given())

    def outputs(self, path: Path) -> list[str]:
        train, scored = map(self._counted, (self.train, self.validation))
        tags = checked_classes(train, scored, path)
        warn_of_odd_classes(label_counts(train + scored), missing_too=False)  # such as a header's
        return sorted_labels(tags)

    def _counted(self, examples: list[Example]) -> list[Example]:
        return [e._replace(labels=list(filter(self.counts, e.labels))) for e in examples]

    def counts(self, label: str) -> bool:
        return label != NO_TAG

    def encode(self, examples: list[Example], tokenizer: Any, length: int) -> Iterator[Row]:
        """Give each token its word's tag. Our own taggers average a word's tokens."""
        ids = {label: index for index, label in enumerate(self.labels)}
        rows_of = atom_rows(tokenizer, length)
        for words, tags, *_ in examples:
            labels = [ids.get(tag, IGNORED) for tag in tags] or [IGNORED] * len(words)
            atoms = [
                Atom(text, label, label, continues=number > 0)
                for word, label in zip(words, labels, strict=True)
                for number, text in enumerate(self._divided(word) or [word])
            ]
            yield from rows_of(atoms, averages=self.division is not None)

    def logits_of(self, hf_model: Any) -> Logits:
        return token_logits(hf_model)

    def consensus(self, logits: Tensor, margins: Tensor) -> Tensor:
        return logits + _TF_IDF_WEIGHT * margins

    def lessons(
        self,
        examples: list[Example],
        rows: list[Row],
        logits: Tensor | None,
        encode: Callable[[list[Example]], list[Row]],
    ) -> list[list[Row]]:
        if logits is not None:
            tagged = zip(examples, self.by_example(examples, logits), strict=True)
            rows = encode([example._replace(labels=tags) for example, tags in tagged])
        return by_text(rows)


def as_written_spans(text: str, spans: list[Tagged]) -> Scored:
    """Return the `prediction` and the `score` that are written for a text's spans."""
    written = [
        {"label": label, "text": text[start:end], "start": start, "end": end}
        for start, end, label, _ in spans
    ]
    return written, [span.score for span in spans]


def _entities() -> type[Tagging]:
    kind: type[Tagging] = resolve_name(_ENTITIES)  # by name, since its module imports this one
    return kind
