import math
import tracemalloc
from dataclasses import replace

import pytest

from pretrain.evaluation.validation import Evaluator
from tests.data.support import corpus_of
from tests.model.support import TOKENIZER
from tests.support import series, summary
from tests.training.test_trainer import SETTINGS, trainer


@pytest.mark.slow
def test_the_score_ignores_the_training_masking_the_seed_and_the_batch_size(
    pretrain, small, tmp_path
):
    pretrain("train", *small, "run.dir=start")
    scores = []
    for index, changes in enumerate(
        [[], ["masking=ngram_15", "seed=5", "model.dropout=0.5"], ["train.micro_batch_size=1"]]
    ):
        pretrain("train", *small, "model.from_pretrained=start", f"run.dir={index}", *changes)
        scores.append(series(tmp_path / str(index), "eval/loss")[0])
    assert scores == pytest.approx([summary(tmp_path / "start")["eval_loss"]] * 3, abs=1e-5)


def test_the_unigram_loss_comes_from_the_training_counts(pretrain, small, tmp_path):
    (tmp_path / "train.txt").write_text("a b b b " * 50)
    (tmp_path / "validation.txt").write_text("a " * 20)
    pretrain("train", *small, "data.train=train.txt", "data.validation=validation.txt", "run.dir=r")
    vocabulary = 5 + len(["a", "b", "##a", "##b"])
    assert summary(tmp_path / "r")["unigram_loss"] == pytest.approx(
        -math.log(51 / (200 + vocabulary))
    )
    assert summary(tmp_path / "r")["eval_targets"] == 3


@pytest.mark.slow
def test_scoring_50_times_the_rows_takes_no_more_memory(tmp_path):
    peaks = []
    for count in (100, 5000):
        corpus = corpus_of(tmp_path, "w1 w2 w3 w4 w5 w6\n\n" * count, TOKENIZER, max_length=8)
        scorer, settings = trainer(), replace(SETTINGS, eval_rows=None)
        evaluator = Evaluator(scorer.model, scorer.accelerator, corpus, None, settings)
        evaluator.score()
        tracemalloc.start()
        assert evaluator.score()["targets"] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 100_000  # the ids alone of 4,900 more rows would take 300,000
