"""The loss that a GPU takes, on a CPU."""

import weakref

import pytest
import torch
from torch.nn.functional import cross_entropy, linear
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pretrain.model import gpu_loss


def inputs(targets, size, width=8):
    torch.manual_seed(0)
    labels = torch.randint(size, (targets,))
    labels[::7] = -100
    shapes = (targets, width), (size, width), (size,)
    return [torch.randn(shape, requires_grad=True) for shape in shapes], labels


@pytest.mark.parametrize("targets", [0, 1, 300])
def test_sums_and_gradients_are_those_of_cross_entropy(targets, monkeypatch):
    monkeypatch.setattr(gpu_loss, "CHUNK_LOGITS", 10_000)
    tensors, labels = inputs(targets, size=101)
    with torch.no_grad():
        (loss, correct), gradients = gpu_loss.gpu_loss(*tensors, labels, torch.float32, True, False)
    logits = linear(*tensors)
    expected = cross_entropy(logits, labels, reduction="sum")
    assert correct == (logits.argmax(dim=1) == labels).sum()
    theirs = expected, torch.autograd.grad(expected, tensors)
    assert_close((loss, gradients), theirs, rtol=1e-4, atol=1e-4)


class PeakMemory(TorchDispatchMode):
    def __init__(self):
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.live |= {t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t)}
        self.peak = max(self.peak, sum(each.nbytes() for each in self.live))
        return result


def test_a_chunk_in_half_precision_takes_eight_bytes_a_logit(monkeypatch):
    monkeypatch.setattr(gpu_loss, "CHUNK_LOGITS", chunk := 512 * 2048)
    tensors, labels = inputs(3 * 512, size=2048)
    with torch.no_grad(), PeakMemory() as memory:
        gpu_loss.gpu_loss(*tensors, labels, torch.bfloat16, True, False)
    assert 4 * chunk < memory.peak < 8.5 * chunk
