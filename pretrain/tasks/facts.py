"""What is known of a fine-tune before its first step, with warnings of text that it loses."""

import logging
import random
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from pretrain.model.inference import by_text
from pretrain.readers.chunks import CHUNK_CHARACTERS
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.stages import StartingModel
from pretrain.tasks.tuning import Tuning
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.lost_text import LostText, LostTextCounter

NOTABLE_SHARE = 0.1  # of tokens that are unknown, or of examples that are cut
_EXAMPLES_FOR_LOST_TEXT = 2000

logger = logging.getLogger(__name__)


def facts_of(task: Task, tuning: Tuning, start: StartingModel) -> dict[str, Any]:
    """Return the summary's first entries. `tuning` is that of the task, or of its first fold."""
    tokenizer, train, plan = start.tokenizer, tuning.train, tuning.plan
    unknown = sum(int((row.input_ids == tokenizer.unk_token_id).sum()) for row in train)
    if (share := unknown / sum(len(row.input_ids) for row in train)) > NOTABLE_SHARE:
        logger.warning(
            "%.0f%% of the task's tokens are %s: the vocabulary of %s does not fit this text.",
            *(100 * share, tokenizer.unk_token, start.name),
        )
    _lost_text(task, tokenizer).warn(task.files["task.train"].path.name, tokenizer)
    texts = by_text([*train, *tuning.validation])
    facts = {
        "model": start.name,
        "task": task.name,
        "labels": task.labels,
        "metric": task.leading_metric,
        "train_examples": len(task.train),
        "validation_examples": len(task.validation or task.train),
        "validation_overlap": task.overlap(task.validation),
        **({"test_overlap": task.overlap(task.test)} if task.test else {}),
        "max_length": start.length,
        "max_windows": task.max_windows,
        "windowed_share": fmean(len(rows) > 1 for rows in texts),
        "cut_share": fmean(rows[0].was_cut for rows in texts),
        "unknown_share": share,
        "steps": plan.steps,
        "batch_size": plan.batch_size,
        "learning_rate": plan.learning_rate,
        "world_size": tuning.trainer.accelerator.num_processes,
    }
    return facts | ({"skipped_records": task.skipped} if task.skipped else {})


def _lost_text(task: Task, tokenizer: Any) -> LostText:
    """Count the text that the tokenizer loses in a sample of the training examples."""
    examples, backend_tokenizer = task.train, text_tokenizer(tokenizer)
    sample = random.Random(0).sample(examples, min(len(examples), _EXAMPLES_FOR_LOST_TEXT))
    texts = [" ".join(example.texts)[:CHUNK_CHARACTERS] for example in sample]
    rows = [encoding.ids for encoding in backend_tokenizer.encode_batch_fast(texts)]
    lost, counter = LostText(), LostTextCounter(backend_tokenizer, tokenizer.unk_token_id)
    counter.add(lost, texts, np.fromiter(chain(*rows), np.int64), list(map(len, rows)))
    return lost
