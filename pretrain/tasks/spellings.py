"""Telling when two spellings, such as 1 and 1.0, are of one label."""

import logging
from collections import Counter

from pretrain.readers.records import listed
from pretrain.tasks.examples import BETWEEN_LABELS, FRACTION, Example, label_counts, standard_form

logger = logging.getLogger(__name__)


def with_one_spelling(splits: list[list[Example]], are_quoted: bool) -> list[list[Example]]:
    """Respell each label as the first split most often does, and name what is merged.

    Numbers such as 250 and 250.0 are different codes if the first split has both, and either has
    them in quotes or has codes such as 401.9 too.
    """
    counts = [_single_labels(split) for split in splits]
    trained = {standard_form(label, of_numbers_too=False) for label in counts[0]}
    has_twins = len(set(map(standard_form, trained))) < len(trained)
    are_codes = has_twins and (are_quoted or any(map(FRACTION.fullmatch, trained)))
    usual, merged = dict[str, str](), {}
    for label in (label for each in counts for label, _ in each.most_common()):
        kept = usual.setdefault(standard_form(label, of_numbers_too=not are_codes), label)
        if kept != label:
            merged[label] = kept
    if not merged:
        return splits
    logger.warning(
        "The labels %s are read as other spellings of %s.", listed(merged), listed(merged.values())
    )

    def respelt(labels: str) -> str:
        return BETWEEN_LABELS.join(merged.get(each, each) for each in labels.split(BETWEEN_LABELS))

    return [[e._replace(labels=list(map(respelt, e.labels))) for e in split] for split in splits]


def _single_labels(examples: list[Example]) -> Counter[str]:
    counts = Counter[str]()
    for labels, count in label_counts(examples).items():
        counts.update(dict.fromkeys(labels.split(BETWEEN_LABELS), count))
    return counts


def places_among(theirs: list[str], ours: list[str]) -> dict[str, int] | None:
    """Find each of a task's labels among a model's, whatever their letter case."""
    if len(ours) == 1:  # a regression's one output has no name that matters
        return {ours[0]: 0} if len(theirs) == 1 else None
    if set(ours) <= set(theirs):
        return {label: theirs.index(label) for label in ours}
    spellings = {_compared(label): index for index, label in enumerate(theirs)}
    if len(theirs) == len(ours):  # LABEL_0 is what transformers calls a nameless 0
        spellings = {label.removeprefix("label_"): n for label, n in spellings.items()} | spellings
    places = {label: spellings.get(_compared(label), -1) for label in ours}
    is_whole = min(places.values()) >= 0 and len(set(places.values())) == len(places)
    return places if is_whole else None


def _compared(label: str) -> str:
    return standard_form(label).casefold()
