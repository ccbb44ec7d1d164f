"""Reading a task's labelled examples from files of any format that has fields."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from pretrain.cache.fingerprints import unchanged
from pretrain.config.data import USUAL_WINDOWS, TaskSettings
from pretrain.errors import UserError, require
from pretrain.readers.decoding import InputFile
from pretrain.readers.fields import folded, names_in, outer_names, values_for
from pretrain.readers.formats import has_records, read_records
from pretrain.readers.records import Record, listed
from pretrain.tasks.decisions import positive_label
from pretrain.tasks.examples import Example, is_empty
from pretrain.tasks.finding import MOST_EXAMPLES, task_file
from pretrain.tasks.holdout import held_out_at_random, held_out_by_class
from pretrain.tasks.kinds.base import Task, TaskFile, task_kinds
from pretrain.tasks.kinds.spans import Spans, field_with_spans

USAGE = "pretrain finetune model.from_pretrained=DIR task.train=FILE task.validation=FILE"

_NOTABLE_OVERLAP = 0.01
_FIRST_RECORDS = 20

# A table's labels count as numbers only if no code, such as 007 or 401.9, would be taken for one.
_WHOLE_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.0)?")
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


logger = logging.getLogger(__name__)


def read_task(settings: TaskSettings) -> Task:
    require(settings.train, f"finetune needs labelled examples: {USAGE}")
    named = {f"task.{split}": getattr(settings, split) for split in ("train", "validation", "test")}
    files = {key: read_task_file(key, name, settings) for key, name in named.items() if name}
    first = files["task.train"]
    kind = first.kind
    for other in files.values():
        require(
            kind.unit == other.kind.unit,
            f"Of {first.path} and {other.path}, one labels {kind.unit} and the other "
            f"{other.kind.unit}.",
        )
    examples = [file.examples for file in files.values()]
    examples = kind.respelt(examples, first.label_types == {str})
    kind = kind.narrowed(examples)
    name, identified = kind.identified(examples)
    splits = dict(zip(files, identified, strict=True))
    train, validation = splits["task.train"], splits.get("task.validation", [])
    if not (validation or settings.folds):
        train, validation = _with_held_out(train, first, settings.holdout)
    test = splits.get("task.test", [])
    versions = {key: file.version for key, file in files.items()}
    unused = first.unused_fields
    skipped = sum(file.skipped for file in files.values())
    task = kind(name, train, validation, [], unused, versions, test, skipped)
    task = task.fitted_to_its_texts(settings)
    labels = task.outputs(first.path)
    literal = _WHOLE_NUMBER if not first.label_types else _JSON_LITERAL
    are_json = str not in first.label_types and all(map(literal.fullmatch, labels))
    windows = settings.max_windows or USUAL_WINDOWS
    task = replace(task, labels=labels, has_json_labels=are_json, max_windows=windows)
    task = replace(
        task, metric=settings.metric, positive_label=positive_label(task, settings.positive_label)
    )
    require(
        task.leading_metric in task.metrics,
        f"task.metric is {settings.metric!r}, and the scores of {first.path} are "
        f"{listed(replace(task, metric='auc').metrics)}.",
    )
    for title, scored in (("validation", task.validation), ("test", task.test)):
        if (shared := task.overlap(scored)) > _NOTABLE_OVERLAP * len(scored):
            logger.warning(
                "%d of the %d %s examples are trained on too, which flatters the score.",
                *(shared, len(scored), title),
            )
    if test:
        _check_test_labels(task, files["task.test"].path)
    return task


def _check_test_labels(task: Task, path: Path) -> None:
    known, asked = (
        Counter(label for _, label in replace(task, validation=each).given())
        for each in (task.train, task.test)
    )
    if unseen := {label: count for label, count in asked.items() if label not in known}:
        require(
            sum(unseen.values()) <= asked.total() / 2,
            f"Most labels in {path} ({listed(unseen)}) are not among the training labels. If it is "
            "unlabelled, leave out task.test, and give it to pretrain predict.",
        )
        logger.warning("Labels in %s that are never trained on: %s.", path, listed(unseen))


def read_task_file(setting: str, name: str, settings: TaskSettings) -> TaskFile:
    file, version = task_file(setting, name, settings)
    require(
        has_records(file.format),
        f"{file.path} does not have the name of a JSONL, JSON, CSV, TSV, CoNLL or Parquet file. If "
        "it is one, say which with task.format.",
    )
    with unchanged([version]):
        spans_field = settings.spans_field or _spans_field(file, settings)
        settings = replace(settings, spans_field=spans_field)
        kind = Spans if spans_field else _kind_of(file, settings)
        examples, fields, types = _examples(file, kind, settings)
    file.log.show(str(file.path))
    require(examples, f"{file.path} holds no examples that are not broken.")
    if spans_field and settings.kind not in ("auto", "tokens"):
        logger.warning(
            "%s marks spans, so it is a task of entities, and not of %s.", name, settings.kind
        )
    used = outer_names(kind.fields(settings))
    unused = [field for field in fields if field.strip() and folded(field) not in used]
    read = TaskFile(file.path, version, kind, examples, fields, unused, file.log.bad, types)
    kind.check_file(read, settings)
    return read


def _examples(
    file: InputFile, kind: type[Task], settings: TaskSettings
) -> tuple[list[Example], list[str], set[type]]:
    """Read a file's examples. Return them, all the fields that it has, and its labels' types."""
    types, is_typed = set[type](), file.format not in ("csv", "tsv", "conll", "fasttext", "folder")
    fields, examples, seen = kind.fields(settings), [], dict[str, None]()
    for number, record in filled_records(file, fields):
        place = f"{file.path}, {file.unit} {number}"
        seen |= names_in(record, fields)
        try:
            values = [value_of(record, field, place) for field in fields]
            examples.append(kind.example(values, fields, place))
            if is_typed:
                types.update(map(type, values[1] if isinstance(values[1], list) else values[1:2]))
        except UserError as error:
            file.log.skip(str(error))
        require(
            len(examples) <= MOST_EXAMPLES,
            f"{file.path} is over the limit of {MOST_EXAMPLES:,} examples. Give a sample of it.",
        )
    misfits = kind.misfits(examples)
    for reason in misfits.values():
        file.log.skip(reason)
    return [e for number, e in enumerate(examples) if number not in misfits], list(seen), types


def filled_records(file: InputFile, fields: list[str]) -> Iterator[Record]:
    for number, record in read_records(file, fields, whole=True):
        if any(not is_empty(value) for value in record.values()):
            yield number, record


def first_fields(file: InputFile, fields: list[str]) -> list[str]:
    """Return the fields of the first records. A broken one is reported when it is read."""
    ahead = file.for_another_pass()
    records = islice(filled_records(ahead, fields), 1 if file.format == "conll" else _FIRST_RECORDS)
    names: dict[str, None] = {}
    try:
        for _, record in records:
            names |= names_in(record, fields)
    except UserError:
        if not names:
            raise
    return list(names)


def _spans_field(file: InputFile, settings: TaskSettings) -> str | None:
    """Return the field of a file's spans, if it has some and does not tag words."""
    if file.format in ("conll", "fasttext", "folder"):
        return None
    fields = [settings.text_field, settings.label_field, settings.tokens_field, settings.tags_field]

    def records() -> Iterator[Mapping[str, Any]]:
        with suppress(UserError):  # which the real pass will raise, in its turn
            for _, record in filled_records(file.for_another_pass(), fields[:2]):
                if all(values_for(field, record) for field in fields[2:]):
                    return
                yield record

    return field_with_spans(islice(records(), MOST_EXAMPLES), settings, str(file.path))


def _kind_of(file: InputFile, settings: TaskSettings) -> type[Task]:
    """Return the kind whose fields the first records have."""
    kinds = task_kinds(settings.kind)
    if file.format == "conll":
        kinds = [kind for kind in kinds if kind.reads_word_lists]
        require(kinds, f"{file.path} is CoNLL, which tags words, and task.kind is {settings.kind}.")
    wanted = {kind: kind.fields(settings)[:2] for kind in kinds}
    names, refusals = list[str](), []
    for fields in wanted.values():
        try:
            names += first_fields(file, fields)
        except UserError as error:  # a table's header is found by the first of the fields
            refusals.append(error)
    if len(refusals) == len(wanted):
        raise refusals[0]
    require(names, f"{file.path} holds no examples.")
    require(
        file.format != "folder" or "label" in names,
        f"{file.path} has no labels. Put the texts of each class in a subfolder of its name.",
    )
    present = set(map(folded, names))
    found = [kind for kind, fields in wanted.items() if set(map(folded, fields)) <= present]
    needed = ", or ".join(f"{content!r} and {label!r}" for content, label in wanted.values())
    require(
        found,
        f"{file.path} begins with the fields {listed(dict.fromkeys(names))}, and needs {needed}. "
        "Name yours with task.text_field and task.label_field, or task.tokens_field and "
        "task.tags_field.",
    )
    require(
        len(found) == 1,
        f"{file.path} labels both sentences and their words. Set task.kind to sentences or tokens.",
    )
    return found[0]


def value_of(record: Mapping[str, Any], field: str, place: str) -> Any:
    values = values_for(field, record)
    require(len(values) <= 1, f"{place}: the field {field!r} is there twice.")
    return values[0] if values else None


def _with_held_out(examples: list[Example], file: TaskFile, how: str) -> list[list[Example]]:
    is_random = how == "random"
    chosen = held_out_at_random(examples) if is_random else held_out_by_class(examples, file.kind)
    require(
        0 < len(chosen) < len(examples),
        f"{file.path} has too few different texts with each label to hold some out. Check "
        "task.label_field, add examples, or give task.validation.",
    )
    logger.info("With no task.validation, a tenth of task.train is held out.")
    return [
        [each for number, each in enumerate(examples) if (number in chosen) == is_held_out]
        for is_held_out in (False, True)
    ]
