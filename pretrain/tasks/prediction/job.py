"""A `predict` job. It reads its input twice: first to check and count it, then to predict."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pretrain.cache.fingerprints import FileVersion, unchanged
from pretrain.config.commands import PredictSettings
from pretrain.errors import require, required
from pretrain.readers.records import folded
from pretrain.reports.terminal import ProgressBar
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.tokens import NO_TAG
from pretrain.tasks.prediction.classifier import Classifier, Scored
from pretrain.tasks.prediction.inputs import Input, Inputs
from pretrain.tasks.prediction.outputs import check_output, record_writer
from pretrain.tasks.prediction.spans import spans_in
from pretrain.tasks.reading import task_file

USAGE = "pretrain predict model.from_pretrained=DIR input=FILE output=FILE"
# So much is held at a time, and sorted by length.
_WINDOW_RECORDS, _WINDOW_CHARACTERS = 2048, 2_000_000
_MOST_FIELDS = 16_384

logger = logging.getLogger(__name__)


def predict(settings: PredictSettings) -> dict[str, Any]:
    given = settings.model.from_pretrained, settings.input, settings.output
    name, source, target = (
        required(each, f"predict needs three settings: {USAGE}") for each in given
    )
    file, output = task_file("input", source, settings.task), Path(target).expanduser()
    check_output(output)
    require(
        not (output.exists() and output.samefile(file.path)),
        "output names the input. Write the predictions to another file.",
    )
    classifier = Classifier(name, settings)
    added = [settings.output_prefix + each for each in ("prediction", "score")]
    version, started = FileVersion(file.path), time.perf_counter()
    with unchanged([version]):
        inputs = Inputs(file, settings.task, tags_words=classifier.task.unit == "words")
        again = file.for_another_pass()
        fields, counts = _survey(inputs.read(file), added, file.path)
    file.log.show(str(file.path))
    _check_texts(counts, classifier, file.path)

    done, bar = 0, ProgressBar(0, counts.total())
    with record_writer(output, [*fields, *added]) as write, unchanged([version]), bar:
        for window in _windows(inputs.read(again)):
            found = _predictions(window, classifier, inputs.are_words)
            for each, scored in zip(window, found, strict=True):
                write({**each.record, **dict(zip(added, scored, strict=True))})
            bar.count(done := done + len(window), "records")
    if classifier.cut:
        logger.warning(
            "%s of the texts were cut at %d tokens.", f"{classifier.cut:,}", classifier.length
        )
    return {"records": done, "seconds": time.perf_counter() - started, "output": str(output)}


def _survey(
    inputs: Iterable[Input], added: list[str], path: Path
) -> tuple[list[str], Counter[int]]:
    """Every field, and how many records have no text, one, and more."""
    fields, counts = dict[str, None](), Counter[int]()
    for record, texts in inputs:
        counts[min(len(texts), 2)] += 1
        for field in (each for each in record if each not in fields):
            require(
                folded(field) not in map(folded, added),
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
        logger.warning("%s records have no text, so their prediction is null.", f"{counts[0]:,}")
    if classifier.finetuned_on == "pairs":
        require(
            counts[2],
            f"This model was fine-tuned on pairs, and {path} has one text in each record. Name the "
            "second with task.pair_field.",
        )
        if counts[1]:
            logger.warning("%s records lack their second text.", f"{counts[1]:,}")
    elif classifier.finetuned_on == "sentences" and counts[2]:
        logger.warning(
            "This model was fine-tuned on single texts, and is given pairs. task.pair_field=null "
            "leaves out the second."
        )


def _windows(inputs: Iterable[Input]) -> Iterator[list[Input]]:
    window: list[Input] = []
    size = 0
    for each in inputs:
        window.append(each)
        size += sum(
            len(value)
            for value in (*each.texts, *each.record.values())
            if isinstance(value, str | list)
        )
        if len(window) >= _WINDOW_RECORDS or size >= _WINDOW_CHARACTERS:
            yield window
            window, size = [], 0
    if window:
        yield window


def _predictions(window: list[Input], classifier: Classifier, are_words: bool) -> list[Scored]:
    found: dict[int, Scored] = {}
    texts = {number: each.texts for number, each in enumerate(window) if each.texts}
    if are_words:
        examples = [Example(words, [NO_TAG] * len(words), "") for words in texts.values()]
        for number, own in zip(texts, classifier.for_examples(examples), strict=True):
            found[number] = [tag for tag, _ in own], [score for _, score in own]
    elif classifier.task.unit == "words" and texts:
        found |= zip(texts, spans_in([own[0] for own in texts.values()], classifier), strict=True)
    else:
        for count in (1, 2):
            alike = [number for number, own in texts.items() if len(own) == count]
            examples = [Example([each.strip() for each in texts[n]], [], "") for n in alike]
            found |= zip(alike, (own[0] for own in classifier.for_examples(examples)), strict=True)
    return [found.get(number, (None, None)) for number in range(len(window))]
