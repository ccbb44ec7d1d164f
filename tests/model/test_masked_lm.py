import copy
import math

import pytest
import torch
from torch.testing import assert_close

from pretrain.model import fused_loss
from pretrain.model.attention import Kernels, dropout
from pretrain.model.encoder import embed
from pretrain.objectives.model import MaskedLM
from tests.model.support import as_batch, batch_of, rows_of, stock_model, unpacked, without_targets

PACKED = [[3, 9, 12], [30], [1, 4]]


def gradients(model):
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize("layers", [1, 3])
@pytest.mark.parametrize("initialisation", ["local", "stock"])
@pytest.mark.parametrize("lengths", [[[30], [30]], PACKED])
def test_loss_and_gradients_are_those_of_stock_bert(
    monkeypatch, in_pieces, layers, initialisation, lengths
):
    if in_pieces:
        monkeypatch.setattr(fused_loss, "_CHUNK_LOGITS", 1000)
        monkeypatch.setattr(fused_loss, "_SLICE", 64)
    ours = stock_model(initialisation=initialisation, layers=layers).double()
    theirs = copy.deepcopy(ours)
    rows = rows_of(lengths)
    rows["labels"][0, 2] = 199  # the local initialisation's likeliest token
    plain = unpacked(rows)

    loss, correct = MaskedLM(ours)(as_batch(rows)).values()
    loss = loss / (rows["labels"] != -100).sum()
    expected = theirs(**plain)
    loss.backward()
    expected.loss.backward()

    assert loss.item() == pytest.approx(expected.loss.item(), abs=1e-6)
    assert correct == (expected.logits.argmax(-1) == plain["labels"]).sum()
    for (name, mine), hf_model in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        assert_close(mine.grad, hf_model.grad, rtol=1e-5, atol=1e-7, msg=name)


@pytest.mark.parametrize("offset", [0, 200, -200])
def test_the_cpus_own_loss_is_cross_entropy_wherever_the_logits_lie(monkeypatch, offset):
    monkeypatch.setattr(fused_loss, "_CHUNK_LOGITS", 4000)
    monkeypatch.setattr(fused_loss, "_SLICE", 64)
    monkeypatch.setattr(fused_loss, "gpu_loss", None)
    torch.manual_seed(0)
    tensors = [torch.randn(50, 8), torch.randn(200, 8), torch.randn(200) + offset]
    logits = torch.nn.functional.linear(*(each.requires_grad_() for each in tensors))
    labels = torch.cat([logits[:9].argmax(dim=1), torch.randint(200, (40,)), torch.tensor([-100])])
    loss, correct = fused_loss.vocabulary_loss(*tensors, labels)
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    assert correct == (logits.argmax(dim=1) == labels).sum()
    ours, theirs = ((each, torch.autograd.grad(3 * each, tensors)) for each in (loss, expected))
    assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def test_right_predictions_are_counted_and_a_hopeless_target_has_its_exact_loss():
    states = torch.tensor([[1.0, 0], [0, 1], [0, 500]])
    sums = fused_loss.vocabulary_loss(states, torch.eye(2), None, torch.tensor([0, 1, 0]))
    assert sums.tolist() == pytest.approx([2 * math.log(1 + 1 / math.e) + 500, 2])


def test_a_document_sees_itself_and_not_its_neighbour():
    model = MaskedLM(stock_model())
    batch = batch_of([[10, 10]])
    before = model.target_logits(batch)
    batch["input_ids"][0, 1:11] = 7
    after = model.target_logits(batch)
    assert (before[:3] != after[:3]).any(dim=1).all()
    assert torch.equal(before[3:], after[3:])


def test_only_packed_rows_are_given_a_mask_and_their_documents_starts():
    assert "document_ids" not in batch_of([[30], [30]])
    assert batch_of(PACKED)["document_starts"].tolist() == [0, 5, 16, 30, 32, 64, 67, 73, 96]


def test_no_targets_give_zero_loss_and_a_gradient_for_every_parameter():
    model = MaskedLM(stock_model())
    loss = model(as_batch(without_targets(rows_of([[10]]))))["loss"]
    loss.backward()
    assert loss == 0
    assert (gradients(model) == 0).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_the_loss_is_float32_and_as_near_as_stock_bert(dtype):
    exact, theirs, ours = (stock_model() for _ in range(3))
    rows = rows_of(PACKED)
    expected = exact(**unpacked(rows)).loss
    with torch.autocast("cpu", dtype=dtype):
        loss = MaskedLM(ours)(as_batch(rows))["loss"] / (rows["labels"] != -100).sum()
        stock_loss = theirs(**unpacked(rows)).loss
    for each in (expected, loss, stock_loss):
        each.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(expected.item(), rel=0.005)
    error, stock_error = ((gradients(each) - gradients(exact)).norm() for each in (ours, theirs))
    assert 0 < error < 2 * stock_error


def test_gradient_checkpointing_keeps_less_and_changes_nothing_with_dropout_on():
    results = []
    for recompute in (False, True):
        model = MaskedLM(stock_model(layers=4, dropout=0.2))
        model.use(Kernels(recompute=recompute))
        kept = []
        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, kept=kept: kept.append(tensor.numel()) or tensor, lambda tensor: tensor
        ):
            loss = model(batch_of(PACKED))["loss"]
        loss.backward()
        results.append((gradients(model), sum(kept)))
    assert torch.equal(results[0][0], results[1][0])
    assert results[1][1] < results[0][1] / 2


@pytest.mark.slow
def test_a_compiled_model_agrees_and_is_not_compiled_again_for_other_targets():
    plain, compiled = MaskedLM(stock_model()), MaskedLM(stock_model())
    compiled.use(Kernels(compile=True))
    # The graph is traced as on a GPU, and run without the C++ compiler, which takes a minute.
    with torch.compiler.set_stance(force_backend="aot_eager"):
        compiled(batch_of([[5], [6], [7]]))
        with torch._dynamo.config.patch(error_on_recompile=True):
            for model in (plain, compiled):
                model(batch_of(PACKED))["loss"].backward()
    assert_close(gradients(compiled), gradients(plain))


@pytest.mark.slow
def test_the_embeddings_compile_as_one_graph():
    hf_model, batch = stock_model(), batch_of(PACKED)
    with torch.no_grad():
        whole = torch.compile(embed, backend="eager", fullgraph=True)
        assert torch.equal(whole(hf_model, batch), embed(hf_model, batch))


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = dropout(torch.ones(1001, 399), 0.1)
    assert (dropped == 0).float().mean(dim=0).sub(0.1).abs().max() < 0.04
    assert (dropped == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert dropped.mean() == pytest.approx(1, abs=0.002)


def test_with_dropout_the_logits_vary_as_much_as_stock_berts():
    hf_model, rows = stock_model(dropout=0.1), rows_of([[30]])
    many = {name: array.repeat(400, axis=0) for name, array in rows.items()}
    torch.manual_seed(0)
    with torch.no_grad():
        ours = MaskedLM(hf_model).target_logits(as_batch(many))
        theirs = hf_model(**unpacked(many)).logits[torch.from_numpy(many["labels"] != -100)]
    spread, expected = (each.view(400, -1).std(dim=0).mean().item() for each in (ours, theirs))
    assert spread == pytest.approx(expected, rel=0.02)


def test_an_untrained_stock_model_scores_the_log_of_the_vocabulary_size():
    loss = MaskedLM(stock_model(initialisation="stock"))(batch_of([[30]] * 20))["loss"] / 180
    assert loss.item() == pytest.approx(math.log(200), abs=0.05)
