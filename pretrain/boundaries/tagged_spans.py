"""A token classifier's spans in running text, by character. A word has its first token's tag."""

from collections.abc import Callable, Iterator
from statistics import fmean
from typing import NamedTuple

from pretrain.boundaries.entity_tags import OUTSIDE, entities, marks_an_entity
from pretrain.model.inference import Row, Window
from pretrain.tokenization.characters import LETTER, kind_table


class Tagged(NamedTuple):
    start: int
    end: int
    tag: str
    score: float


def tagged_spans(
    texts: list[str],
    windows: list[Window],
    tag_rows: Callable[[list[Row]], list[list[tuple[str, float]]]],
    joins_words: bool = True,
) -> list[list[Tagged]]:
    """Return each text's spans. `tag_rows` gives a tag and its score for each scored position.

    Without `joins_words`, as for parts of speech, a word whose tag has no prefix is a span alone.
    """
    tokens: list[list[Tagged]] = [[] for _ in texts]
    for window, tags in zip(windows, tag_rows([each.row for each in windows]), strict=True):
        pairs = zip(window.characters, tags, strict=True)
        tokens[window.text] += (Tagged(*characters, *tag) for characters, tag in pairs)
    pairs_of_text = zip(texts, tokens, strict=True)
    return [_spans(list(_words(text, own)), joins_words) for text, own in pairs_of_text]


def _words(text: str, tokens: list[Tagged]) -> Iterator[Tagged]:
    word, kinds = None, kind_table()
    for token in tokens:
        written = text[token.start : token.end]
        if not written.strip():
            continue
        start = token.end - len(written.lstrip())  # a token can hold the space before it
        if word:
            is_same_character = start < word.end  # another of its bytes
            in_letters = kinds[ord(text[start - 1])] == kinds[ord(text[start])] == LETTER
            if is_same_character or (start == word.end and in_letters):
                word = word._replace(end=token.end)
                continue
            yield word
        word = token._replace(start=start)
    if word:
        yield word


def _spans(words: list[Tagged], joins_words: bool) -> list[Tagged]:
    bare = "I-" if joins_words else "B-"  # for a tag without a prefix
    tags = (w.tag if w.tag == OUTSIDE or marks_an_entity(w.tag) else bare + w.tag for w in words)
    return [
        Tagged(
            words[first].start,
            words[stop - 1].end,
            label,
            fmean(w.score for w in words[first:stop]),
        )
        for first, stop, label in entities(tags)
    ]
