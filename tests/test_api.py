import logging
import pickle
import sys

import numpy as np
import pytest
import torch
from pytest import approx
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments

from pretrain import Masker, MaskingCollator
from pretrain.config.presets import masking_presets
from tests.support import FAMILIES, family_tokenizer, run, story

PLAIN = {"vocab_size": 1000, "mask_id": 4, "special_ids": [0, 2, 3]}
WITHOUT_TORCH = """
import sys
from pretrain import Masker
masker = Masker("span", vocab_size=100, mask_id=4, special_ids=[0, 2, 3])
_, labels = masker([2, *range(10, 30), 3], word_ids=[None, *range(20), None])
print((labels != -100).sum(), *{"torch", "transformers", "hydra"} & set(sys.modules))
"""


def rows_of(count, length=126):
    content = np.random.default_rng(0).integers(5, 1000, (count, length))
    return np.pad(content, ((0, 0), (1, 1)), constant_values=(2, 3))


def test_the_masker_needs_no_torch(tmp_path):
    assert run(sys.executable, "-c", WITHOUT_TORCH, cwd=tmp_path).out.strip() == "3"


def test_special_ids_and_protected_slots_are_never_touched_or_drawn():
    rows = np.array([[2, 9, 9, 3, 9, 3, 0, 0], [2, 9, 9, 9, 9, 9, 9, 3], [0] * 8] * 200)
    protected = np.zeros(rows.shape, dtype=bool)
    protected[:, 2] = True
    masker = Masker(
        "dynamic",
        vocab_size=10,
        mask_id=4,
        special_ids=[0, 2, 3],
        rate=1,
        mask_share=0,
        random_share=1,
    )
    shown, labels = masker(rows, protected=protected)
    targets = (rows == 9) & ~protected
    assert (labels == np.where(targets, 9, -100)).all()
    assert (shown == rows)[~targets].all()
    assert set(shown[targets]) == {1, 5, 6, 7, 8, 9}


def test_a_mask_follows_the_seed_epoch_and_index_and_not_the_batch():
    rows, masker = rows_of(3), Masker("dynamic", **PLAIN)
    labels = masker(rows, epoch=5, indices=[7, 8, 9]).labels
    assert (masker(rows[1].tolist(), epoch=5, indices=[8]).labels == labels[1]).all()
    others = [
        masker(rows[1], epoch=6, indices=[8]),
        masker(rows[1], epoch=5, indices=[7]),
        Masker("dynamic", seed=1, **PLAIN)(rows[1], epoch=5, indices=[8]),
        masker(rows[0], epoch=5, indices=[8]),
    ]
    assert all(((other.labels == -100) != (labels[1] == -100)).any() for other in others)


def test_units_and_similar_words_on_plain_arrays():
    rows = np.tile([2, 10, 11, 12, 13, 14, 3], (500, 1))
    word_ids = np.tile([-1, 0, 0, 1, 2, 3, -1], (500, 1))
    span_ids = np.tile([-1, -1, -1, -1, 0, 0, -1], (500, 1))
    targets = Masker("entity", **PLAIN)(rows, word_ids=word_ids, span_ids=span_ids).labels != -100
    assert (targets[:, 1:-2] == targets[:, 2:-1]).all(axis=0).tolist() == [True, False, False, True]

    every_word = {"rate": 1, "span_weights": [1]}
    masker = Masker("similar_word", similar_words=[[[10, 11], [20, 21]]], **every_word, **PLAIN)
    shown = masker(rows, word_ids=word_ids).input_ids
    assert (shown[:, 1:3] == [20, 21]).all(axis=1).mean() == approx(0.8, abs=0.07)
    assert set(shown[:, 3]) == {12, 13, 14}


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("whole_word", {}, "needs word_ids"),
        ("phrase", {"word_ids": [0, 1]}, "needs span_ids"),
        ("dynamic", {"word_ids": [0, 1]}, "would not use word_ids"),
        ("whole_word", {"word_ids": [0]}, "the shape of input_ids"),
        ("decaying", {}, "Pass progress"),
        ("similar_word", {}, "similar_words"),
        ("dynamic", {"input_ids": [5, 1000]}, "from 0 to 999"),
        ("dynamic", {"input_ids": [[5, 6], [7]]}, "rows of equal length"),
        ("dynamic", {"indices": [1, 2]}, "Give 1 indices"),
        ("spam", {}, "choose from albert"),
    ],
)
def test_nothing_quietly_becomes_another_masking(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        Masker(name, **PLAIN)(**{"input_ids": [5, 6]} | arguments)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_collator_keeps_words_and_a_lexicons_phrases_whole(family, tmp_path):
    (tmp_path / "lexicon.txt").write_text("kneads dough\n")
    tokenizer = family_tokenizer(family)
    collator = MaskingCollator(tokenizer, "phrase", lexicon=tmp_path / "lexicon.txt", rate=0.5)
    units = ["baker", " kneads dough", " 挥剑", "的", "瞬间"]
    ids = tokenizer("".join(units), add_special_tokens=False).input_ids
    ends = [len(tokenizer.tokenize("".join(units[:count]))) for count in range(1, 5)]

    torch.manual_seed(0)
    targets = pickle.loads(pickle.dumps(collator))([ids] * 100)["labels"] != -100
    assert [
        place for place in range(1, len(ids)) if (targets[:, place] != targets[:, place - 1]).any()
    ] == ends


def test_the_collator_pads_and_passes_other_columns_on():
    tokenizer = family_tokenizer("wordpiece")
    examples = [
        {**tokenizer("a b", "c", return_special_tokens_mask=True), "next_sentence_label": 1},
        {**tokenizer("a", return_special_tokens_mask=True), "next_sentence_label": 0},
    ]
    batch = MaskingCollator(tokenizer, "mask_only", rate=1, pad_to_multiple_of=8)(examples)
    assert (batch.pop("labels") != -100).tolist() == (batch["input_ids"] == 4).tolist()
    assert {name: tensor.tolist() for name, tensor in batch.items()} == {
        "input_ids": [[2, 4, 4, 3, 4, 3, 0, 0], [2, 4, 3, 0, 0, 0, 0, 0]],
        "token_type_ids": [[0, 0, 0, 0, 1, 1, 0, 0], [0] * 8],
        "attention_mask": [[1] * 6 + [0] * 2, [1] * 3 + [0] * 5],
        "next_sentence_label": [1, 0],
    }


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize(("name", "variants"), [("static", 10), ("dynamic", 200)])
def test_workers_and_epochs_draw_their_own_masks(name, variants):
    tokenizer = family_tokenizer("wordpiece")
    collator = MaskingCollator(tokenizer, name)
    loader = DataLoader([tokenizer(story(1))] * 100, 10, collate_fn=collator, num_workers=2)
    torch.manual_seed(0)
    shown = torch.cat([batch["input_ids"] for _ in range(2) for batch in loader])
    assert len(shown.unique(dim=0)) == variants


def test_entities_that_an_uncased_tokenizer_hides_are_warned_of(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("pretrain"), "propagate", True)
    tokenizer = family_tokenizer("wordpiece")
    MaskingCollator(tokenizer, "entity")([tokenizer("We sailed to New York. " * 20)] * 80)
    assert "all but whole-word masking" in caplog.text


@pytest.mark.parametrize("name", masking_presets())
@pytest.mark.slow
def test_every_strategy_trains_in_a_stock_trainer(name, corpus_file, tmp_path):
    tokenizer = family_tokenizer("wordpiece")
    collator = MaskingCollator(tokenizer, name, corpus=corpus_file)
    shape = {"hidden_size": 16, "num_attention_heads": 1, "intermediate_size": 16}
    model = BertForMaskedLM(BertConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **shape))
    rates = []

    def measure(module, args, batch):
        rates.append(float((batch["labels"] != -100).sum() / batch["attention_mask"].sum()))

    model.register_forward_pre_hook(measure, with_kwargs=True)
    arguments = TrainingArguments(
        tmp_path,
        max_steps=12,
        learning_rate=0.03,
        logging_steps=1,
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    examples = [tokenizer(text) for text in story(96).split("\n\n")]
    trainer = Trainer(model, arguments, collator, examples, callbacks=[collator.callback])
    trainer.train()

    losses = [row["loss"] for row in trainer.state.log_history if "loss" in row]
    assert losses[-1] < losses[0] - 1
    assert np.mean(rates) == approx(
        {"mask_only": 0.4, "mass": 0.5, "modernbert": 0.3, "decaying": 0.225}.get(name, 0.155),
        abs=0.03,
    )
    if name == "decaying":
        assert (rates[0], rates[-1]) == approx((0.3, 0.15), abs=0.025)


def test_a_schedule_without_its_callback_and_mining_without_a_corpus_are_refused():
    tokenizer = family_tokenizer("wordpiece")
    with pytest.raises(ValueError, match=r"collator\.callback"):
        MaskingCollator(tokenizer, "decaying")([[2, 9, 3]])
    with pytest.raises(ValueError, match="Pass corpus="):
        MaskingCollator(tokenizer, "pmi")
