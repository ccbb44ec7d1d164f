import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from pretrain.config.data import DataSettings
from pretrain.corpus.splits import prepare_corpus
from pretrain.data.dataset import MaskedRows, StepStream
from pretrain.data.packing import PackedRows
from pretrain.data.schedule import Schedule
from pretrain.masking.masker import DocumentMasker
from pretrain.objectives.mlm import PLAIN_MLM
from tests.data.support import NUMBERED, corpus_of, numbered_text
from tests.support import preset

ARRAYS = ("input_ids", "labels", "position_ids")


def masked_rows(corpus, seed=0, masking="ngram"):
    masker = DocumentMasker(preset(masking), corpus.vocabulary)
    return MaskedRows(PackedRows(corpus.train), masker, PLAIN_MLM, seed)


def originals(rows):
    return np.where(rows["labels"] == -100, rows["input_ids"], rows["labels"])


def gather(rows, steps, world_size=1, workers=0, batch_size=7, micro_batch_size=7):
    """Every rank's rows, put back in order."""
    streams = (
        StepStream(rows, steps, batch_size, micro_batch_size, rank, world_size)
        for rank in range(world_size)
    )
    loaders = [DataLoader(stream, batch_size=None, num_workers=workers) for stream in streams]
    batches = [
        batch
        for of_ranks in zip(*loaders, strict=True)
        for own in of_ranks
        if own.counts["tokens"]
        for batch in own.micro_batches
    ]
    assert max(len(batch["labels"]) for batch in batches) <= micro_batch_size
    return {name: torch.cat([batch[name] for batch in batches]).numpy() for name in ARRAYS}


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("files", [[101], [90, 10, 1]])
def test_two_ranks_with_two_workers_see_each_document_once_an_epoch(tmp_path, files):
    for index, count in enumerate(files):
        text = numbered_text([6] * count, first=6 * sum(files[:index]))
        (tmp_path / f"{index}.txt").write_text(text)
    data = DataSettings(train=str(tmp_path), validation=str(tmp_path), max_length=8)
    rows = masked_rows(prepare_corpus(data, NUMBERED))

    seen = originals(gather(rows, range(1, 30), world_size=2, workers=2))[:202, 1]
    first, second = ((epoch - 5) // 6 for epoch in seen.reshape(2, 101))
    assert sorted(first) == sorted(second) == list(range(101))
    assert (first == second).mean() < 0.1
    assert (first == np.arange(101)).mean() < 0.1


@pytest.mark.parametrize(("world_size", "micro_batch_size"), [(1, 2), (2, 7), (3, 2), (9, 1)])
def test_rows_do_not_depend_on_how_a_step_is_divided(tmp_path, world_size, micro_batch_size):
    rows = masked_rows(corpus_of(tmp_path, numbered_text([3, 20, 50, 7, 90]), max_length=16))
    whole = gather(rows, range(1, 6))
    divided = gather(rows, range(1, 6), world_size, micro_batch_size=micro_batch_size)
    assert all((whole[name] == divided[name]).all() for name in whole)


def test_a_stream_starts_at_any_step_without_replaying(tmp_path):
    rows = masked_rows(corpus_of(tmp_path, numbered_text([200]), max_length=16))
    far = 10**12
    later = gather(rows, range(far + 2, far + 4))["input_ids"]
    assert (later == gather(rows, range(far, far + 4))["input_ids"][14:]).all()


def test_masks_are_new_each_epoch_and_repeat_with_the_seed(tmp_path):
    corpus = corpus_of(tmp_path, numbered_text([126]) + "\n" + numbered_text([126]))

    def masks(seed):
        return [row.tobytes() for row in masked_rows(corpus, seed).read(np.arange(40))["labels"]]

    assert masks(0) == masks(0)
    assert len(set(masks(0) + masks(1))) == 80


@pytest.mark.parametrize(("masking", "variants"), [("static", 10), ("dynamic", 60)])
def test_static_masks_come_round_again_and_dynamic_ones_do_not(tmp_path, masking, variants):
    rows = masked_rows(corpus_of(tmp_path, numbered_text([126] * 3)), masking=masking)
    batch = rows.read(np.arange(3 * 60))
    for text in np.unique(originals(batch), axis=0):
        shown = batch["input_ids"][(originals(batch) == text).all(axis=1)]
        assert (len(shown), len(np.unique(shown, axis=0))) == (60, variants)


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize(("first", "workers"), [(1, 0), (1, 2), (3, 0)])
def test_a_scheduled_rate_follows_the_step_alone(tmp_path, first, workers):
    corpus = corpus_of(tmp_path, numbered_text([400] * 5), max_length=402)
    stream = StepStream(
        masked_rows(corpus, masking="decaying"), range(first, 6), 2, 2, schedule=Schedule(5)
    )
    steps = DataLoader(stream, batch_size=None, num_workers=workers)
    rates = [own.counts["targets"] / own.counts["content_tokens"] for own in steps]
    assert rates == pytest.approx([0.3, 0.2625, 0.225, 0.1875, 0.15][first - 1 :])


def test_a_ranks_batch_counts_targets_text_and_tokens(tmp_path):
    rows = masked_rows(corpus_of(tmp_path, numbered_text([3, 20, 50]), max_length=16))
    (own,) = StepStream(rows, range(1, 2), batch_size=6, micro_batch_size=4)
    assert (own.counts["content_tokens"], own.counts["tokens"]) == (73, 73 + 2 * 8)
    assert own.counts["targets"] == sum(
        (batch["labels"] != -100).sum() for batch in own.micro_batches
    )
