"""The examples of docs/extending.md, applied to a copy of the package and run as written."""

import json
import re
import shlex
import shutil
import sys

import pytest

from tests.support import ROOT, run, series, story, summary
from tests.tasks.support import examples, write_jsonl

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
EACH_COMMAND = """
import json, sys
from pretrain.cli import main
for arguments in json.loads(sys.argv[1]):
    sys.argv = arguments
    main()
"""
SMALL = [
    "recipe=classic",
    "data.max_length=32",
    "model.width=32",
    "train.steps=60",
    "train.log_every=10",
]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """A new file is a block that begins with its path; a table's line is a diff."""
    folder = tmp_path_factory.mktemp("extended")
    for part in ("pretrain", "conf"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    for block in blocks("python") + blocks("yaml"):
        path = folder / block.partition("\n")[0].removeprefix("# ")
        assert not path.exists()
        path.parent.mkdir(exist_ok=True)
        path.write_text(block)
    for block in blocks("diff"):
        name, table, added = block.splitlines()
        path = folder / name.removeprefix("--- ")
        before, opening, after = path.read_text().partition(f"\n{table[1:]}\n")
        assert opening, f"{path} has no line {table}"
        path.write_text(f"{before}{opening}{added[1:]}\n{after}")

    (folder / "corpus.txt").write_text(story(120))
    write_jsonl(folder / "labels.jsonl", examples("sentences", 400))
    commands = [shlex.split(line) for block in blocks("sh") for line in block.splitlines()]
    sized = [c + (SMALL if c[1] == "train" else ["train.learning_rate=5e-3"]) for c in commands]
    env = {"PYTHONPATH": str(folder), "WANDB_MODE": "disabled"}
    shown = run(sys.executable, "-c", EACH_COMMAND, json.dumps(sized), cwd=folder, env=env).out
    return folder / "runs", shown


def test_a_masking_preset(extended):
    assert summary(extended[0] / "pairs")["mask_rate"] == pytest.approx(0.25, abs=0.03)


def test_a_selection_rule(extended):
    assert summary(extended[0] / "regular")["mask_rate"] == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("name", ["replaced", "replaced-pairs"])
def test_an_auxiliary_loss_is_learnt_logged_scored_and_saved(extended, name):
    runs, shown = extended
    losses = series(runs / name, "train/replaced_loss")
    assert losses[60] < losses[10] / 2
    assert f"loss {summary(runs / name)['replaced_loss']:.3f}" in shown
    assert summary(runs / name)["replaced_accuracy"] > 0.95
    assert (runs / name / "model/heads.safetensors").exists()


def test_a_loss_with_options_and_a_helper_model(extended):
    pupil = extended[0] / "pupil"
    losses = series(pupil, "train/imitation_loss")
    assert losses[60] < losses[10] / 2
    record = json.loads((pupil / "run.json").read_text())
    options = {"imitation": {"teacher": "runs/replaced", "power": 2.0}}
    assert record["settings"]["objective.options"] == options
    assert "the model in the imitation loss" in record["fingerprints"]
    assert [path.name for path in pupil.glob("model/*.safetensors")] == ["model.safetensors"]


def test_a_task_kind(extended):
    scores = summary(extended[0] / "balanced")
    assert scores["mean_recall"] > 0.9 and scores["majority_mean_recall"] == 0.5
