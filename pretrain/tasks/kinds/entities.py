"""Entities. Whether a file tags words or marks spans, the model tags the atoms of a text."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import one_hot

from pretrain.arrays import IGNORED, Span
from pretrain.boundaries.entity_tags import (
    OUTSIDE,
    Scheme,
    are_entity_tags,
    as_iob2,
    is_outside,
    is_prefixed,
    mark_and_type,
)
from pretrain.boundaries.tagged_spans import Tagged, spans_of_words
from pretrain.config.data import TaskSettings
from pretrain.errors import require
from pretrain.metrics import Metrics
from pretrain.model.inference import Row
from pretrain.tasks.examples import Example, checked_classes, sorted_labels
from pretrain.tasks.kinds.base import Decision, Labelled, Predictor, Scored, Splits, Task
from pretrain.tasks.kinds.tokens import Tagging, as_written_spans
from pretrain.tasks.marked_text import NO_TAG, MarkedText, fitting_division, located, tags_at
from pretrain.tasks.valid_tags import ValidTags
from pretrain.tokenization.atom_rows import Atom, atom_rows
from pretrain.tokenization.atoms import Division

_CONTEXT = 30  # characters on either side of a span in the report

logger = logging.getLogger(__name__)


class Entities(Tagging):
    """An example's `texts` are its atoms, and its `labels` their IOB2 tags."""

    division: Division
    is_perturbed = False  # a perturbed model learns to say O
    pipeline = '"token-classification", {model!r}, aggregation_strategy="simple"'

    @classmethod
    def identified(cls, splits: Splits) -> tuple[str, Splits]:
        examples = (e for split in splits[::-1] for e in split[::-1] if not e.marked)
        places = {tag: example.place for example in examples for tag in example.labels}
        are_plain = are_entity_tags(places.keys() - {NO_TAG}) and not any(map(is_prefixed, places))
        usual = next(filter(is_prefixed, places), "B-PER")
        for tag in () if are_plain else places:
            require(
                is_prefixed(tag) or is_outside(tag) or tag == NO_TAG,
                f"{places[tag]}: among tags such as {usual!r}, {tag!r} is neither O nor an "
                "entity's.",
            )
        marked = ([e._replace(marked=_source(e)) for e in split] for split in splits)
        return "entities", [[e for e in split if any(map(str.strip, e.texts))] for split in marked]

    def fitted_to_its_texts(self, settings: TaskSettings) -> Self:
        name = self._division_of_words() if settings.division == "auto" else settings.division
        division = Division(name, of_entities=True)
        if name == "words" and settings.division == "auto":
            division = fitting_division([_source(example) for example in self.train])
        train, validation, test = (
            [each for example in split if (each := _divided(example, division)).texts]
            for split in (self.train, self.validation, self.test)
        )
        cut = [e for e in (*train, *validation, *test) for _ in _source(e).out_of_reach(division)]
        if cut:
            logger.warning(
                "%s entities begin or end inside a word, as one does in %s. The model tags whole "
                "words, so it always misses them. task.division=characters reaches them.",
                *(f"{len(cut):,}", cut[0].place),
            )
        return replace(self, train=train, validation=validation, test=test, division=division)

    def running_texts(self, example: Example) -> list[str]:
        return [_source(example).text]

    def unlabelled(self, texts: list[str]) -> Example:
        atoms = self.division.atoms(texts[0])
        return Example(atoms, [NO_TAG] * len(atoms), "")

    def outputs(self, path: Path) -> list[str]:
        """Return IOB2's tags, or the file's own where those are bare or have their mark last."""
        require(
            any(_source(example).entities for example in self.train),
            f"{path} marks no entity to train on.",
        )
        train, scored = map(self._counted, (self.train, self.validation))
        tags = checked_classes(train, scored, path, prefix=len("B-"))
        written = {tag for example in self.train for tag in _source(example).tags} - {NO_TAG}
        tags |= {"I" + tag[1:] for tag in tags - {OUTSIDE}}
        can_say_all = set(map(mark_and_type, tags)) <= set(map(mark_and_type, written))
        return sorted_labels(
            written if can_say_all and not any(map(is_prefixed, written)) else tags
        )

    def in_the_scheme_of(self, labels: list[str]) -> Self:
        """Take a trained head's tags, if it has some for each of the task's types."""
        types = {mark_and_type(tag)[1] for tag in self.labels}
        marked = [tag for tag in labels if mark_and_type(tag)[1] or is_outside(tag)]
        kept = [tag for tag in marked if mark_and_type(tag)[1] in types]
        is_whole = {mark_and_type(tag)[1] for tag in kept} == types
        return replace(self, labels=kept) if is_whole else self

    def can_learn_from(self, teacher: Task) -> bool:
        ours, theirs = ({mark_and_type(tag)[1] for tag in each.labels} for each in (self, teacher))
        return teacher.reads_word_lists and ours <= theirs

    def from_teacher(self, teacher: Task, examples: list[Example], logits: Tensor) -> Tensor:
        """Return the teacher's tags as certain ones, in this scheme and without its other types."""
        scheme, ids = Scheme(self.labels), {label: n for n, label in enumerate(self.labels)}
        outside = ids.get(scheme.written([OUTSIDE])[0], 0)
        written = (scheme.written(as_iob2(tags)) for tags in teacher.by_example(examples, logits))
        chosen = torch.tensor([ids.get(tag, outside) for tags in written for tag in tags])
        return one_hot(chosen, len(ids)).float()

    def encode(self, examples: list[Example], tokenizer: Any, length: int) -> Iterator[Row]:
        scheme, rows_of = Scheme(self.labels), atom_rows(tokenizer, length)
        ids = {label: index for index, label in enumerate(self.labels)}
        targets = {tag: (index, ids[scheme.continuing(tag)]) for tag, index in ids.items()}
        for atoms, tags, *_ in examples:
            written = scheme.written(tags) or [NO_TAG] * len(atoms)
            labels = (targets.get(tag, (IGNORED, IGNORED)) for tag in written)
            yield from rows_of([Atom(text, *own) for text, own in zip(atoms, labels, strict=True)])

    def linear_logits(
        self, examples: list[Example], features: Any, scored: Any, classifier: Any
    ) -> NDArray[Any]:
        scheme = Scheme(self.labels)
        examples = [each._replace(labels=scheme.written(each.labels)) for each in examples]
        return super().linear_logits(examples, features, scored, classifier)

    def tags_and_scores(self, examples: list[Example], logits: Tensor) -> list[list[Scored]]:
        valid_tags, ends = ValidTags(self.labels), np.cumsum([len(e.labels) for e in examples])
        parts = (np.split(each.numpy(), ends[:-1]) for each in (logits, self.probabilities(logits)))
        return [
            [
                (self.labels[tag], float(chances[atom, tag]))
                for atom, tag in enumerate(valid_tags(own))
            ]
            for own, chances in zip(*parts, strict=True)
        ]

    def by_example(self, examples: list[Example], logits: Tensor) -> list[list[Any]]:
        return [as_iob2([tag for tag, _ in own]) for own in self.tags_and_scores(examples, logits)]

    def predict(self, model: Predictor, inputs: list[list[str]], are_words: bool) -> list[Scored]:
        if not are_words:
            return super().predict(model, inputs, are_words)
        sources = list(map(MarkedText.of_words, inputs))
        tagged = self._tagged(model, [self.division.atoms(source.text) for source in sources])
        return list(map(self._by_word, sources, tagged))

    def _by_word(self, source: MarkedText, tagged: list[Scored]) -> Scored:
        """Return a tag for each of the file's words, and the probability of its first atom's."""
        atoms, words = self.division.places(source.text), source.word_places
        tags = Scheme(self.labels).written(tags_at(located([t for t, _ in tagged], atoms), words))
        firsts = np.searchsorted([start for start, _ in atoms], [start for start, _ in words])
        return tags, [tagged[min(first, len(atoms) - 1)][1] if atoms else None for first in firsts]

    def with_predictions(self, examples: list[Example], logits: Tensor) -> Iterator[dict[str, Any]]:
        for example, tagged in zip(examples, self.tags_and_scores(examples, logits), strict=True):
            source = _source(example)
            if source.words:
                given = {"tokens": source.words, "tags": self._as_the_head_writes(source.tags)}
                predicted, scores = self._by_word(source, tagged)
            else:
                marked = [Tagged(*entity, score=1.0) for entity in source.entities]
                given = {"text": source.text, "label": as_written_spans(source.text, marked)[0]}
                atoms = zip(self.division.places(source.text), tagged, strict=True)
                spans = spans_of_words([Tagged(*at, *tag) for at, tag in atoms], self.labels)
                predicted, scores = as_written_spans(source.text, spans)
            yield given | {"prediction": predicted, "score": scores}

    def _as_the_head_writes(self, tags: Sequence[str]) -> list[str]:
        counted = iter(Scheme(self.labels).written(as_iob2(list(filter(self.counts, tags)))))
        return [next(counted) if self.counts(tag) else tag for tag in tags]

    def decisions(self, record: dict[str, Any]) -> Iterator[Decision]:
        """Yield each word, or in a running text each span that is given or predicted."""
        if "tokens" in record:
            yield from super().decisions(record)
            return
        given, predicted = (
            {(int(span["start"]), int(span["end"])): span["label"] for span in record[field]}
            for field in ("label", "prediction")
        )
        text, scores = record["text"], dict(zip(predicted, record["score"], strict=True))
        for start, end in sorted({*given, *predicted}):
            before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
            right, found = (each.get((start, end), OUTSIDE) for each in (given, predicted))
            weight = float(scores.get((start, end), 0))
            yield Decision(f"{before}«{text[start:end]}»{after}", right, found, weight)

    def given(self) -> Labelled:
        return {
            ((number, start, stop), kind)
            for number, example in enumerate(self.validation)
            for start, stop, kind in _source(example).entities
        }

    def labelled(self, labels: list[list[Any]]) -> Labelled:
        found = set[tuple[object, str]]()
        for number, (example, tags) in enumerate(zip(self.validation, labels, strict=True)):
            if set(tags) != {OUTSIDE}:
                pairs = zip(example.labels, tags, strict=True)
                counted = [tag if self.counts(given) else NO_TAG for given, tag in pairs]
                own = located(counted, _places(self.division, _source(example).text))
                found.update(((number, start, stop), kind) for start, stop, kind in own)
        return found

    @property
    def metrics(self) -> dict[str, str]:
        others = ("accuracy", "precision", "recall")
        return {"f1": "Entity F1"} | {name: name.title() for name in others}

    def scores(self, predicted: list[list[Any]]) -> Metrics:
        """Score the entities. One counts only with its type, and both its ends by character."""
        real, found = self.given(), self.labelled(predicted)
        hits = len(real & found)
        return super().scores(predicted) | {
            "f1": 2 * hits / max(1, len(real) + len(found)),
            "precision": hits / max(1, len(found)),
            "recall": hits / max(1, len(real)),
        }


@lru_cache(1 << 14)
def _places(division: Division, text: str) -> list[Span]:
    """Return where a text's atoms lie. An interval scores each text many times."""
    return division.places(text)


def _source(example: Example) -> MarkedText:
    return example.marked or MarkedText.of_words(example.texts, example.labels)


def _divided(example: Example, division: Division) -> Example:
    source = _source(example)
    places = division.places(source.text)
    atoms, source = [source.text[start:stop] for start, stop in places], source.fitted(places)
    return Example(atoms, source.tags_of_atoms(places), example.place, source)
