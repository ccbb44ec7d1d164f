"""No command deletes or replaces a file that the user has added or edited."""

import os
import shutil
import signal
import stat

import pytest

from tests.support import ROOT, Job, summary, weights
from tests.tasks.support import examples, task_folder, write_jsonl

IN_A_FOLDER = [
    "notes.txt",
    ".lock",
    ".thesis.partial/one.txt",
    ".old.discarded",
    ".a.0123abcd.partial",
]
IN_A_MODEL = ["LICENSE", ".git/HEAD", "onnx/model.onnx", "README.md"]
CLASSIFIER = ROOT / "tests/stored/format_1_9b883ff/sentences"


class Planted(dict):
    def __call__(self, folder, names):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"my {name}")
            self[folder / name] = f"my {name}"

    def check(self):
        assert self and {path: path.read_text() for path in self} == self


@pytest.fixture
def plant(tmp_path):
    planted = Planted()
    planted(tmp_path, IN_A_FOLDER)
    yield planted
    planted.check()


@pytest.fixture
def predict(pretrain, tmp_path):
    shutil.copy(CLASSIFIER.with_suffix(".jsonl"), tmp_path / "new.jsonl")
    return lambda *more, **options: pretrain(
        "predict", f"model.from_pretrained={CLASSIFIER}", "input=new.jsonl", *more, **options
    )


def test_an_extension_leaves_what_was_added_to_the_model_and_its_checkpoints(
    pretrain, trained, plant
):
    plant(trained, [*IN_A_FOLDER, "checkpoints/notes.txt", "checkpoints/step-6/notes.txt"])
    plant(trained / "model", IN_A_MODEL)
    before = weights(trained)
    pretrain(
        "train",
        "run.dir=run",
        "train.extend_to=12",
        "train.save_every=1",
        "train.keep_checkpoints=1",
    )
    assert (
        weights(trained) != before and "12 steps" in (trained / "model/README.new.md").read_text()
    )
    assert len(list(trained.glob("checkpoints/step-*"))) <= 3


def test_an_edited_config_stops_an_extension_before_it_trains(pretrain, trained):
    config = trained / "model/config.json"
    config.write_text(edited := config.read_text() + "\n")
    told = pretrain("train", "run.dir=run", "train.extend_to=8", fails=True).err
    assert "config.json" in told and "overwrite=true" in told and config.read_text() == edited
    assert not (trained / "checkpoints/step-8").exists()
    pretrain("train", "run.dir=run", "train.extend_to=8", "overwrite=true")
    assert summary(trained)["steps"] == 8 and "8 steps" in (trained / "model/README.md").read_text()


def test_an_export_of_an_earlier_release_keeps_its_users_files_too(pretrain, tmp_path, plant):
    shutil.copytree(CLASSIFIER.parent, tmp_path, dirs_exist_ok=True)
    plant(tmp_path / "finished/model", IN_A_MODEL)
    pretrain("train", "run.dir=finished", "train.extend_to=9")
    assert summary(tmp_path / "finished")["steps"] == 9


def test_a_stopped_fine_tune_finishes_around_the_users_files(pretrain, trained, tmp_path, plant):
    task = task_folder(tmp_path / "task")
    plant(tmp_path / "tuned", IN_A_FOLDER)
    asked = ["model.from_pretrained=run", f"task.train={task}/train.jsonl", "train.steps=4"]
    pretrain("finetune", *asked, "run.dir=tuned", "train.stop_after=2")
    plant(tmp_path / "tuned/checkpoints", ["notes.txt", "step-2/notes.txt", "no-pretraining/a"])
    plant(tmp_path / "tuned/model", IN_A_MODEL)
    pretrain("finetune", *asked, "run.dir=tuned")
    assert "no_pretraining_accuracy" in summary(tmp_path / "tuned") and weights(tmp_path / "tuned")
    assert [each.name for each in tmp_path.glob("tuned/checkpoints/**/step-*")] == ["step-2"]


@pytest.mark.parametrize(
    "command",
    ["train", "prepare", "evaluate", "inspect", pytest.param("compare", marks=pytest.mark.slow)],
)
def test_a_command_works_twice_in_a_folder_of_the_users(
    pretrain, small, trained, plant, tmp_path, command
):
    plant(tmp_path / "mine", IN_A_FOLDER)
    asked = {
        "evaluate": ["model.from_pretrained=run", "write_masks=true"],
        "inspect": [*small, "format=html"],
        "compare": [*small, "experiments=[ngram]", "seeds=[0]"],
    }
    for _ in range(2):
        pretrain(command, *asked.get(command, small), "run.dir=mine")


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "model/config.json"])
def test_a_folder_with_a_file_of_one_of_our_names_is_refused(
    pretrain, small, tmp_path, plant, name
):
    plant(tmp_path / "mine", [name])
    assert "Set another run.dir" in pretrain("train", *small, "run.dir=mine", fails=True).err


def test_the_cache_removes_nothing_that_only_looks_like_its_own(
    pretrain, small, tmp_path, plant, monkeypatch
):
    monkeypatch.setenv("PRETRAIN_CACHE", str(cache := tmp_path / "documents"))
    record = "507f1f77bcf86cd799439011"
    names = ["leases/flat.txt", "leases/cleaning", f"leases/{record[:16]}.txt", f"texts/{record}"]
    plant(cache, [*names, f"hashes/{record}", f"tokens/{record}/manifest.json"])
    pretrain("prepare", *small)
    files = set(cache.rglob("*"))
    pretrain("cache")
    assert set(cache.rglob("*")) == files
    pretrain("cache", "clean")
    assert {path for path in cache.rglob("*") if path.is_file() and path.stat().st_size} <= set(
        plant
    )


def test_a_page_replaces_only_an_earlier_page(pretrain, corpus_file, tmp_path, plant):
    plant(tmp_path, ["index.html"])
    shutil.copy(corpus_file, tmp_path / "text.html")
    asked = ["inspect", "data.train=text.html", "format=html"]
    assert "ends in .html" in pretrain(*asked, "output=notes.txt", fails=True).err
    assert "not an earlier output" in pretrain(*asked, "output=index.html", fails=True).err
    assert "the input" in pretrain(*asked, "output=text.html", "overwrite=true", fails=True).err
    assert (tmp_path / "text.html").read_text() == corpus_file.read_text()


def test_predictions_replace_only_unedited_predictions(predict, tmp_path, plant, monkeypatch):
    plant(tmp_path, ["labels.csv"])
    assert "not an earlier output" in predict("output=labels.csv", fails=True).err
    os.link(tmp_path / "new.jsonl", tmp_path / "same.jsonl")
    assert "the input" in predict("output=same.jsonl", "overwrite=true", fails=True).err
    predict("output=out.csv")
    predict("output=out.csv")
    first = (output := tmp_path / "out.csv").read_text()
    output.write_text(f"{first}a correction\n")
    assert "has been changed" in predict("output=out.csv", fails=True).err
    predict("output=out.csv", "overwrite=true")
    assert output.read_text() == first
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "another machine"))
    predict("output=out.csv")
    output.chmod(0o400)
    assert "read-only" in predict("output=out.csv", fails=True).err


def test_an_output_keeps_its_mode_and_is_written_through_a_link(predict, tmp_path):
    (target := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(target)
    predict("output=link.csv")
    assert link.is_symlink() and "prediction" in target.read_text()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_copy_of_the_records_outlasts_an_ended_prediction(predict, tmp_path, number):
    write_jsonl(tmp_path / "many.jsonl", examples("sentences", 30_000))
    asked = ["predict", f"model.from_pretrained={CLASSIFIER}", "input=many.jsonl", "output=out.csv"]
    with Job(asked, tmp_path) as job:
        assert job.wait_until(lambda: list(tmp_path.glob(".out.csv.*"))), job.output
        job.send(number)
        job.wait()
    assert bool(list(tmp_path.glob(".out.csv.*"))) == (number == signal.SIGKILL)
    predict("output=out.csv")
    assert not list(tmp_path.glob(".out.csv.*"))
