"""A sample of `task.unlabelled`: of a bounded size, like the task's texts, and without them."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, pairwise

import numpy as np
import regex

from pretrain.boundaries.segmentation import SENTENCE_END
from pretrain.config.commands import FinetuneSettings
from pretrain.corpus.text import Text
from pretrain.errors import require
from pretrain.readers.formats import new_log
from pretrain.seeding import key
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.kinds.sentences import WORD

MOST_TEXTS, MOST_WORDS = 12_000, 750_000  # a Chinese character counts as a word
_MOST_TARGETS = 20_000_000  # texts, or a tagger's words, times classes
_LONGEST_TEXT = 20_000  # characters
_COMPARED_CHARACTERS = 2000  # texts that begin with the same letters count as one
_LINE_BREAK, _NOT_A_LETTER = regex.compile(r"<br\s*/?>"), regex.compile(r"\W+")
_COMMON_SEPARATORS = b" .,'"
_TELLING_WORDS = 5  # a shorter sentence is in many texts
_LEAST_OVERLAP, _JUDGED_TEXTS = 0.1, 2000


class Unlabelled:
    def __init__(self, settings: FinetuneSettings, task: Task) -> None:
        """Read the corpus once. The sample is the texts with the lowest hashes, in their order."""
        self._text = Text.find("task.unlabelled", settings.task.unlabelled, settings.data)
        self.fingerprint, self._log = self._text.content, new_log(settings.data)
        own = chain(task.train, task.validation, task.test)
        known = set(map(_hash, map(task.running_texts, own)))
        are_pairs = task.has_pairs
        most = min(MOST_TEXTS, _MOST_TARGETS // len(task.labels))
        words = (
            min(MOST_WORDS, _MOST_TARGETS // len(task.labels))
            if task.reads_word_lists
            else MOST_WORDS
        )
        texts = _sample(self._pairs() if are_pairs else self._documents(known), known, most, words)
        if not are_pairs:
            texts = _sample(_like_the_tasks(texts, task, known), known, most, words)
        self.examples = [each for each in map(task.unlabelled, texts) if each.texts]
        self._log.show(self._text.name)
        require(
            self.examples,
            f"task.unlabelled: {self._text.name} has no {'pairs' if are_pairs else 'texts'} but "
            "the task's own. Give a corpus of others."
            + " data.pair_field names their second text."
            * are_pairs,
        )
        require(
            _share_a_language(task.with_fewer_examples(_JUDGED_TEXTS).train, self.examples),
            f"task.unlabelled: {self._text.name} has few words in common with task.train. It may "
            "be in another language, or data.encoding may be wrong.",
        )

    def _documents(self, known: set[int]) -> Iterator[list[str]]:
        """Yield each document, or the chunks of a long one that is not among the task's texts."""
        is_known = False
        for chunk in self._text.chunks(log=self._log):
            opens = chunk.starts_document or chunk.starts_second
            is_known = _hash([chunk.text]) in known if opens else is_known
            if not is_known:
                yield [chunk.text.strip()]

    def _pairs(self) -> Iterator[list[str]]:
        """Yield each pair, with only the first chunk of a very long text."""
        first = ""
        for chunk in self._text.chunks(log=self._log):
            first = chunk.text if chunk.starts_document else first
            if chunk.starts_second:
                yield [first.strip(), chunk.text.strip()]


def _like_the_tasks(documents: list[list[str]], task: Task, known: set[int]) -> Iterator[list[str]]:
    """Yield the documents without scored sentences. One far longer than the task's is cut."""
    usual, long = np.percentile([len(task.running_texts(e)[0]) for e in task.train], [50, 95])
    texts = (task.running_texts(example)[0] for example in chain(task.validation, task.test))
    scored = chain.from_iterable(map(_sentences, texts))
    known = known | {_hash([each]) for each in scored if len(WORD.findall(each)) >= _TELLING_WORDS}
    for (text,) in documents:
        piece = ""
        for sentence in _sentences(text):
            piece += "" if _hash([sentence]) in known else sentence
            if len(text) > 3 * long and len(piece) >= usual / 2:
                yield [piece.strip()]
                piece = ""
        yield [piece.strip()]


def _sentences(text: str) -> Iterator[str]:
    edges = [0, *(match.end() for match in SENTENCE_END.finditer(text)), len(text)]
    return (text[start:end] for start, end in pairwise(edges) if start < end)


def _hash(texts: list[str]) -> int:
    """Hash a text's first letters, whatever its case, spaces and punctuation."""
    return key(*sorted(map(_first_letters, texts)))


@lru_cache(maxsize=2)  # a document is hashed when it is read, and again when it is sampled
def _first_letters(text: str) -> str:
    start = unicodedata.normalize("NFKC", text[: 3 * _COMPARED_CHARACTERS]).casefold()
    # Bytes are deleted many times faster than a pattern is replaced.
    joined = _LINE_BREAK.sub("", start).encode().translate(None, _COMMON_SEPARATORS).decode()
    return _NOT_A_LETTER.sub("", joined)[:_COMPARED_CHARACTERS]


def _sample(
    candidates: Iterable[list[str]], known: set[int], most: int, most_words: int
) -> list[list[str]]:
    heap: list[tuple[int, int, list[str]]] = []  # with the highest hash on top
    held, words, ceiling = set[int](), 0, float("inf")
    for texts in candidates:
        hashed = _hash(texts)
        if hashed >= ceiling or hashed in known or hashed in held:
            continue
        texts = [text[:_LONGEST_TEXT] for text in texts]
        if size := sum(len(WORD.findall(text)) for text in texts):
            heapq.heappush(heap, (-hashed, size, texts))
            held.add(hashed)
            words += size
        while len(heap) > most or words > most_words:
            negated, size, _ = heapq.heappop(heap)
            held.remove(ceiling := -negated)
            words -= size
    return [texts for *_, texts in sorted(heap, reverse=True)]


def _share_a_language(labelled: list[Example], unlabelled: list[Example]) -> bool:
    """Return whether their words' frequencies overlap, or the corpus has most of the task's."""
    ours, theirs = (
        Counter(word for e in examples for word in WORD.findall(" ".join(e.texts).lower()))
        for examples in (labelled, unlabelled[:_JUDGED_TEXTS])
    )
    own_total, their_total = ours.total() or 1, theirs.total()
    overlap = sum(
        min(count / own_total, theirs[word] / their_total) for word, count in ours.items()
    )
    return overlap >= _LEAST_OVERLAP or len(ours.keys() & theirs.keys()) >= len(ours) / 2
