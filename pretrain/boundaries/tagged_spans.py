"""A published tagger's spans in running text, by character. A word has its first token's tag."""

from collections.abc import Callable, Collection, Iterator
from statistics import fmean
from typing import NamedTuple

from pretrain.boundaries.entity_tags import OUTSIDE, are_entity_tags, entities, is_prefixed
from pretrain.model.inference import Row, Window
from pretrain.tokenization.atoms import IN_A_WORD


class Tagged(NamedTuple):
    start: int
    end: int
    tag: str
    score: float


def tagged_spans(
    texts: list[str],
    windows: list[Window],
    tag_rows: Callable[[list[Row]], list[list[tuple[str, float]]]],
    labels: Collection[str],
) -> list[list[Tagged]]:
    """Return each text's spans. `tag_rows` gives a tag and its score for each scored position."""
    tokens: list[list[Tagged]] = [[] for _ in texts]
    for window, tags in zip(windows, tag_rows([each.row for each in windows]), strict=True):
        pairs = zip(window.characters, tags, strict=True)
        tokens[window.text] += (Tagged(*characters, *tag) for characters, tag in pairs)
    pairs_of_text = zip(texts, tokens, strict=True)
    return [spans_of_words(list(_words(text, own)), labels) for text, own in pairs_of_text]


def _words(text: str, tokens: list[Tagged]) -> Iterator[Tagged]:
    word = None
    for token in tokens:
        written = text[token.start : token.end]
        if not written.strip():
            continue
        start = token.end - len(written.lstrip())  # a token can hold the space before it
        if word:
            is_same_character = start < word.end  # another of its bytes
            in_letters = IN_A_WORD.fullmatch(text, start - 1, start + 1)
            if is_same_character or (start == word.end and in_letters):
                word = word._replace(end=token.end)
                continue
            yield word
        word = token._replace(start=start)
    if word:
        yield word


def spans_of_words(words: list[Tagged], labels: Collection[str]) -> list[Tagged]:
    """Join tagged words into spans. Without an `O` among the `labels`, each is a span alone."""
    prefix = "I-" if OUTSIDE in labels else "B-"  # for a tag that has no mark
    are_marked = are_entity_tags(labels) and not any(map(is_prefixed, labels))
    tags = (
        tag if are_marked or tag == OUTSIDE or is_prefixed(tag) else prefix + tag
        for _, _, tag, _ in words
    )
    return [
        Tagged(
            words[first].start,
            words[stop - 1].end,
            label,
            fmean(w.score for w in words[first:stop]),
        )
        for first, stop, label in entities(tags)
    ]
