"""A task: its training and validation examples, and the labels that they agree on."""

import logging
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from pretrain.corpus.cache import content_digest
from pretrain.corpus.readers.records import listed
from pretrain.errors import UserError, require
from pretrain.finetune.reading import Example, read_task_file
from pretrain.seeding import key, permute
from pretrain.settings.commands import TaskSettings
from pretrain.units.entity_tags import as_iob2, continuing, is_outside, marks_an_entity

MOST_LABELS = 10_000
_HELD_OUT_SHARE = 0.1
_OFTEN_NO_LABEL = ("-1", "-", "?", "na", "n/a", "#n/a", "nan", "null")
_SPLIT_NAMES = {"train": ("train",), "validation": ("validation", "valid", "val", "dev")}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    kind: str  # sentences, pairs, words or entities
    train: list[Example]
    validation: list[Example]
    labels: list[str]
    unused_fields: list[str]
    fingerprints: dict[str, str]

    @property
    def of_tokens(self) -> bool:
        return self.kind in ("words", "entities")

    @property
    def main_score(self) -> str:
        return "f1" if self.kind == "entities" else "accuracy"

    @classmethod
    def read(cls, settings: TaskSettings) -> Self:
        require(
            settings.train,
            "finetune needs labelled examples: "
            "pretrain finetune model.from_pretrained=DIR task.train=FILE task.validation=FILE",
        )
        named = {"task.train": settings.train, "task.validation": settings.validation}
        files = {key: read_task_file(key, name, settings) for key, name in named.items() if name}
        first, last = files["task.train"], [*files.values()][-1]
        require(
            first.of_tokens == last.of_tokens,
            f"Of {first.path} and {last.path}, one labels sentences and the other words.",
        )
        splits = [file.examples for file in files.values()]
        kind = (_kind_of_tags if first.of_tokens else _kind_of_texts)(splits)
        if kind == "entities":
            splits = [[e._replace(labels=as_iob2(e.labels)) for e in split] for split in splits]
        train, validation = splits if len(splits) == 2 else _with_held_out(splits[0])
        _warn_of_overlap(train, validation)
        fingerprints = {key: content_digest(file.path) for key, file in files.items()}
        labels = _labels(train, validation, kind, first.path)
        return cls(kind, train, validation, labels, first.unused, fingerprints)


def in_folder(name: str, settings: TaskSettings) -> TaskSettings:
    """The task in a folder that holds `train.*`, and perhaps `validation.*` or `dev.*`."""
    folder = Path(name).expanduser()
    require(folder.is_dir(), f"tasks: there is no folder {name}. For files, use task.train.")
    found: dict[str, str | None] = {}
    for split, stems in _SPLIT_NAMES.items():
        paths = [p for p in sorted(folder.iterdir()) if p.name.lower().split(".")[0] in stems]
        require(
            len(paths) == 1 or (not paths and split == "validation"),
            f"tasks: {name} must hold one {split} file, such as {split}.jsonl, and has "
            f"{listed(path.name for path in paths) or 'none'}.",
        )
        found[split] = str(paths[0]) if paths else None
    return replace(settings, train=found["train"], validation=found["validation"])


def _kind_of_texts(splits: list[list[Example]]) -> str:
    single, paired = (
        next((e for split in splits for e in split if len(e.texts) == count), None)
        for count in (1, 2)
    )
    if single and paired:
        raise UserError(
            f"{single.place} has one text, and {paired.place} a pair. Give every row a second "
            "text, or ignore it with task.pair_field=null."
        )
    return "pairs" if paired else "sentences"


def _kind_of_tags(splits: list[list[Example]]) -> str:
    places = {tag: e.place for split in splits[::-1] for e in split[::-1] for tag in e.labels}
    marks = [tag for tag in places if marks_an_entity(tag)]
    if not marks:
        if all(tag.isdigit() or len(tag) == 1 for tag in places) or any(map(is_outside, places)):
            logger.warning(
                "No tag is written like B-PER or I-PER, so words are scored, and not entities."
            )
        return "words"
    for tag, place in places.items():
        require(
            marks_an_entity(tag) or is_outside(tag),
            f"{place}: among tags such as {marks[0]!r}, {tag!r} is neither O nor an entity's.",
        )
    return "entities"


def _with_held_out(examples: list[Example]) -> list[list[Example]]:
    count = len(examples)
    held_out = permute(np.arange(count), count, key("held out")) < _HELD_OUT_SHARE * count
    logger.info("With no task.validation, a tenth of task.train is held out.")
    return [[examples[index] for index in np.flatnonzero(flags)] for flags in (~held_out, held_out)]


def _warn_of_overlap(train: list[Example], validation: list[Example]) -> None:
    trained_on = {tuple(example.texts) for example in train}
    shared = sum(tuple(example.texts) in trained_on for example in validation)
    if shared > 0.01 * len(validation):
        logger.warning(
            "%d of the %d validation examples are trained on too, which flatters the score.",
            *(shared, len(validation)),
        )


def _warn_of_odd_classes(counts: Counter[str]) -> None:
    blanks = [label for label in counts if label.casefold() in _OFTEN_NO_LABEL]
    if blanks and len(counts) > 2:
        logger.warning(
            "%s is trained on and scored as a class. If it means no label, remove those rows.",
            listed(blanks),
        )
    if once := [label for label, count in counts.items() if count == 1]:
        logger.warning(
            "Classes with one example, as a misspelling or a row of totals gives: %s.", listed(once)
        )


def _labels(train: list[Example], validation: list[Example], kind: str, path: Path) -> list[str]:
    known, asked = (
        Counter(label for e in split for label in e.labels) for split in (train, validation)
    )
    spellings: dict[str, str] = {}
    for label in known | asked:
        # The type alone, since B-PER and I-per clash too.
        name = label[2:] if kind == "entities" else label
        other = spellings.setdefault(name.casefold(), name)
        require(
            other == name,
            f"The labels {other!r} and {name!r} differ only in letter case. Spell them alike, or "
            "rename one if they are two.",
        )
    require(
        2 <= len(known) <= MOST_LABELS,
        f"{path} has {len(known):,} different labels to train on ({listed([*known][:5])}); a task "
        f"needs from 2 to {MOST_LABELS:,}. Check task.label_field.",
    )
    fractions = [label for label in known if re.fullmatch(r"-?\d*\.\d+", label)]
    require(
        len(fractions) <= 10,
        f"{path} has labels such as {listed(fractions[:3])}, which are scores. Sort them into "
        "classes: there is no regression.",
    )
    if kind in ("sentences", "pairs"):
        _warn_of_odd_classes(known + asked)
    if unseen := {label: count for label, count in asked.items() if label not in known}:
        require(
            sum(unseen.values()) <= asked.total() / 2,
            f"Most validation labels ({listed(unseen)}) are not among the training labels "
            f"({listed(known)}). Write the labels of both files alike.",
        )
        logger.warning("Validation labels that are never trained on: %s.", listed(unseen))
    labels = {*known, *(map(continuing, known) if kind == "entities" else ())}
    # Numbers go by value, so that label 10 has id 10.
    return sorted(labels, key=lambda label: (int(label) if label.isdecimal() else -1, label))
