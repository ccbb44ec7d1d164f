import json
import math

import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForMaskedLM, AutoTokenizer

from tests.support import on_ranks, story, summary

SCORED = ["evaluate", "model.from_pretrained=run"]


def flat(folder):
    scores = summary(folder)
    masks = {(name, key): x for name, each in scores["masks"].items() for key, x in each.items()}
    return masks | {"pseudo_perplexity": scores.get("pseudo_perplexity", 0)}


@torch.no_grad()
def assert_as_plain_transformers(name, folder):
    model = AutoModelForMaskedLM.from_pretrained(name)
    lines = [json.loads(line) for line in (folder / "masks.jsonl").read_text().splitlines()]
    for masks, scores in summary(folder)["masks"].items():
        own = [line for line in lines if line["masks"] == masks]
        logits = torch.cat([model(torch.tensor([line["input_ids"]])).logits[0] for line in own])
        labels = torch.tensor([label for line in own for label in line["labels"]])
        right = (logits.topk(5).indices == labels[:, None])[labels != -100].float()
        plain = cross_entropy(logits, labels), right[:, 0].mean(), right.sum(1).mean(), len(right)
        ours = [scores[key] for key in ("loss", "top1", "top5", "targets")]
        assert ours == pytest.approx(list(map(float, plain)), abs=1e-4)


def test_scores_are_those_of_plain_transformers_and_of_the_run_itself(pretrain, trained, tmp_path):
    assert "Unigram" in pretrain(*SCORED, "write_masks=true", "run.dir=out").out
    assert_as_plain_transformers(trained / "model", tmp_path / "out")
    for key in ("eval_loss", "eval_accuracy", "unigram_loss"):
        assert summary(tmp_path / "out")[key] == pytest.approx(summary(trained)[key], abs=1e-5)


@pytest.mark.slow
@pytest.mark.download
def test_a_published_model_finds_spans_harder_than_tokens(pretrain, hub_tokenizer, tmp_path):
    hub_tokenizer(name := "google/bert_uncased_L-2_H-128_A-2")
    (tmp_path / "a.txt").write_text(story(documents=30))
    text = ["data.validation=a.txt", "write_masks=true", "run.dir=out"]
    pretrain("evaluate", f"model.from_pretrained={name}", *text)
    assert_as_plain_transformers(name, tmp_path / "out")
    assert flat(tmp_path / "out")["token", "loss"] < flat(tmp_path / "out")["span", "loss"]


@pytest.mark.slow
def test_scores_ignore_the_batch_size_and_the_process_count(pretrain, trained, tmp_path):
    (tmp_path / "other.txt").write_text(story(documents=12, seed=1))
    arguments = [*SCORED, "data.validation=other.txt", "pseudo_perplexity=true", "pseudo_rows=3"]
    pretrain(*arguments, "run.dir=a")
    pretrain(*arguments, "run.dir=b", "train.batch_size=1")
    on_ranks(2, *arguments, "run.dir=c", cwd=tmp_path)
    for other in "bc":
        assert flat(tmp_path / other) == pytest.approx(flat(tmp_path / "a"), rel=1e-5)
    assert summary(tmp_path / "c")["world_size"] == 2


@torch.no_grad()
def test_pseudo_perplexity_hides_each_token_in_turn(pretrain, trained, tmp_path):
    (tmp_path / "one.txt").write_text(text := "The baker kneads dough near the tower.")
    pretrain(*SCORED, "data.validation=one.txt", "pseudo_perplexity=true", "run.dir=out")
    tokenizer = AutoTokenizer.from_pretrained(trained / "model")
    ids = torch.tensor(tokenizer.encode(text))
    hidden = torch.eye(len(ids), dtype=torch.bool)[1:-1]
    model = AutoModelForMaskedLM.from_pretrained(trained / "model")
    logits = model(torch.where(hidden, tokenizer.mask_token_id, ids)).logits[hidden]
    assert summary(tmp_path / "out")["pseudo_perplexity"] == pytest.approx(
        math.exp(cross_entropy(logits, ids[1:-1])), rel=1e-5
    )


@pytest.mark.slow
def test_a_runs_own_text_is_checked_and_a_typed_default_is_obeyed(pretrain, small, tmp_path):
    (text := tmp_path / "mine.txt").write_text(story(documents=60))
    pretrain("train", *small, "data.train=mine.txt", "data.max_length=160", "run.dir=run")
    assert "has changed" not in pretrain(*SCORED, "run.dir=a").err
    pretrain(*SCORED, "data.max_length=128", "run.dir=b")
    assert [summary(tmp_path / name)["row_length"] for name in "ab"] == [160, 128]
    assert "may have been" not in pretrain(*SCORED, "data.train=mine.txt").err
    for own_text in ([], ["data.train=mine.txt"]):
        warned = pretrain(*SCORED, *own_text, "data.validation_share=0.5").err
        assert "This run had data.validation_share=0.05" in warned
    text.write_text(story(documents=90))
    assert "may have been trained on" in pretrain(*SCORED).err
    text.unlink()
    assert "Name one with data.validation" in pretrain(*SCORED, fails=True).err


def test_it_never_writes_over_a_run(pretrain, trained):
    before = summary(trained)
    assert "Set another run.dir" in pretrain(*SCORED, "run.dir=run", fails=True).err
    assert summary(trained) == before
    assert "needs a model" in pretrain("evaluate", fails=True).err
