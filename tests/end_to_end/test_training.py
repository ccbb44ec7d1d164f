import json
import sys

import pytest
import yaml

from tests.support import run, series, summary

PLAIN_TRANSFORMERS = """
import json, sys
sys.modules["pretrain"] = None  # importing it now fails
from transformers import AutoModelForMaskedLM, pipeline
_, report = AutoModelForMaskedLM.from_pretrained("run/model", output_loading_info=True)
assert all("pooler" in key for key in report.pop("unexpected_keys"))  # which classifiers take
assert not any(report.values()), report
fill = pipeline("fill-mask", model="run/model")
print(json.dumps([fill(sys.argv[1])[0], fill.tokenizer.model_max_length]))
"""


@pytest.mark.slow
def test_a_run_learns_from_context_and_opens_in_plain_transformers(pretrain, small, tmp_path):
    settings = ["model.width=64", "train.steps=200", "train.batch_size=8", "train.eval_every=100"]
    shown = pretrain(
        "train", "+experiment=ngram", *small, *settings, "run.dir=run", curves=True
    ).out
    folder = tmp_path / "run"
    result = summary(folder)

    assert result["eval_loss"] < result["unigram_loss"] - 1.5
    assert result["mask_rate"] == pytest.approx(0.171, abs=0.008)
    assert 0.95 * 200 * 8 * 32 < result["tokens"] <= 200 * 8 * 32
    assert list(series(folder, "eval/loss")) == [0, 100, 200]
    assert f"{result['unigram_loss']:.3f}" in shown and "____" in shown
    assert yaml.safe_load((folder / "config.yaml").read_text())["train"]["steps"] == 200
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert f"{result['eval_loss']:.3f}" in (folder / "model/README.md").read_text()

    text = "The baker [MASK] dough near the market."
    printed = run(sys.executable, "-c", PLAIN_TRANSFORMERS, text, cwd=tmp_path).out
    best, limit = json.loads(printed)
    assert (best["token_str"], limit) == ("kneads", 32)
    for model in ("run", "run/model", "run/checkpoints/step-200"):
        filled = pretrain("fill", f"model.from_pretrained={model}", f"text={text}", "top_k=1").out
        assert filled.split()[-2:] == ["kneads", f"{best['score']:.1%}"]


def test_chinese_text_trains_with_the_defaults(pretrain, small, tmp_path):
    characters = "".join(map(chr, range(0x4E00, 0x4E00 + 5000)))
    (tmp_path / "语料(1),甲.txt").write_text(characters, encoding="gb18030")
    shown = pretrain("train", *small, "data.train=语料(1),甲.txt", "data.encoding=GB18030").out
    assert "4,750 tokens" in shown and "0.00% of the characters" in shown


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "FacebookAI/roberta-base"])
def test_a_named_tokenizer_is_exported_unchanged(pretrain, small, hub_tokenizer, name):
    from transformers import AutoTokenizer

    original = hub_tokenizer(name)
    pretrain("train", *small, f"tokenizer.name={name}", "run.dir=run")
    text = f"The Baker {original.mask_token} dough."
    assert AutoTokenizer.from_pretrained("run/model")(text).input_ids == original(text).input_ids
    assert "Mask 1" in pretrain("fill", "model.from_pretrained=run", "text=a [MASK] b").out


@pytest.mark.slow
def test_a_model_that_does_not_fit_is_refused_before_the_first_step(pretrain, small, tmp_path):
    from transformers import AutoTokenizer

    pretrain("train", *small, "run.dir=start")
    further = ["train", *small, "model.from_pretrained=start/model", "run.dir=further"]

    tokenizer = AutoTokenizer.from_pretrained("start/model")
    size = len(tokenizer)
    tokenizer.add_tokens(["zebra"])
    tokenizer.save_pretrained("start/model")
    error = pretrain(*further, fails=True).err
    assert f"{size + 1} tokens" in error and f"{size} embeddings" in error

    tokenizer = AutoTokenizer.from_pretrained("start/checkpoints/step-6")
    tokenizer.mask_token = None
    tokenizer.save_pretrained("start/model")
    assert "no mask token" in pretrain(*further, fails=True).err
    assert not (tmp_path / "further").exists()


def test_fill_shows_text_as_text_and_names_mistakes(pretrain, trained):
    fill = ["fill", "model.from_pretrained=run"]
    shown = pretrain(*fill, "text=[red]\x1b[2J ${seed} 语, [mask] [MASK]").out
    assert shown.startswith("[red]\\x1b[2J ${seed} 语, [mask] [MASK]\n")
    assert "Mask 2" in shown
    assert "no mask" in pretrain(*fill, "text=none here", fails=True).err
    assert "at most 32" in pretrain(*fill, "text=[MASK]" + " the" * 40, fails=True).err
    assert "needs a model and a text" in pretrain(*fill, fails=True).err
    missing = pretrain("fill", "model.from_pretrained=./nowhere", "text=[MASK]", fails=True)
    assert "no such folder" in missing.err
