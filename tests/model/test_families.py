"""Training further each of the five architectures."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, pipeline

from pretrain.data.dataset import MaskedRows
from pretrain.data.packing import PackedRows
from pretrain.masking.masker import DocumentMasker
from pretrain.model.architectures import ARCHITECTURES
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.objectives.model import MaskedLM
from tests.data.support import corpus_of
from tests.model.support import as_batch, unpacked
from tests.support import family_tokenizer, preset, series, story, summary

TOKENIZERS = {"roberta": "byte-level", "modernbert": "byte-level", "xlm-roberta": "sentencepiece"}


def random_model(kind, tokenizer=None):
    """Its weights are large enough for a wrong position or window to show."""
    tokenizer = tokenizer or family_tokenizer(TOKENIZERS.get(kind, "wordpiece"))
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"hidden_dim" if kind == "distilbert" else "intermediate_size": 48}
    shape |= {"max_position_embeddings": 66, "initializer_range": 0.2}
    shape |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    if kind == "modernbert":
        shape |= {"local_attention": 8}
        shape |= {f"{role}_token_id": 2 for role in ("bos", "eos", "cls", "sep")}
    elif "roberta" in kind:
        shape |= {"type_vocab_size": 1}
    torch.manual_seed(0)
    return AutoModelForMaskedLM.from_config(AutoConfig.for_model(kind, **shape)).eval(), tokenizer


@pytest.fixture
def start(tmp_path):
    def saved(kind):
        for part in random_model(kind):
            part.save_pretrained(tmp_path / "start")
        return ["model.from_pretrained=start", "run.dir=run"]

    return saved


def both_losses(model, tokenizer, folder):
    """Ours on a packed batch, and plain transformers' on its documents one by one."""
    corpus = corpus_of(folder, story(8), tokenizer, max_length=64)
    masker = DocumentMasker(preset("ngram"), corpus.vocabulary)
    rows = MaskedRows(PackedRows(corpus.train), masker, PLAIN_MLM, 0).read(
        np.arange(min(6, len(PackedRows(corpus.train))))
    )
    assert rows["document_ids"].max() > 0
    plain, total = unpacked(rows, tokenizer.pad_token_id), 0
    for ids, real, labels in zip(*plain.values(), strict=True):
        if count := (labels != -100).sum():
            total += model(ids[None, real], labels=labels[None, real]).loss * count
    targets = (rows["labels"] != -100).sum()
    return MaskedLM(model).eval()(as_batch(rows))["loss"] / targets, total / targets


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_packed_batch_has_the_loss_and_gradients_of_its_documents_alone(tmp_path, kind):
    model, tokenizer = random_model(kind)
    ours, theirs = both_losses(model, tokenizer, tmp_path)
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in (ours, theirs))
    assert_close(*gradients, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize(
    "name", ["google/bert_uncased_L-2_H-128_A-2", "distilbert/distilbert-base-uncased"]
)
@torch.no_grad()
def test_published_models_have_the_same_loss_too(tmp_path, hub_tokenizer, name):
    tokenizer = hub_tokenizer(name)
    ours, theirs = both_losses(AutoModelForMaskedLM.from_pretrained(name), tokenizer, tmp_path)
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-4)


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.slow
def test_each_family_trains_further_gently_and_opens_in_a_pipeline(
    pretrain, small, start, tmp_path, kind
):
    asked = ["train", *small, *start(kind), "masking=whole_word", "model.dropout=0.1"]
    asked.append("recipe=classic")
    shown = pretrain(*asked, "train.gradient_checkpointing=true", "train.steps=20").out
    result = summary(tmp_path / "run")
    assert result["eval_loss"] < result["initial_eval_loss"]
    assert f"Before         {result['initial_eval_loss']:.3f}" in shown
    assert max(series(tmp_path / "run", "train/lr").values()) == 5e-5
    fill = pipeline("fill-mask", model="run/model")
    assert fill("the [MASK] kneads")
    assert_close(fill.model.state_dict(), random_model(kind)[0].state_dict(), rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    ("kind", "asked", "message"),
    [
        ("distilbert", "objective=mlm_nsp", "DistilBERT has none. It can take mlm, mlm_sbo"),
        ("modernbert", "objective=unilm", "ModernBERT has none"),
        ("bert", "tokenizer.cased=true", "brings its own"),
    ],
)
def test_what_an_architecture_cannot_take_is_refused(pretrain, small, start, kind, asked, message):
    assert message in pretrain("train", *small, *start(kind), asked, fails=True).err


@pytest.mark.parametrize(
    ("kind", "objective"), [("roberta", "unilm"), ("modernbert", "permutation")]
)
@pytest.mark.slow
def test_other_objectives_on_other_families(pretrain, small, start, tmp_path, kind, objective):
    pretrain("train", *small, *start(kind), f"objective={objective}", "data.max_length=64")
    losses = series(tmp_path / "run", "eval/objective_loss")
    assert losses[6] < losses[0]
    assert pipeline("fill-mask", model="run/model")("the [MASK] kneads")


@pytest.mark.slow
def test_modernbert_learns_from_scratch_with_a_bpe_vocabulary(pretrain, small, tmp_path):
    asked = ["model.architecture=modernbert", "tokenizer.kind=bpe", "model.width=64"]
    asked.append("recipe=classic")  # which starts sooner on so small a text
    pretrain("train", *small, *asked, "train.steps=200", "train.log_every=50", "run.dir=run")
    result = summary(tmp_path / "run")
    assert result["eval_loss"] < result["unigram_loss"] - 0.5
    assert pipeline("fill-mask", model="run/model").model.config.model_type == "modernbert"


@pytest.mark.parametrize("kind", ["bert", "roberta", "xlm-roberta", "modernbert"])
@pytest.mark.slow
def test_a_new_word_is_one_token_that_starts_as_the_mean_of_its_pieces(
    pretrain, small, start, tmp_path, kind
):
    (tmp_path / "words.txt").write_text("zebra\nthe\n语言模型\nzebra\n", encoding="utf-8")
    pretrain(
        "train", *small, *start(kind), "tokenizer.new_words=words.txt", "train.learning_rate=0"
    )
    (old_model, old), new = random_model(kind), AutoTokenizer.from_pretrained("run/model")
    assert len(new) == len(old) + 2
    assert new.tokenize("the zebras") == old.tokenize("the zebras")
    assert len(new.tokenize("the zebra")) == len(old.tokenize("the")) + 1
    assert len(old) + 1 in new("用语言模型来").input_ids
    before = old_model.get_input_embeddings().weight
    after = AutoModelForMaskedLM.from_pretrained("run/model").get_output_embeddings().weight
    assert torch.equal(after[: len(old)], before)
    assert_close(after[len(old)], before[old(" zebra", add_special_tokens=False).input_ids].mean(0))
