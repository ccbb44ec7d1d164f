"""Reading a task's labelled examples from files of any format that has fields."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.corpus.fingerprints import FileVersion, unchanged
from pretrain.corpus.readers.decoding import InputFile
from pretrain.corpus.readers.formats import has_records, input_file, read_records
from pretrain.corpus.readers.log import ReadingLog
from pretrain.corpus.readers.records import Record, folded, listed
from pretrain.errors import UserError, require
from pretrain.finetune.examples import Example, is_empty
from pretrain.finetune.kinds.base import Task, TaskFile, task_kinds
from pretrain.seeding import key, permute
from pretrain.settings.commands import TaskSettings

USAGE = "pretrain finetune model.from_pretrained=DIR task.train=FILE task.validation=FILE"
MOST_EXAMPLES = 2_000_000
_HELD_OUT_SHARE = 0.1
_SPLIT_NAMES = {"train": ("train",), "validation": ("validation", "valid", "val", "dev")}


logger = logging.getLogger(__name__)


def read_task(settings: TaskSettings) -> Task:
    require(settings.train, f"finetune needs labelled examples: {USAGE}")
    named = {"task.train": settings.train, "task.validation": settings.validation}
    files = {key: read_task_file(key, name, settings) for key, name in named.items() if name}
    first, last = files["task.train"], [*files.values()][-1]
    kind = first.kind
    require(
        kind is last.kind,
        f"Of {first.path} and {last.path}, one labels {kind.unit} and the other {last.kind.unit}.",
    )
    name, splits = kind.identified([file.examples for file in files.values()])
    train, validation = splits if len(splits) == 2 else _with_held_out(splits[0])
    _warn_of_overlap(train, validation)
    versions = {key: file.version for key, file in files.items()}
    used = set(map(folded, kind.fields(settings)))
    unused = [field for field in first.fields if field.strip() and folded(field) not in used]
    task = kind(name, train, validation, [], unused, versions)
    return replace(task, labels=task.outputs(first.path))


def read_task_file(setting: str, name: str, settings: TaskSettings) -> TaskFile:
    path = Path(name).expanduser()
    require(path.is_file(), f"{setting}: there is no file {name} (looking from {Path.cwd()}).")
    file = input_file(path, settings, "task", ReadingLog())
    require(
        has_records(file.format),
        f"{path} does not have the name of a JSONL, JSON, CSV, TSV or Parquet file. If it is one, "
        "say which with task.format.",
    )
    with unchanged([version := FileVersion(path)]):
        return _read_examples(file, version, settings)


def _read_examples(file: InputFile, version: FileVersion, settings: TaskSettings) -> TaskFile:
    path, kind = file.path, _kind_of(file._replace(log=ReadingLog()), settings)
    fields, examples, seen = kind.fields(settings), [], dict[str, None]()
    for number, record in _filled_records(file, fields):
        place = f"{path}, {file.unit} {number}"
        seen |= dict.fromkeys(record)
        examples.append(kind.example([_value(record, f, place) for f in fields], fields, place))
        require(
            len(examples) <= MOST_EXAMPLES,
            f"{path} is over the limit of {MOST_EXAMPLES:,} examples. Give a sample of it.",
        )
    file.log.show(str(path))
    kind.check_file(read := TaskFile(path, version, kind, examples, list(seen)), settings)
    return read


def _filled_records(file: InputFile, fields: list[str]) -> Iterator[Record]:
    for number, record in read_records(file, fields, whole=True):
        if any(not is_empty(value) for value in record.values()):
            yield number, record


def _kind_of(file: InputFile, settings: TaskSettings) -> type[Task]:
    """The one whose fields the first record has."""
    wanted = {kind: kind.fields(settings)[:2] for kind in task_kinds(settings.kind)}
    names, refusals = list[str](), []
    for content, _ in wanted.values():
        try:
            names += next(_filled_records(file, [content]), (0, {}))[1]
        except UserError as error:  # a table's header is found by this field
            refusals.append(error)
    if len(refusals) == len(wanted):
        raise refusals[0]
    require(names, f"{file.path} holds no examples.")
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


def _value(record: Mapping[str, Any], field: str, place: str) -> Any:
    keys = [field] if field in record else [key for key in record if folded(key) == folded(field)]
    require(len(keys) <= 1, f"{place}: the field {field!r} is there twice.")
    return record[keys[0]] if keys else None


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
