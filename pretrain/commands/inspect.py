"""`inspect`: masked examples and measured statistics, without a model."""

import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.commands.prepare import named_tokenizer, prepared
from pretrain.config import inspected_strategies
from pretrain.data.corpus import check_unknown_share, whole_split
from pretrain.data.knowledge import Knowledge
from pretrain.data.masking_plan import plan_masking
from pretrain.data.packing import PackedRows
from pretrain.data.stream import MaskedRows, progress_at
from pretrain.data.text import Text
from pretrain.data.tokenizer import trained_tokenizer
from pretrain.data.tokens import Tokens, tokenise
from pretrain.files import write_text
from pretrain.masking.masker import IGNORED
from pretrain.masking.vocabulary import Vocabulary
from pretrain.reports.masks_page import masks_page
from pretrain.reports.masks_terminal import show_surveys
from pretrain.reports.survey import Survey, survey
from pretrain.reports.terminal import escaped_json, tell
from pretrain.settings import InspectSettings
from pretrain.words.spelling import Spelling


def run(settings: InspectSettings) -> None:
    strategies = inspected_strategies(settings)
    tokenizer, tokens, packed, corpus = _subject(settings)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    numbers = range(settings.epoch * len(packed), settings.epoch * len(packed) + settings.rows)
    surveys: list[Survey] = []
    for name, strategy in strategies.items():
        plan = plan_masking(Knowledge(strategy, tokenizer, corpus), vocabulary, tokens, False)
        rows = MaskedRows(packed, plan.masker, settings.seed, plan.layers)
        if settings.format == "jsonl":
            for source, account in plan.coverage.items():
                tell(f"{source}: {account}")
            _print_rows(rows, numbers, settings, tokenizer)
            return
        surveys += survey(name, rows, plan.coverage, np.array(numbers))
    if settings.format == "html":
        _write_page(masks_page(surveys, Spelling(tokenizer), tokens.text.name), settings)
    else:
        show_surveys(surveys, Spelling(tokenizer))


def _subject(settings: InspectSettings) -> tuple[Any, Tokens, PackedRows, Callable[[], Tokens]]:
    """The tokenizer, what is to be masked and its rows, and the corpus that is there to mine."""
    if settings.text is None:
        corpus = prepared(settings)
        return corpus.tokenizer, corpus.tokens, corpus.train.rows, lambda: corpus.tokens

    data = settings.data
    corpus_text = cache(lambda: Text.find("data.train", data.train, data))
    tokenizer = named_tokenizer(settings)
    if tokenizer is None:
        # The embedded corpus is English, and its vocabulary alone would leave Chinese unknown.
        also = settings.text if data.train is None else ""
        tokenizer = trained_tokenizer(corpus_text(), settings.tokenizer.vocab_size, also)
    tokens = tokenise(Text.typed(settings.text, data), tokenizer)
    split = whole_split(tokens, data)
    check_unknown_share(split, tokenizer, data, refuse=False)
    return tokenizer, tokens, split.rows, cache(lambda: tokenise(corpus_text(), tokenizer))


def _print_rows(
    rows: MaskedRows, numbers: range, settings: InspectSettings, tokenizer: Any
) -> None:
    size, first = settings.train.batch_size, numbers.start
    while first < numbers.stop:
        step = first // size + 1
        stop = min(step * size, numbers.stop)
        batch = rows.read(np.arange(first, stop), progress_at(step, settings.train.steps))
        originals = np.where(batch["labels"] == IGNORED, batch["input_ids"], batch["labels"])
        for row, ids in enumerate(originals.tolist()):
            record = {name: array[row].tolist() for name, array in batch.items()}
            record["tokens"] = tokenizer.convert_ids_to_tokens(ids)
            _print(escaped_json(json.dumps(record, ensure_ascii=False)))
        first = stop


def _write_page(page: str, settings: InspectSettings) -> None:
    path = Path(settings.output or Path(settings.run.dir or "runs", "inspect.html")).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, page)
    tell(f"Wrote {path}")
    if settings.output is None and not sys.stdout.isatty():
        _print(page)  # as in `format=html > page.html`


def _print(line: str) -> None:
    sys.stdout.buffer.write(line.encode() + b"\n")  # UTF-8, whatever the locale
