"""A `predict` job. It reads its input twice: first to check and count it, then to predict."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from pretrain.cache.fingerprints import unchanged
from pretrain.config.commands import PredictSettings
from pretrain.errors import require, required
from pretrain.readers.decoding import has_byte_order_mark
from pretrain.readers.fields import folded
from pretrain.reports.terminal import ProgressBar
from pretrain.runtime.devices import has_gpu
from pretrain.runtime.signals import ended_by_sigterm
from pretrain.tasks.finding import task_file
from pretrain.tasks.kinds.base import ADDED_FIELDS, Scored
from pretrain.tasks.prediction.classifier import Classifier
from pretrain.tasks.prediction.inputs import Input, Inputs, with_models_fields
from pretrain.tasks.prediction.outputs import output_file, record_writer

USAGE = "pretrain predict model.from_pretrained=DIR input=FILE output=FILE"
# So much is held at a time, and sorted by length.
_BLOCK_RECORDS, _BLOCK_CHARACTERS = 2048, 2_000_000
_MOST_FIELDS = 16_384

logger = logging.getLogger(__name__)


def predict(settings: PredictSettings, typed: set[str]) -> dict[str, Any]:
    given = settings.model.from_pretrained, settings.input, settings.output
    name, source, target = (
        required(each, f"predict needs three settings: {USAGE}") for each in given
    )
    file, version = task_file("input", source, settings.task)
    names = ADDED_FIELDS if settings.probabilities else ADDED_FIELDS[:2]
    added = [settings.output_prefix + each for each in names]
    output = output_file(Path(target).expanduser(), added[:2], settings.overwrite)
    output.check(file.parts or [file.path])
    classifier = Classifier(name, settings)
    classifier.task.refuse_unused(typed)
    require(
        "task.division" not in typed,
        "task.division would have no effect: a tagger reads as it was trained to. Leave it out.",
    )
    classifier.move_to("cuda" if has_gpu() else "cpu")
    if not classifier.has_named_classes:
        file = file._replace(names_classes=False)  # so that labels and predictions compare
    started = time.perf_counter()
    with unchanged([version]):
        remembered = {k: v for k, v in classifier.fields.items() if f"task.{k}" not in typed}
        reading = with_models_fields(file, settings.task, remembered)
        inputs = Inputs(file, reading, tags_words=classifier.task.reads_word_lists)
        again = file.for_another_pass()
        fields, counts = _survey(inputs.read(file), added, file.path)
    file.log.show(str(file.path))
    _check_texts(counts, classifier, file.path)

    done, unknown, bar = 0, 0, ProgressBar(0, counts.total())
    spread = dict.fromkeys(added[2:], classifier.task.labels)
    is_marked = not file.parts and has_byte_order_mark(file.path)
    writing = record_writer(output, [*fields, *added], is_marked, spread)
    with ended_by_sigterm(), writing as writer, unchanged([version]), bar:
        for block in _blocks(inputs.read(again)):
            texts = [[] if classifier.unknown_text.is_most_of(e.texts) else e.texts for e in block]
            found = _predictions(texts, classifier, inputs.are_words)
            for each, read, scored in zip(block, texts, found, strict=True):
                writer.write({**each.record, **dict(zip_longest(added, scored))})
                unknown += bool(each.texts and not read)
            bar.count(done := done + len(block), "records")
    _tell_of_changes(classifier, unknown, writer.escaped)
    return {
        "records": done,
        "unknown_records": unknown,
        "escaped_cells": writer.escaped,
        "seconds": time.perf_counter() - started,
        "output": str(output.path),
    }


def _tell_of_changes(classifier: Classifier, unknown: int, escaped: int) -> None:
    if classifier.cut:
        logger.warning(
            "%s of the texts were cut at %s tokens. A higher task.max_windows reads more of them.",
            f"{classifier.cut:,}",
            f"{classifier.length * classifier.task.max_windows:,}",
        )
    if unknown:
        logger.warning(
            "The prediction is null for %s of the records, whose text is mostly unknown to the "
            "model's vocabulary. It may be in another language or script, or task.encoding may be "
            "wrong.",
            f"{unknown:,}",
        )
    if escaped:
        logger.warning(
            "%s cells got an apostrophe in front, so that a spreadsheet takes none for a formula. "
            "Offsets do not count it. A JSONL output has no such apostrophes.",
            f"{escaped:,}",
        )


def _survey(
    inputs: Iterable[Input], added: list[str], path: Path
) -> tuple[list[str], Counter[int]]:
    """Return every field, and how many records have no text, one, and more."""
    fields, counts = dict[str, None](), Counter[int]()
    for record, texts in inputs:
        counts[min(len(texts), 2)] += 1
        for field in (each for each in record if each not in fields):
            require(
                folded(field) not in map(folded, added)
                and not any(field.startswith(f"{each}.") for each in added[2:]),
                f"{path} has a field {field!r}, and predict adds one of that name. Rename those "
                "that it adds, as with output_prefix=model_.",
            )
            require(len(fields) < _MOST_FIELDS, f"{path} has over {_MOST_FIELDS:,} fields.")
            fields[field] = None
    return list(fields), counts


def _check_texts(counts: Counter[int], classifier: Classifier, path: Path) -> None:
    require(counts, f"{path} holds no records.")
    require(counts.total() > counts[0], f"No record of {path} has a text. Check task.text_field.")
    if counts[0]:
        logger.warning(
            "The prediction is null for %s of the records, whose text is empty.", f"{counts[0]:,}"
        )
    classifier.task.check_inputs(classifier.finetuned_on, counts[1], counts[2], path)


def _blocks(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    block: list[Input] = []
    size = 0
    for each in inputs:
        block.append(each)
        size += sum(
            len(value)
            for value in (*each.texts, *each.record.values())
            if isinstance(value, str | list)
        )
        if len(block) >= _BLOCK_RECORDS or size >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def _predictions(texts: list[list[str]], classifier: Classifier, are_words: bool) -> list[Scored]:
    filled = list(filter(None, texts))
    scored = classifier.task.predict(classifier, filled, are_words) if filled else []
    found = ((classifier.task.as_labelled(prediction), *rest) for prediction, *rest in scored)
    return [next(found) if each else () for each in texts]
