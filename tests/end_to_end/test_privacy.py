"""Neither W&B nor an exported model gets the user's text or folders."""

import os
import stat

import pytest

from pretrain.runs.privacy import FileNames
from tests.support import story
from tests.tasks.support import examples, write_jsonl
from tests.training.test_tracking import read_records, tracked

WORD, FOLDER = "quixby", "ward 7 of stmungo"


def sent_to_wandb(folder):
    """Return all that `wandb sync` would upload. The logs beside it stay on the machine."""
    paths = [*folder.rglob("*.wandb"), *folder.glob("**/offline-run-*/files/**/*")]
    assert paths
    return b"".join(path.read_bytes() for path in paths if path.is_file())


def published(folder):
    return b"".join(path.read_bytes() for path in folder.glob("model/*"))


@pytest.fixture
def private(tmp_path):
    (folder := tmp_path / FOLDER).mkdir()
    (folder / "notes.txt").write_text(story(80).replace("The ", f"The {WORD} "))
    (folder / "terms.txt").write_text("kneads dough\nmends nets\nsows barley\n")
    labelled = ({**each, "label": f"{WORD} {each['label']}"} for each in examples("sentences", 60))
    write_jsonl(folder / "train.jsonl", labelled)
    return folder


@pytest.mark.slow
def test_no_command_sends_a_planted_word_or_a_folders_name(small, private, tmp_path):
    text = [*small, f"data.train={private}/notes.txt"]
    model, task = f"model.from_pretrained={private}/train", f"task.train={private}/train.jsonl"
    entry = f"masking.unit=phrase masking.lexicon='{private}/terms.txt'"
    commands = {
        "train": text,
        "evaluate": [model],
        "finetune": [model, task, "train.steps=2", "baselines=false"],
        "compare": [
            *text,
            task,
            f"experiments=[{entry}]",
            "seeds=[0]",
            "finetune.steps=1",
            "finetune.repeats=1",
        ],
    }
    for command, asked in commands.items():
        tracked(command, *asked, f"run.dir={private / command}", cwd=private)
        sent = sent_to_wandb(private / command)
        assert b"notes.txt" in sent or b"train.jsonl" in sent
        records = (
            r for part in (private / command).rglob("offline-run-*") for r in read_records(part)
        )
        assert not any(record.run.host for record in records)
        for secret in (WORD, "stmungo", tmp_path.name):
            assert secret.encode() not in sent, command
    for command in ("train", "finetune"):
        assert b"stmungo" not in published(private / command)


@pytest.mark.slow
def test_samples_are_sent_when_asked_for_and_still_without_folders(small, private, tmp_path):
    asked = [f"data.train={private}/notes.txt", "wandb.samples=true", "run.dir=run"]
    tracked("train", *small, *asked, cwd=tmp_path)
    sent = sent_to_wandb(tmp_path / "run")
    assert WORD.encode() in sent and b"stmungo" not in sent


@pytest.mark.parametrize(
    ("key", "value", "sent"),
    [
        (
            "data.train",
            ["a b/c.txt", "~/d/*.txt", "C:\\e\\f.txt", "g/h/"],
            ["c.txt", "*.txt", "f.txt", "h"],
        ),
        ("data.train", "hf:org/name:config", "hf:org/name:config"),
        ("data.train", "hf:/data/local:config", "hf:local:config"),
        ("data.exclude", "old/drafts", "drafts"),
        ("model.from_pretrained", "org/name@main", "org/name@main"),
        ("model.from_pretrained", "./models/mine", "mine"),
        (
            "experiments",
            ["span masking.lexicon=/a/b.txt seed=1"],
            ["span masking.lexicon=b.txt seed=1"],
        ),
    ],
)
def test_a_path_becomes_its_name_and_a_hub_id_stays(key, value, sent):
    assert FileNames({key: value})(value) == sent


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_a_models_files_follow_the_umask(pretrain, small, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        pretrain("train", *small, "run.dir=run")
    finally:
        os.umask(before)
    files = [*tmp_path.glob("run/model/*"), *tmp_path.glob("run/checkpoints/*/*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {mode}
