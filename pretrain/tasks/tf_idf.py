"""The baseline that needs no encoder: TF-IDF features under logistic regression."""

from collections.abc import Iterator
from itertools import pairwise

import regex
from sklearn.feature_extraction.text import TfidfVectorizer

from pretrain.metrics import Metrics
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.linear import fitted_examples, linear_predictions

_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+")
_PENALTY = 0.1
_MOST_WEIGHTS = 2_000_000
_NO_WORDS = ""  # a feature of every text, so that there is one even where texts are all symbols


def tf_idf_scores(task: Task) -> Metrics:
    """On the validation examples."""
    features_of = _of_words if task.unit == "words" else _of_sentences
    vectoriser = TfidfVectorizer(
        analyzer=lambda features: features,
        sublinear_tf=True,
        max_features=_MOST_WEIGHTS // len(task.labels),
    )
    examples = fitted_examples(task)
    train = vectoriser.fit_transform(row for each in examples for row in features_of(each))
    scored = vectoriser.transform(row for each in task.validation for row in features_of(each))
    return task.scores(linear_predictions(task, examples, train, scored, _PENALTY))


def _of_sentences(example: Example) -> Iterator[list[str]]:
    """Words, or Chinese characters, and their bigrams; for a pair, the shared words too."""
    texts = [_WORD.findall(text.lower()) for text in example.texts]
    features = [_NO_WORDS]
    for side, words in enumerate(texts):
        features += (f"{side} {each}" for each in (*words, *map(" ".join, pairwise(words))))
    if len(texts) == 2:
        first, second = map(set, texts)
        features += ["shared"] * len(first & second) + ["not shared"] * len(first ^ second)
    yield features


def _of_words(example: Example) -> Iterator[list[str]]:
    """Each word with its ends, its case and its neighbours."""
    words = ["", *(word.lower() for word in example.texts), ""]
    for before, word, after, typed in zip(words, words[1:], words[2:], example.texts, strict=False):
        yield [
            *(f"is {word}", f"after {before}", f"before {after}"),
            *(f"starts {word[:count]}" for count in (1, 3)),
            *(f"ends {word[-count:]}" for count in (1, 3)),
            f"capital {typed[:1].isupper()}",
        ]
