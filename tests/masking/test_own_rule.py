"""`masking.selection=package.module.function`."""

import json
import sys

import numpy as np
import pytest

from pretrain import Masker
from tests.support import weights

RULES = """
import numpy as np

def places(document, rng):
    return [token in ("harbour", "market") for token in document.tokens]

def coin(document, rng):
    return rng.random(len(document)) < document.rate

def second_unit(document, rng):
    return np.arange(len(document)) == np.argmax(document.units == 1)

def unkeyed(document, rng):
    return np.random.random(len(document)) < 0.5

def indices(document, rng):
    return np.arange(len(document)) % 2

def nothing(document, rng):
    return [False] * len(document)
"""


@pytest.fixture(autouse=True)
def rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "rules.py").write_text(RULES)
    sys.modules.pop("rules", None)
    return tmp_path / "rules.py"


def masker(rule, preset="dynamic"):
    return Masker(preset, vocab_size=99, mask_id=4, special_ids=[0], selection=f"rules.{rule}")


def test_inspect_shows_what_the_rule_chose(pretrain, small):
    asked = ["inspect", *small, "masking.selection=rules.places"]
    assert "as rules.places chooses" in pretrain(*asked).out
    for line in pretrain(*asked, "format=jsonl", "rows=8").out.splitlines():
        row = json.loads(line)
        chosen = [token in ("harbour", "market") for token in row["tokens"]]
        assert [label != -100 for label in row["labels"]] == chosen


def test_a_rows_draws_follow_its_key_alone():
    rows, mask = np.random.default_rng(0).integers(5, 99, (200, 50)), masker("coin")
    labels = mask(rows)[1]
    assert np.array_equal(mask(rows[7:9], indices=[7, 8])[1], labels[7:9])
    assert not np.array_equal(mask(rows, epoch=1)[1], labels)
    assert np.mean(labels != -100) == pytest.approx(0.15, abs=0.01)


def test_a_unit_is_taken_whole():
    _, labels = masker("second_unit", "whole_word")([5, 6, 7, 8, 9], word_ids=[0, 0, 1, 1, 2])
    assert labels.tolist() == [-100, -100, 7, 8, -100]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("absent.rule", "cannot be imported"),
        ("rules.absent", "has no function absent"),
        ("rules.unkeyed", "Draw only from the generator"),
        ("rules.indices", "True or False for each token"),
        ("rules.nothing", "chose no token"),
        ("rules:coin", "package.module.function"),
    ],
)
def test_a_rule_that_cannot_serve_is_refused(pretrain, small, rule, message):
    assert message in pretrain("train", *small, f"masking.selection={rule}", fails=True).err


@pytest.mark.slow
def test_a_run_resumes_exactly_and_only_under_the_same_rule(pretrain, small, tmp_path, rules):
    asked = ["train", *small, "masking.selection=rules.coin"]
    pretrain(*asked, "run.dir=whole")
    pretrain(*asked, "run.dir=parts", "train.stop_after=3")
    rules.write_text(RULES.replace("< document.rate", "< 0.3"))
    assert "selection chooses has changed" in pretrain(*asked, "run.dir=parts", fails=True).err
    rules.write_text("# a remark\n" + RULES)
    pretrain(*asked, "run.dir=parts", "train.workers=1")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")


@pytest.mark.slow
def test_nothing_imports_the_rule_that_a_stored_run_names(pretrain, small, corpus_file, rules):
    pretrain("train", *small, "masking.selection=rules.coin", "run.dir=run")
    rules.write_text("raise SystemExit('imported')")
    del sys.modules["rules"]
    pretrain("evaluate", "model.from_pretrained=run")
    pretrain("fill", "model.from_pretrained=run", "text=the [MASK]")
    onwards = [each for each in small if not each.startswith("model.")]
    pretrain("train", *onwards, "model.from_pretrained=run")
    assert (
        "add masking.selection=rules.coin"
        in pretrain("train", *small, "run.dir=run", fails=True).err
    )


@pytest.mark.slow
def test_compare_takes_a_rule_as_an_entry(pretrain, small, tmp_path):
    entries = "experiments=[ngram,ngram masking.selection=rules.places]"
    pretrain("compare", *small, entries, "seeds=[0,1]", "run.dir=both")
    results = json.loads((tmp_path / "both/results.json").read_text())
    assert len({json.dumps(each["eval_loss"]) for each in results}) == 4
