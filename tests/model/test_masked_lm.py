import copy
import math

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close

from pretrain.model.masked_lm import MaskedLM
from tests.model.support import batch_of, stock_model


def unpacked(batch):
    """The same documents as plain transformers takes them: one a row, padded."""
    ids, labels = [], []
    for row, documents in enumerate(batch["document_ids"]):
        for document in range(documents.max() + 1):
            ids.append(batch["input_ids"][row, documents == document])
            labels.append(batch["labels"][row, documents == document])
    input_ids = pad_sequence(ids, batch_first=True)
    return {
        "input_ids": input_ids,
        "attention_mask": input_ids != 0,
        "labels": pad_sequence(labels, batch_first=True, padding_value=-100),
    }


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("initialisation", ["local", "stock"])
@pytest.mark.parametrize("rows", [[[30], [30]], [[3, 9, 12], [30], [1, 4]]])
def test_loss_and_gradients_are_those_of_stock_bert(attention, initialisation, rows):
    ours = stock_model(initialisation=initialisation).double()
    theirs = copy.deepcopy(ours)
    ours.set_attn_implementation(attention)
    batch = batch_of(rows)
    plain = unpacked(batch)

    outcome = MaskedLM(ours)(batch)
    loss = outcome.loss / (batch["labels"] != -100).sum()
    expected = theirs(**plain)
    loss.backward()
    expected.loss.backward()

    assert loss.item() == pytest.approx(expected.loss.item(), abs=1e-6)
    assert outcome.correct == (expected.logits.argmax(-1) == plain["labels"]).sum()
    for (name, mine), stock in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert_close(mine.grad, stock.grad, rtol=1e-5, atol=1e-7, msg=name)


def test_a_document_sees_itself_and_not_its_neighbour():
    model = MaskedLM(stock_model())
    batch = batch_of([[10, 10]])
    before = model.target_logits(batch)
    batch["input_ids"][0, 1:11] = 7
    after = model.target_logits(batch)
    assert (before[:3] != after[:3]).any(dim=1).all()
    assert torch.equal(before[3:], after[3:])


def test_no_targets_give_zero_loss_and_a_gradient_for_every_parameter():
    model = MaskedLM(stock_model())
    batch = batch_of([[10]])
    batch["labels"].fill_(-100)
    loss = model(batch).loss
    loss.backward()
    assert loss == 0
    assert all((parameter.grad == 0).all() for parameter in model.parameters())


def test_the_loss_stays_float32_under_autocast():
    model, batch = MaskedLM(stock_model()), batch_of([[3, 9, 12], [5]])
    with torch.autocast("cpu", dtype=torch.bfloat16):
        loss = model(batch).loss
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(model(batch).loss.item(), rel=0.01)


def test_an_untrained_stock_model_scores_the_log_of_the_vocabulary_size():
    batch = batch_of([[30]] * 20)
    loss = MaskedLM(stock_model(initialisation="stock"))(batch).loss / 180
    assert loss.item() == pytest.approx(math.log(200), abs=0.05)
