import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pretrain.data.vocabulary_sample import VocabularySampler
from pretrain.model.sampled_softmax import VocabularySample, sampled_log_softmax
from tests.support import series, summary

SIZE = 400
COUNTS = 10_000 // np.arange(1, SIZE + 1) ** 2
OWNERS, LABELS = torch.tensor([0, 0, 0, 1, 3]), torch.tensor([0, 7, 399, 7, 250])


def tensors():
    torch.manual_seed(0)
    found = torch.randn(4, 8), torch.randn(SIZE, 8) / 3, torch.tensor(COUNTS + 1.0).log().float()
    return [each.requires_grad_() for each in found]


def exact(states, weight, bias):
    return (states @ weight.T + bias).log_softmax(dim=1)[OWNERS, LABELS]


def test_a_sample_of_every_token_gives_the_exact_loss_and_gradients():
    inputs, everything = tensors(), VocabularySample(torch.arange(SIZE), torch.zeros(SIZE))
    found, _ = sampled_log_softmax(*inputs, OWNERS, LABELS, everything)
    assert_close(found, exact(*inputs))
    ours, theirs = (torch.autograd.grad(each.sum(), inputs) for each in (found, exact(*inputs)))
    assert_close(ours, theirs)
    best = (inputs[0] @ inputs[1].T + inputs[2]).argmax(dim=1)
    labels = torch.where(torch.arange(4) < 2, best, best + 1)
    is_best = sampled_log_softmax(*inputs, torch.arange(4), labels, everything)[1]
    assert is_best.tolist() == [True, True, False, False]


@torch.no_grad()
def test_the_denominator_is_unbiased():
    inputs, sampler = tensors(), VocabularySampler(COUNTS, 40, seed=0)
    samples = [VocabularySample(*sampler(step).values()) for step in range(300)]
    assert np.mean([len(each.ids) for each in samples]) == pytest.approx(40, abs=1)
    found = torch.stack([sampled_log_softmax(*inputs, OWNERS, LABELS, each)[0] for each in samples])
    ratios = (exact(*inputs) - found).exp()  # of the estimated denominator to the true one
    assert_close(ratios.mean(dim=0), torch.ones(5), atol=0.003, rtol=0)
    assert ratios.std(dim=0).min() > 0.001


def test_a_sampled_run_is_scored_exactly_and_is_the_same_however_it_is_divided(
    pretrain, small, tmp_path
):
    sampled = [*small, "train.sampled_softmax=12"]
    pretrain("train", *small, "run.dir=exact")
    pretrain("train", *sampled, "run.dir=whole")
    pretrain("train", *sampled, "train.stop_after=2", "train.micro_batch_size=1", "run.dir=parts")
    pretrain("train", "run.dir=parts")
    exactly, whole, parts = (tmp_path / name for name in ("exact", "whole", "parts"))
    assert series(parts, "train/loss") == pytest.approx(series(whole, "train/loss"), abs=1e-4)
    assert series(whole, "train/loss")[1] != pytest.approx(
        series(exactly, "train/loss")[1], abs=1e-3
    )
    assert summary(whole)["initial_eval_loss"] == summary(exactly)["initial_eval_loss"]
