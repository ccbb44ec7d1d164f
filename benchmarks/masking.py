"""How fast each preset masks on one core, beside transformers' DataCollatorForLanguageModeling.

Usage: python benchmarks/masking.py [CORPUS]     (default: the embedded corpus)
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from transformers import DataCollatorForLanguageModeling

from pretrain import MaskingCollator
from pretrain.boundaries.coverage import plan_masking
from pretrain.boundaries.sources import BoundarySources
from pretrain.config.data import DataSettings
from pretrain.config.presets import load_strategy, masking_presets
from pretrain.corpus.splits import Corpus, prepare_corpus
from pretrain.data.dataset import MaskedRows
from pretrain.data.packing import PackedRows
from pretrain.masking.documents import Documents
from pretrain.masking.masker import DocumentMasker
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.reports.terminal import show_table

ROWS, LENGTH, BATCHES, ROUNDS = 32, 512, 20, 7
THEIRS = "DataCollatorForLanguageModeling"

Work = list[Callable[[], object]]  # one call for each batch


def preset_work(name: str, corpus: Corpus) -> tuple[Work, Work]:
    """Masking alone, and with reading the rows from the cache and laying them out."""
    boundaries = BoundarySources(load_strategy(name), corpus.tokenizer, lambda: corpus.train.tokens)
    plan = plan_masking(boundaries, corpus.vocabulary, corpus.train.tokens, training=True)
    rows = MaskedRows(PackedRows(corpus.train), plan.masker, PLAIN_MLM, 0, plan.unit_tags)
    batches = list(enumerate(np.arange(ROWS * BATCHES).reshape(BATCHES, ROWS)))
    return (
        [partial(_mask, plan.masker, rows.examples(n).documents, i / BATCHES) for i, n in batches],
        [partial(rows.read, numbers, index / BATCHES) for index, numbers in batches],
    )


def _mask(masker: DocumentMasker, documents: Documents, progress: float) -> object:
    return masker(replace(documents), progress)  # a copy, so that no round reuses another's work


def collator_work(corpus: Corpus) -> dict[str, Work]:
    """Both get what `run_mlm` gives its collator: lists of ids, with the special tokens marked."""
    vocabulary, width = corpus.vocabulary, LENGTH - 2
    text = corpus.train.tokens.ids
    ids = np.resize(text.read(0, len(text)), (BATCHES, ROWS, width))
    marks = {"special_tokens_mask": [1, *[0] * width, 1], "attention_mask": [1] * LENGTH}
    batches = [
        [{"input_ids": [vocabulary.cls_id, *row, vocabulary.sep_id], **marks} for row in batch]
        for batch in ids.tolist()
    ]
    collators: dict[str, Callable[..., object]] = {
        THEIRS: DataCollatorForLanguageModeling(corpus.tokenizer),
        "MaskingCollator, dynamic": MaskingCollator(corpus.tokenizer, "dynamic"),
    }
    work: dict[str, Work] = {
        name: [partial(call, batch) for batch in batches] for name, call in collators.items()
    }
    theirs = DataCollatorForLanguageModeling(corpus.tokenizer)
    tensors = torch.tensor([[row["input_ids"] for row in batch] for batch in batches])
    special = torch.tensor(marks["special_tokens_mask"]).expand(ROWS, -1)
    work[f"{THEIRS}, masking alone"] = [
        partial(lambda ids: theirs.torch_mask_tokens(ids.clone(), special), ids) for ids in tensors
    ]
    return work


def measure(contenders: dict[str, Work]) -> dict[str, list[float]]:
    """Millions of tokens a second in each round. Rounds interleave, and the first is a warm-up."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS + 1):
        for name, work in contenders.items():
            started = time.perf_counter()
            for call in work:
                call()
            rates[name].append(ROWS * LENGTH * BATCHES / (time.perf_counter() - started) / 1e6)
    return {name: values[1:] for name, values in rates.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?")
    settings = DataSettings(train=parser.parse_args().corpus, max_length=LENGTH)
    corpus = prepare_corpus(settings, None)
    contenders = collator_work(corpus)
    for name in masking_presets():
        contenders[name], contenders[f"{name}, from the cache"] = preset_work(name, corpus)
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    rates = measure(contenders)
    baseline = statistics.median(rates[THEIRS])
    show_table(
        [f"{ROWS} rows of {LENGTH}", "M tokens/s", "Range", "Ratio"],
        (
            [name, f"{median:.1f}", f"{min(each):.1f}-{max(each):.1f}", f"{median / baseline:.1f}"]
            for name, each in rates.items()
            for median in [statistics.median(each)]
        ),
    )


if __name__ == "__main__":
    main()
