"""A token classifier's spans in running text, by character."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pretrain.boundaries.entity_tags import OUTSIDE, entities, marks_an_entity
from pretrain.tasks.dataset import Row, compact
from pretrain.tasks.prediction.classifier import Classifier, Scored
from pretrain.tokenization.characters import LETTER, kind_table

_MARGIN = 32  # in a long text, a token is labelled with this much context on either side


class _Word(NamedTuple):
    start: int
    end: int
    tag: str
    score: float


def spans_in(texts: list[str], classifier: Classifier) -> list[Scored]:
    """For each text, its spans and their probabilities. A word has its first token's tag."""
    margin = min(_MARGIN, classifier.length // 8)
    windows = classifier.tokenizer(
        texts,
        truncation=True,
        max_length=classifier.length,
        stride=2 * margin,
        return_overflowing_tokens=True,
    )
    owners, rows = [-1, *windows["overflow_to_sample_mapping"], -1], []
    for number, window in enumerate(windows.encodings):
        before, owner, after = owners[number : number + 3]
        own = [place for place, part in enumerate(window.sequence_ids) if part is not None]
        scored = own[margin * (before == owner) : len(own) - margin * (after == owner)]
        rows.append(Row(compact(window.ids), None, np.zeros(1, np.int64), scored))
    tokens: list[list[_Word]] = [[] for _ in texts]
    for owner, window, row, found in zip(
        owners[1:-1], windows.encodings, rows, classifier.for_rows(rows), strict=True
    ):
        offsets = window.offsets
        places = zip(row.scored_positions, found, strict=True)
        tokens[owner] += (_Word._make((*offsets[place], *each)) for place, each in places)
    # Without an O, as with parts of speech, each word is a span of its own.
    groups = OUTSIDE in classifier.task.labels
    return [
        _spans(text, list(_words(text, own)), groups)
        for text, own in zip(texts, tokens, strict=True)
    ]


def _words(text: str, tokens: list[_Word]) -> Iterator[_Word]:
    word, kinds = None, kind_table()
    for token in tokens:
        spelt = text[token.start : token.end]
        if not spelt.strip():
            continue
        start = token.end - len(spelt.lstrip())  # a token can hold the space before it
        if word and (
            start < word.end  # another byte of one character
            or (
                start == word.end
                and kinds[ord(text[start - 1])] == kinds[ord(text[start])] == LETTER
            )
        ):
            word = word._replace(end=token.end)
            continue
        if word:
            yield word
        word = token._replace(start=start)
    if word:
        yield word


def _spans(text: str, words: list[_Word], groups: bool) -> Scored:
    bare = "I-" if groups else "B-"  # for a tag without a prefix
    tags = (w.tag if w.tag == OUTSIDE or marks_an_entity(w.tag) else bare + w.tag for w in words)
    spans: list[dict[str, Any]] = []
    scores = []
    for first, stop, label in entities(tags):
        start, end = words[first].start, words[stop - 1].end
        spans.append({"label": label, "text": text[start:end], "start": start, "end": end})
        scores.append(fmean(word.score for word in words[first:stop]))
    return spans, scores
