"""Reading labelled examples from a file of any format that has fields."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from pretrain.corpus.readers.formats import format_of, read_records, unit_of
from pretrain.corpus.readers.records import Record, folded, listed, whole_characters
from pretrain.errors import UserError, require
from pretrain.settings.commands import TaskSettings
from pretrain.settings.train import DataSettings

MOST_EXAMPLES = 2_000_000
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+"""
# As JSON or Python writes a list, or as NumPy does, without the commas.
_WRITTEN_LIST = re.compile(rf"\[\s*(?:(?>{_ITEM})\s*+,?\s*+)*+\]")
_FORMATTED_NUMBER = re.compile(r"-?\d{1,20}\.0+|-?\d(\.\d+)?E\+0\d", re.IGNORECASE)


class Example(NamedTuple):
    texts: list[str]  # a sentence, the two of a pair, or a sentence's words
    labels: list[str]  # one, or one for each word
    place: str  # in its file


class TaskFile(NamedTuple):
    path: Path
    of_tokens: bool
    examples: list[Example]
    unused: list[str]  # fields


def read_task_file(setting: str, name: str, task: TaskSettings) -> TaskFile:
    path = Path(name).expanduser()
    require(path.is_file(), f"{setting}: there is no file {name} (looking from {Path.cwd()}).")
    try:
        return _read(path, task)
    except UserError as error:  # the readers of formats name the settings of a corpus
        message = re.sub(r"\bdata\.(format|encoding|text_field)", r"task.\1", str(error))
        raise UserError(message) from None


def _read(path: Path, task: TaskSettings) -> TaskFile:
    reading = DataSettings(format=task.format, encoding=task.encoding)
    kind = format_of(path, reading)
    require(
        kind != "text",
        f"{path} does not have the name of a JSONL, JSON, CSV, TSV or Parquet file. If it is one, "
        "say which with task.format.",
    )
    fields = _fields(path, reading, task)
    of_tokens = fields[0] == task.tokens_field
    if not of_tokens and task.pair_field:
        fields.append(task.pair_field)
    examples, seen = [], dict[str, None]()
    for number, record in _filled_records(path, reading, fields):
        place = f"{path}, {unit_of(kind)} {number}"
        seen |= dict.fromkeys(record)
        values = [_value(record, field, place) for field in fields]
        examples.append((_tagged if of_tokens else _labelled)(values, fields, place))
        require(
            len(examples) <= MOST_EXAMPLES,
            f"{path} is over the limit of {MOST_EXAMPLES:,} examples. Give a sample of it.",
        )
    require(
        of_tokens
        or task.pair_field in (None, TaskSettings.pair_field)
        or folded(str(task.pair_field)) in map(folded, seen),
        f"{path} has no field {task.pair_field!r} (task.pair_field), only {listed(seen)}.",
    )
    require(
        not of_tokens or any(len(example.texts) > 1 for example in examples),
        f"{path} has one word in each record. Give each sentence one record, with lists of "
        f"{task.tokens_field} and {task.tags_field}.",
    )
    used = set(map(folded, fields))
    unused = [name for name in seen if name.strip() and folded(name) not in used]
    return TaskFile(path, of_tokens, examples, unused)


def _filled_records(path: Path, reading: DataSettings, fields: list[str]) -> Iterator[Record]:
    for number, record in read_records(path, reading, fields, whole=True):
        if any(not _is_empty(value) for value in record.values()):
            yield number, record


def _fields(path: Path, reading: DataSettings, task: TaskSettings) -> list[str]:
    """Of the content and of the answer, by what the first record has."""
    kinds = {
        "sentences": [task.text_field, task.label_field],
        "tokens": [task.tokens_field, task.tags_field],
    }
    wanted = list(kinds.values()) if task.kind == "auto" else [kinds[task.kind]]
    names, refusals = list[str](), []
    for content, _ in wanted:
        try:
            names += next(_filled_records(path, reading, [content]), (0, {}))[1]
        except UserError as error:  # a table's header is found by this field
            refusals.append(error)
    if len(refusals) == len(wanted):
        raise refusals[0]
    require(names, f"{path} holds no examples.")
    found = [fields for fields in wanted if set(map(folded, fields)) <= set(map(folded, names))]
    require(
        found,
        f"{path} begins with the fields {listed(dict.fromkeys(names))}, and needs "
        f"{', or '.join(f'{content!r} and {answer!r}' for content, answer in wanted)}. Name yours "
        "with task.text_field and task.label_field, or task.tokens_field and task.tags_field.",
    )
    require(
        len(found) == 1,
        f"{path} labels both sentences and their words. Set task.kind to sentences or tokens.",
    )
    return found[0]


def _value(record: Mapping[str, Any], field: str, place: str) -> Any:
    keys = [field] if field in record else [key for key in record if folded(key) == folded(field)]
    require(len(keys) <= 1, f"{place}: the field {field!r} is there twice.")
    return record[keys[0]] if keys else None


def _is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or value == [] or value != value  # NaN is pandas' missing value


def _labelled(values: list[Any], fields: list[str], place: str) -> Example:
    text, label, *pair = values
    require(not _is_empty(text), f"{place}: {fields[0]!r} is empty. Fill it, or remove the row.")
    texts = [_text(each, place) for each in (text, *pair) if not _is_empty(each)]
    return Example(texts, [_label(label, fields[1], place)], place)


def _tagged(values: list[Any], fields: list[str], place: str) -> Example:
    (cell, tag_cell), tags = values, _items(values[1], fields[1], place)
    # A sentence can begin with a bracket, so its tags say whether it is a written list.
    spaced = isinstance(cell, str) and str(tag_cell).split() == tags
    if spaced and not re.match(r"""\s*\[['"]""", cell):
        cell = cell.split()
    words = _items(cell, fields[0], place)
    require(
        words and len(words) == len(tags),
        f"{place} has {len(words)} {fields[0]} and {len(tags)} {fields[1]}. Give a tag for each.",
    )
    labels = [_label(tag, fields[1], place) for tag in tags]
    require(
        not (spaced and any(len(tag) > 1 and tag.endswith((",", ";")) for tag in labels)),
        f"{place}: put only spaces between the {fields[1]} and between the {fields[0]}, or write "
        "both as JSON lists.",
    )
    return Example([_text(word, place) for word in words], labels, place)


def _items(value: Any, field: str, place: str) -> list[Any]:
    """In a table's cell, a list is written out, or has spaces between its items."""
    if not isinstance(value, str):
        require(isinstance(value, list | None), f"{place}: {field!r} is not a list.")
        return value or []
    if not value.strip().startswith("["):
        return value.split()
    with suppress(ValueError, SyntaxError):
        if _WRITTEN_LIST.fullmatch(value.strip()):
            return [
                json.loads(item) if item.startswith('"') else ast.literal_eval(item)
                for item in re.findall(_ITEM, value)
            ]
    raise UserError(
        f"{place}: {field!r} is not a whole list as JSON or Python writes one: {value[:80]}"
    )


def _text(value: Any, place: str) -> str:
    require(isinstance(value, str | int | float), f"{place}: {str(value)[:80]} is not a text.")
    return whole_characters(str(value)).strip()


def _label(value: Any, field: str, place: str) -> str:
    """1, 1.0 and "1" are one label, since a spreadsheet turns each into the others."""
    require(
        not _is_empty(value),
        f"{place}: {field!r} is missing or empty. Label the row, or remove it.",
    )
    require(
        not isinstance(value, list | dict) and not _WRITTEN_LIST.fullmatch(str(value).strip()),
        f"{place}: {field!r} is {str(value)[:80]}, and must be one name or number.",
    )
    label = unicodedata.normalize("NFKC", _text(value, place))
    if label.lower() in ("true", "false"):
        return label.lower()
    is_whole = _FORMATTED_NUMBER.fullmatch(label) and Decimal(label) == int(Decimal(label))
    return str(int(Decimal(label))) if is_whole else label
