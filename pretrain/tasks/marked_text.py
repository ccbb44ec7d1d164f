"""A running text with its entities by character: the one form of every entity task."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, compress
from typing import NamedTuple, Self

from pretrain.arrays import IGNORED, Span
from pretrain.boundaries.entity_tags import Entity, entities, iob2_tags
from pretrain.errors import UserError, require
from pretrain.readers.records import listed
from pretrain.tokenization.atoms import DIVISIONS, Division

NO_TAG = str(IGNORED)  # of a word that is neither trained on nor scored

# The share of the entities that a finer division must bring within reach. Single characters cost
# a model most of what it knows of words.
_LEAST_GAIN = {"digits": 0.01, "characters": 0.05}
_MOST_OFF_BY_ONE = 0.8
_JUDGED_TEXTS = 5000

logger = logging.getLogger(__name__)


class MarkedText(NamedTuple):
    text: str
    entities: list[Entity]
    words: Sequence[str] = ()  # and their tags, if the file has those and not spans
    tags: Sequence[str] = ()
    # If its spans cut words: each other way of counting offsets under which they would not.
    other_countings: list[str] | None = None

    @classmethod
    def of_words(cls, words: Sequence[str], tags: Sequence[str] = ()) -> Self:
        joined = cls(" ".join(words), [], words, tags)
        return joined._replace(entities=located(tags, joined.word_places)) if tags else joined

    @property
    def word_places(self) -> list[Span]:
        starts = accumulate((len(word) + 1 for word in self.words), initial=0)
        return [(at, at + len(word)) for at, word in zip(starts, self.words, strict=False)]

    def fitted(self, places: Sequence[Span]) -> Self:
        """Return it with each entity drawn in past any spaces and invisible characters."""
        kept = (
            Entity(max(start, places[first][0]), min(stop, places[after - 1][1]), kind)
            for start, stop, kind in self.entities
            for first, after in [_overlapped(places, start, stop)]
            if first < after
        )
        return self._replace(entities=list(kept))

    def tags_of_atoms(self, places: Sequence[Span]) -> list[str]:
        tags = tags_at(self.entities, places)
        for start, stop in compress(self.word_places, (tag == NO_TAG for tag in self.tags)):
            first, after = _overlapped(places, start, stop)
            tags[first:after] = [NO_TAG] * (after - first)
        return tags

    def out_of_reach(self, division: Division) -> list[Entity]:
        """Return the entities that begin or end inside an atom."""
        places = division.places(self.text)
        starts, stops = {start for start, _ in places}, {stop for _, stop in places}
        own = self.fitted(places).entities
        return [each for each in own if each.start not in starts or each.stop not in stops]


def located(tags: Sequence[str], places: Sequence[Span]) -> list[Entity]:
    """Return by character the entities that the tags mark. They pass over words without a tag."""
    counted = [tag != NO_TAG for tag in tags]
    kept = list(compress(places, counted))
    found = entities(compress(tags, counted))
    return [Entity(kept[first][0], kept[stop - 1][1], kind) for first, stop, kind in found]


def tags_at(found: Sequence[Entity], places: Sequence[Span]) -> list[str]:
    """Return the IOB2 tag of each stretch of a text. Of two entities in one, the first has it."""
    by_place, free = [], 0
    for start, stop, kind in found:
        first, after = _overlapped(places, start, stop)
        if (first := max(first, free)) < after:
            by_place.append(Entity(first, free := after, kind))
    return iob2_tags(by_place, len(places))


def _overlapped(places: Sequence[Span], start: int, stop: int) -> Span:
    first = bisect_right(places, start, key=lambda place: place[1])
    return first, bisect_left(places, stop, key=lambda place: place[0])


def fitting_division(texts: list[MarkedText]) -> Division:
    """Return the coarsest division whose atoms can make up nearly all the entities."""
    texts = texts[:: 1 + len(texts) // _JUDGED_TEXTS]
    total, chosen = sum(len(text.entities) for text in texts), Division(DIVISIONS[0], True)
    missed = [(text.text, each) for text in texts for each in text.out_of_reach(chosen)]
    _refuse_shifted(missed, total, chosen)
    _refuse_word_numbers(texts, len(missed), total)
    count = len(missed)
    for finer in (Division(name, True) for name in DIVISIONS[1:] if missed):
        left = sum(len(text.out_of_reach(finer)) for text in texts)
        if count - left >= _LEAST_GAIN[finer.name] * total:
            chosen, count = finer, left
    if chosen.name == "characters":
        logger.warning(
            "%d%% of the entities begin or end inside a word, such as %s. So the model tags single "
            "characters. If those are not your entities, check the offsets.",
            100 * len(missed) / total,
            listed(text[start:stop] for text, (start, stop, _) in missed[:5]),
        )
    return chosen


def _refuse_word_numbers(texts: list[MarkedText], missed: int, total: int) -> None:
    """Refuse spans that number words: they are a word or two long, and near the text's start."""
    spans = [(each, len(text.text.split())) for text in texts for each in text.entities]
    short = sum(stop - start <= 3 and start <= 2 * words for (start, stop, _), words in spans)
    require(
        missed <= total / 2 or short <= _MOST_OFF_BY_ONE * total,
        "Most spans of task.train are a few letters of a word, so their offsets seem to count "
        "words. Count characters. If yours do, set task.division=characters.",
    )


def _refuse_shifted(missed: list[tuple[str, Entity]], total: int, division: Division) -> None:
    """Refuse offsets that count from 1, or include the end: they would cut nearly every name."""

    def is_off_by_one(text: str, start: int, stop: int) -> bool:
        opening = max(0, start - 2)
        near = [(a + opening, b + opening) for a, b in division.places(text[opening : stop + 2])]
        starts, stops = {a for a, _ in near}, {b for _, b in near}
        is_numbered = text[stop - 1 : stop].isalpha() and text[stop : stop + 1].isdigit()
        late, early = start not in starts and start - 1 in starts, stop + 1 in stops - {stop}
        return late or (early and stop not in stops and not is_numbered)

    shifted = [
        text[start:stop] for text, (start, stop, _) in missed if is_off_by_one(text, start, stop)
    ]
    if len(shifted) > _MOST_OFF_BY_ONE * total:
        raise UserError(
            f"Most spans of task.train miss a word's edge by one character, as {shifted[0]!r} "
            "does. Spans count from 0, with the end excluded. If yours are right, set "
            "task.division=characters."
        )
