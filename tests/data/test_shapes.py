"""Static shapes change no result, and leave `torch.compile` nothing to do again."""

from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters
from torch.testing import assert_close

from pretrain.boundaries.sources import BoundarySources
from pretrain.config.train import LoopSettings, ModelSettings
from pretrain.data.shapes import StaticShapes
from pretrain.objectives.base import OBJECTIVES, objective_named
from pretrain.objectives.model import MaskedLM
from pretrain.training.build import _add_segments, new_model, pretrainer, step_stream
from pretrain.training.inputs import dataset_of
from pretrain.training.sizing import static_shapes
from tests.data.support import corpus_of
from tests.objectives.support import MASKINGS, sentences
from tests.support import preset


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    lengths = np.random.default_rng(0).integers(2, 12, (120, 3)).tolist()
    return corpus_of(tmp_path_factory.mktemp("shapes"), sentences(lengths), max_length=32)


def model_and_rows(corpus, name):
    objective = objective_named(name, {"bag_of_words": 1.0})
    masking = MASKINGS.get(name, preset("ngram"))
    boundaries = BoundarySources(masking, corpus.tokenizer, lambda: corpus.train.tokens)
    rows = dataset_of(corpus.train, boundaries, objective, corpus.vocabulary, 0, False).train
    shape = ModelSettings(layers=3, width=16, heads=2)
    hf_model = new_model(shape, corpus.tokenizer, 32, corpus.log_prior, 0)
    _add_segments(hf_model, objective.segments)
    model = MaskedLM(hf_model, objective)
    for head in model.heads.values():
        head.start_from_corpus(corpus)
    return model, rows


@pytest.mark.parametrize("name", OBJECTIVES)
def test_padding_changes_no_sum_and_no_gradient(corpus, name):
    model, rows = model_and_rows(corpus, name)
    batches, _ = rows.batches(np.arange(8), 8, 0.0)
    too_small = StaticShapes(dict.fromkeys(static_shapes(rows, 8).capacities, 1))

    def results(batch):
        sums = model(batch)
        loss = sum(sums[term.total] for term in model.terms)
        return sums, torch.autograd.grad(loss, list(model.parameters()))

    assert model.takes_padding
    for shapes in (static_shapes(rows, 32), too_small):
        (padded,) = shapes.padded(batches)
        assert len(padded["outputs"]) > len(batches[0]["outputs"])
        assert_close(results(padded), results(batches[0]), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_hundred_steps_have_one_shape_and_compile_once(corpus, monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    torch.compiler.reset()
    counters.clear()
    model, rows = model_and_rows(corpus, "mlm")
    rates = {"learning_rate": 1e-3, "warmup_share": 0, "decay_share": 0}
    trainer = pretrainer(model, LoopSettings(steps=100, batch_size=16, compile=True, **rates), 0)
    steps = list(step_stream(trainer, rows, range(1, 101)))
    assert len({step.micro_batches.layout for step in steps}) == 1
    assert len({step.counts["targets"] for step in steps}) > 10
    for step in steps[:5]:
        trainer.step(step)
    assert counters["stats"]["unique_graphs"] == 2  # the lower layers', and the last one's
