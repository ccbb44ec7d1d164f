"""`inspect`: masked examples and measured statistics, without a model."""

import json
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.boundaries.sources import BoundarySources, check_files
from pretrain.cache.entries import output_ledger
from pretrain.config.commands import InspectSettings
from pretrain.config.job import Job
from pretrain.corpus.splits import Split, check_text, whole_split
from pretrain.corpus.text import Text
from pretrain.corpus.tokens import Tokens, tokenise
from pretrain.data.dataset import MaskedRows
from pretrain.data.schedule import schedule_of
from pretrain.masking.documents import Vocabulary
from pretrain.objectives.base import objective_of
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.ownership import OutputFile
from pretrain.readers.own_files import is_masking_page
from pretrain.reports.attention_mask import pictures, show_picture
from pretrain.reports.html import masking_page
from pretrain.reports.masking import MaskingReport, masking_reports
from pretrain.reports.masking_terminal import show_masking
from pretrain.reports.terminal import escaped_json, tell
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.training.inputs import dataset_of, named_tokenizer, new_tokenizer, prepared


def run(job: Job[InspectSettings]) -> dict[str, Any]:
    settings = job.settings
    strategies, objective = job.strategies, objective_of(settings)
    tokenizer, split, corpus, texts = _subject(settings)
    vocabulary, token_decoder = Vocabulary.from_tokenizer(tokenizer), TokenDecoder(tokenizer)
    # Pairs are drawn with the masks, and strategies side by side must have the same text.
    shown = objective if len(strategies) == 1 else PLAIN_MLM
    reports: list[MaskingReport] = []
    for name, strategy in strategies.items():
        boundaries = BoundarySources(strategy, tokenizer, corpus)
        dataset = dataset_of(split, boundaries, shown, vocabulary, settings.seed, training=False)
        first = settings.epoch * len(dataset.train.packed)
        numbers = range(first, first + settings.rows)
        if settings.format == "jsonl":
            for source, account in dataset.coverage.items():
                tell(f"{source}: {account}")
            _print_rows(dataset.train, numbers, settings, tokenizer)
            return {"rows": len(numbers)}
        reports += masking_reports(name, dataset.train, dataset.coverage, np.array(numbers))
    attention = list(pictures(objective, reports[0].documents.tokens, vocabulary, token_decoder))
    if settings.format == "html":
        page = masking_page(reports, token_decoder, split.name, attention)
        lists = (path for each in strategies.values() for path in check_files(each).values())
        _write_page(page, settings, [*lists, *texts])
    else:
        show_masking(reports, token_decoder)
        for picture in attention:
            show_picture(picture)
    return {report.name: report.summary for report in reports}


def _subject(settings: InspectSettings) -> tuple[Any, Split, Callable[[], Tokens], list[Path]]:
    """Return the tokenizer, the text to mask, the corpus to mine, and the files of text."""
    if settings.text is None:
        corpus = prepared(settings)
        return corpus.tokenizer, corpus.train, lambda: corpus.mined, [f.path for f in corpus.files]

    data = settings.data
    corpus_text = cache(lambda: Text.find("data.train", data.train, data))
    mined_text = (
        partial(Text.find, "data.mine_from", data.mine_from, data)
        if data.mine_from
        else corpus_text
    )
    tokenizer = named_tokenizer(settings)
    if tokenizer is None:
        # The embedded corpus is English, and its vocabulary alone would leave Chinese unknown.
        also = settings.text if data.train is None else ""
        tokenizer = new_tokenizer(settings, corpus_text(), also)
    split = whole_split(tokenise(Text.typed(settings.text, data), tokenizer), data)
    check_text(split, tokenizer, data, refuse=False)
    named = (
        text() for text, name in ((corpus_text, data.train), (mined_text, data.mine_from)) if name
    )
    files = [file.path for text in named for file in text.files]
    return tokenizer, split, cache(lambda: tokenise(mined_text(), tokenizer)), files


def _print_rows(
    rows: MaskedRows, numbers: range, settings: InspectSettings, tokenizer: Any
) -> None:
    size, first = settings.train.batch_size, numbers.start
    schedule = schedule_of(settings.train, len(rows.packed))
    while first < numbers.stop:
        step = first // size + 1
        stop = min(step * size, numbers.stop)
        batch = rows.read(np.arange(first, stop), schedule.progress(step))
        for row, ids in enumerate(batch.pop("original_ids").tolist()):
            record = {name: array[row].tolist() for name, array in batch.items()}
            record["tokens"] = tokenizer.convert_ids_to_tokens(ids)
            _print(escaped_json(json.dumps(record, ensure_ascii=False)))
        first = stop


def _write_page(page: str, settings: InspectSettings, inputs: list[Path]) -> None:
    path = Path(settings.output or Path(settings.run.dir or "runs", "inspect.html")).expanduser()
    output = OutputFile(path, output_ledger(path), is_masking_page, settings.overwrite)
    output.check(inputs)
    with output.write() as unfinished:
        unfinished.write_text(page, encoding="utf-8")
    tell(f"Wrote {path}")
    if settings.output is None and hasattr(sys.stdout, "buffer") and not sys.stdout.isatty():
        _print(page)  # as in `format=html > page.html`


def _print(line: str) -> None:
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(line.encode() + b"\n")  # UTF-8, whatever the locale
    else:  # a notebook's
        print(line)
