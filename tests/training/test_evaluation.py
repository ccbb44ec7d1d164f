import math

import pytest

from tests.support import series, summary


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
