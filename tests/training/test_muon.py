import copy
from dataclasses import replace

import pytest
import torch
from torch.optim._muon import _zeropower_via_newtonschulz
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from pretrain.training.muon import orthogonalised
from pretrain.training.optimiser import make_optimiser
from tests.model.support import stock_model
from tests.training.test_trainer import SETTINGS


def test_an_update_keeps_its_singular_vectors_and_gets_singular_values_near_1():
    matrices = torch.randn(3, 16, 64, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    matrices = left * torch.logspace(0, -2, 16) @ right
    core = left.mT @ orthogonalised(matrices * 1e-3) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert values.min() > 0.6 and values.max() < 1.4
    assert_close(core, values.diag_embed(), atol=2e-3, rtol=0)


class InTf32(TorchFunctionMode):
    """Cuts the inputs of matrix products to 10 bits, as a GPU may."""

    def __torch_function__(self, function, _, arguments=(), options=None):
        if function in (torch.matmul, torch.Tensor.matmul):
            arguments = [
                (each.view(torch.int32) & -(1 << 13)).view(torch.float32) for each in arguments
            ]
        return function(*arguments, **options or {})


@pytest.mark.parametrize("decades", [1, 4, 400])
def test_a_gpus_rounding_does_not_blow_up_the_update(decades):
    matrices = torch.randn(3, 128, 512, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    matrices = left * torch.logspace(0, -decades, 128) @ right
    with InTf32():
        rounded = orthogonalised(matrices)
    exact = orthogonalised(matrices)
    assert 0 < (rounded - exact).norm() < 0.2 * exact.norm()
    assert torch.linalg.svdvals(rounded).max() < 1.6


def test_the_layers_take_torchs_muon_step_and_the_rest_adamws(monkeypatch):
    def as_torch_does(matrices):  # whose polynomials differ from ours
        found = [
            _zeropower_via_newtonschulz(m, (3.4445, -4.775, 2.0315), 5, 1e-7) for m in matrices
        ]
        return torch.stack(found).float()

    monkeypatch.setattr("pretrain.training.muon.orthogonalised", as_torch_does)
    ours, settings = stock_model(), replace(SETTINGS, learning_rate=0.01, weight_decay=0.5)
    start, by_muon, by_adamw = (copy.deepcopy(ours) for _ in range(3))
    hidden = {n: p for n, p in by_muon.named_parameters() if ".layer." in n and p.ndim == 2}
    optimisers = [
        make_optimiser(ours, replace(settings, optimiser="muon")),
        torch.optim.Muon(hidden.values(), 0.01, 0.5, adjust_lr_fn="match_rms_adamw"),
        make_optimiser(by_adamw, settings),
    ]
    for step in range(3):
        for model, optimiser in zip((ours, by_muon, by_adamw), optimisers, strict=True):
            generator = torch.Generator().manual_seed(step)
            for parameter in model.parameters():
                parameter.grad = torch.randn(parameter.shape, generator=generator)
            optimiser.step()
    assert len(hidden) == 12
    for name, mine in ours.named_parameters():
        if name in hidden:  # torch's is in bfloat16
            assert (mine - hidden[name]).norm() < 0.05 * (mine - start.get_parameter(name)).norm()
        else:
            assert torch.equal(mine, by_adamw.get_parameter(name))


def test_an_fp16_overflow_changes_no_weight_and_no_momentum():
    model = stock_model()
    optimiser = make_optimiser(model, replace(SETTINGS, optimiser="muon", weight_decay=0.5))
    scaler = torch.amp.GradScaler("cpu")

    def state_after(factor):
        scaler.scale(factor * sum(each.square().sum() for each in model.parameters())).backward()
        scaler.unscale_(optimiser)  # as clipping does
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        return copy.deepcopy([model.state_dict(), optimiser.state_dict()["state"]])

    before = state_after(1)
    assert_close(state_after(torch.inf)[0], before[0], rtol=0, atol=0)
    for index, state in optimiser.state_dict()["state"].items():
        assert_close(state | {"step": 0}, before[1][index] | {"step": 0}, rtol=0, atol=0)
    assert not all(map(torch.equal, state_after(1)[0].values(), before[0].values()))
