import pytest
from torch.testing import assert_close

from pretrain.config.train import LoopSettings
from pretrain.data.buffer import MicroBatches
from pretrain.data.dataset import RankBatch
from pretrain.data.schedule import Schedule
from pretrain.metrics import Totals
from pretrain.objectives.model import MaskedLM
from pretrain.runtime.distributed import start_accelerator
from pretrain.training.trainer import Trainer
from tests.model.support import as_batch, batch_of, rows_of, stock_model, without_targets

SETTINGS = LoopSettings(
    steps=10, batch_size=2, learning_rate=1.0, warmup_share=0.4, decay_share=0.4
)


def trainer():
    return Trainer(MaskedLM(stock_model()), SETTINGS, 0, start_accelerator("auto"))


@pytest.mark.parametrize("launcher_accumulation", ["1", "4"])
def test_micro_batches_of_1_and_9_targets_give_the_gradient_of_the_mean(
    monkeypatch, launcher_accumulation
):
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", launcher_accumulation)
    batch = batch_of([[3], [30]])
    assert (batch["labels"] != -100).sum(dim=1).tolist() == [1, 9]
    whole, halves = trainer(), trainer()
    (whole.model(batch)["loss"] / 10).backward()
    arrays = rows_of([[3], [30]])
    rows = [as_batch({name: array[[row]] for name, array in arrays.items()}) for row in (0, 1)]
    halves.accumulate_gradients(RankBatch(1, MicroBatches.of(rows), Totals(targets=10)))

    for one, other in zip(whole.model.parameters(), halves.model.parameters(), strict=True):
        assert_close(one.grad, other.grad, rtol=1e-4, atol=1e-6)


def test_a_step_without_targets_is_finite():
    batch = as_batch(without_targets(rows_of([[3]])))
    stepped = trainer()
    ((_, loss, norm),) = stepped.read(
        [stepped.step(RankBatch(1, MicroBatches.of([batch]), Totals()))]
    )
    assert (loss, norm) == (0, 0)
    assert all(parameter.isfinite().all() for parameter in stepped.model.parameters())


def test_gradients_are_clipped_and_their_norm_is_reported_unclipped():
    batch = batch_of([[30]])
    stepped = trainer()
    ((*_, norm),) = stepped.read(
        [stepped.step(RankBatch(1, MicroBatches.of([batch]), Totals(targets=9)))]
    )
    first_moments = [state["exp_avg"] for state in stepped.optimiser.state.values()]
    assert norm > 1.5
    assert sum(moment.square().sum() for moment in first_moments) ** 0.5 == pytest.approx(0.1, 1e-3)


def test_the_rate_rises_holds_and_falls():
    rates = [Schedule(10).rate(step, SETTINGS) for step in range(1, 11)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 1, 0.8, 0.6, 0.4, 0.2])
