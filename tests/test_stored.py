"""What a release has stored must open in every later one. `tests/stored/` is never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from pretrain.files import read_json
from pretrain.runs import folder as job_folders
from pretrain.runs.folder import JobFolder
from pretrain.settings import leaves
from tests.support import ROOT, series, summary, weights
from tests.tasks.support import task_folder

FIRST, SECOND = ROOT / "tests/stored/format_1", ROOT / "tests/stored/format_1_9b883ff"
KINDS = ["sentences", "pairs", "tokens", "regression", "multi_label"]
# By name: the release's folder, the job's folder within it, and the command that made it.
JOBS = {
    name: (SECOND, "runs/ngram-6d57f915" if name == "stopped" else name, command.split())
    for name, command in read_json(SECOND / "commands.json").items()
}
JOBS["first run"] = FIRST, "run", ["train", *(FIRST / "arguments.txt").read_text().split()]
for command, arguments in read_json(FIRST / "commands.json").items():
    (found,) = FIRST.glob(f"runs/{command}-*")
    JOBS[f"first {command}"] = FIRST, found.relative_to(FIRST), [command, *arguments.split()]


class Stored:
    """A copy of a stored job, in the working directory."""

    def __init__(self, pretrain, tmp_path, name):
        release, place, self._command = JOBS[name]
        shutil.copytree(release, tmp_path, dirs_exist_ok=True)
        self._pretrain, self.original, self.path = pretrain, release / place, tmp_path / place

    def run(self, *more, **options):
        return self._pretrain(*self._command, f"run.dir={self.path}", *more, **options)

    def stamps(self, pattern):
        return {path: path.stat().st_mtime_ns for path in self.path.glob(pattern)}

    def files(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.suffix}


@pytest.fixture
def stored(pretrain, tmp_path):
    return lambda name: Stored(pretrain, tmp_path, name)


def flat(value):
    """Return every number and text in some JSON, by its place."""

    def as_mapping(each):
        if isinstance(each, list):
            each = dict(enumerate(each))
        return {k: as_mapping(v) for k, v in each.items()} if isinstance(each, dict) else each

    return dict(leaves(as_mapping(value)))


@pytest.mark.parametrize("name", ["first run", "stopped", "classic", "continued", "timed"])
def test_a_stopped_run_resumes_from_its_step_and_finishes(stored, name):
    job = stored(name)
    told = job.run().err
    assert "Resuming from step 3" in told and summary(job.path)["steps"] > 3
    assert ("may get other masks" in told) == (name in ("first run", "classic", "continued"))
    assert series(job.path, "train/loss")[2] == series(job.original, "train/loss")[2]
    for old in ("run.json", "config.yaml"):
        kept = job.path / old.replace(".", ".format-1.")
        assert kept.read_bytes() == (job.original / old).read_bytes()
    assert read_json(job.path / "run.json")["format"] == 2
    assert JobFolder(job.path, "train").stored().id == read_json(job.original / "run.json")["id"]


def test_a_runs_own_recipe_may_be_typed_though_it_has_gained_a_setting(stored):
    job = stored("stopped")
    assert "Resuming from step 3" in job.run("recipe=transfer").err
    assert read_json(job.path / "run.json")["settings"]["train.sampled_softmax"] == 0


@pytest.mark.parametrize("name", ["first run", "stopped"])
def test_a_folder_alone_resumes_to_the_losses_that_it_had_then(stored, pretrain, name):
    job = stored(name)
    pretrain("train", f"run.dir={job.path}")
    losses = read_json(JOBS[name][0] / "uninterrupted.json")
    for metric, expected in losses.get(name, losses).items():
        assert list(series(job.path, metric).values()) == pytest.approx(expected, abs=1e-4)
    tokenizers = job.path / "model", job.original / "checkpoints/step-3"
    assert len({(each / "tokenizer.json").read_text() for each in tokenizers}) == 1


@pytest.mark.parametrize("name", ["finished", "extended", "first finetune", *KINDS])
def test_a_finished_job_is_not_redone(stored, name):
    job = stored(name)
    before = job.stamps("model/*")
    assert "already finished" in job.run().err
    assert job.stamps("model/*") == before and summary(job.path) == summary(job.original)


def test_an_extended_run_can_be_extended_again(stored):
    job = stored("extended")
    job.run("train.extend_to=8")
    assert summary(job.path)["extended_from"] == [4, 6]


@pytest.mark.parametrize("kind", KINDS)
def test_a_classifier_gives_its_old_predictions(stored, pretrain, tmp_path, kind):
    stored(kind)
    pretrain("predict", f"model.from_pretrained={kind}", f"input={kind}.jsonl", "output=new.jsonl")
    old, new = (
        flat(list(map(json.loads, (tmp_path / name).read_text().splitlines()[:6])))
        for name in (f"predictions/{kind}.jsonl", "new.jsonl")
    )
    assert new == pytest.approx(old, abs=1e-5)


@pytest.mark.parametrize("name", ["first evaluate", "evaluate"])
def test_an_evaluation_is_repeated_with_its_scores(stored, name):
    job = stored(name)
    job.run()
    scores = [flat(summary(each)["masks"]) for each in (job.path, job.original)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)
    assert (job.path / "job.format-1.json").read_text() == (job.original / "job.json").read_text()


def test_a_lost_classifier_is_made_again(stored):
    job = stored("first finetune")
    shutil.rmtree(job.path / "model")
    job.run("baselines=false", "task.holdout=random")
    again, original = summary(job.path), summary(job.original)
    assert {name: again[name] for name in original} == original


@pytest.mark.slow
@pytest.mark.parametrize("name", ["first compare", "compare"])
def test_a_comparison_is_reported_again_without_training(stored, name):
    job = stored(name)
    patterns = ("*/**/summary.json", "*/probe-*", "*/model/*")
    before = list(map(job.stamps, patterns))
    for _ in ("as it was stored", "as it has been upgraded"):
        assert "all runs have finished" in job.run(forecast=True).err
        assert list(map(job.stamps, patterns)) == before
    for file in ("results.json", "summary.json"):
        old, new = (flat(read_json(root / file)) for root in (job.original, job.path))
        assert new.items() >= old.items()


@pytest.mark.slow
def test_what_is_added_to_a_comparison_is_made_as_the_rest_was(stored, tmp_path):
    job = stored("first compare")
    before = job.stamps("*/**/summary.json")
    task_folder(tmp_path / "names", "entities")
    job.run("experiments=[ngram,roberta]", "finetune.repeats=2", "tasks=[names]")
    assert job.stamps("*/**/summary.json").items() >= before.items()
    old, new = (read_json(root / "results.json")[0] for root in (job.original, job.path))
    assert new["tasks"]["task"]["repeats"][0] == old["tasks"]["task"]["accuracy"]
    (added,), (stored_run,) = job.path.glob("roberta-*"), job.path.glob("ngram-*")
    assert summary(added)["recipe"] == "classic"
    assert len({(run / "model/tokenizer.json").read_text() for run in (added, stored_run)}) == 1
    tunes = [read_json(each)["settings"] for each in added.glob("task-*/job.json")]
    assert {each["train.batch_size"] for each in tunes} == {32}


@pytest.mark.parametrize(
    ("name", "typed", "difference"),
    [
        ("first run", "recipe=transfer", "recipe.name was classic and is now transfer"),
        ("first compare", "recipe=transfer", "recipe.name was classic and is now transfer"),
        ("stopped", "masking=span", "masking.unit was token and is now word"),
        ("stopped", "train.weight_decay=0", "train.weight_decay was 0.01 and is now 0.0"),
        ("tokens", "model.dropout=0", "model.dropout was 0.1 and is now 0.0"),
        ("compare", "train.steps=5", "train.steps was 4 and is now 5"),
    ],
)
def test_a_typed_value_that_contradicts_a_folder_is_refused(stored, name, typed, difference):
    job = stored(name)
    before = job.files()
    assert difference in job.run(typed, fails=True).err
    assert job.files() == before


def test_a_changed_text_is_still_refused(stored, tmp_path):
    job = stored("first run")
    with (tmp_path / "text.txt").open("a") as text:
        text.write("The baker sows.\n")
    assert "the training text has changed" in job.run(fails=True).err


def test_a_text_that_is_now_read_differently_is_told_of_once(stored):
    job = stored("first run")
    record = read_json(job.path / "run.json")
    record["fingerprints"]["the tokenizer"] = "of the tokens as they were misread"
    (job.path / "run.json").write_text(json.dumps(record))
    assert "reads the run's text differently" in job.run("train.stop_after=4").err
    assert "differently" not in job.run().err and weights(job.path)


def test_a_new_run_says_how_to_resume_an_old_folder_of_its_name(stored, pretrain):
    stored("stopped")
    told = pretrain(*JOBS["stopped"][2], "--cfg", "job").err
    assert "add run.dir=runs/ngram-6d57f915" in told


@pytest.mark.parametrize("survived", range(3))
def test_an_upgrade_survives_a_kill_at_each_of_its_writes(stored, monkeypatch, survived):
    job, replaced, replace = stored("stopped"), [], Path.replace

    def killed_before_a_write(partial, target):
        if target.parent == job.path and len(replaced) == survived:
            left = partial.with_name(f".{target.name}.0123abcd.partial")
            shutil.copy(partial, left)  # a kill cleans nothing up
            raise KeyboardInterrupt
        replaced.extend([target] if target.parent == job.path else [])
        return replace(partial, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", killed_before_a_write)
        job.run(fails=True)
    assert read_json(job.path / "run.json")["format"] < job_folders.RECORD_FORMAT
    assert "Resuming from step 3" in job.run("train.stop_after=4").err
    assert (job.path / "run.format-1.json").read_text() == (job.original / "run.json").read_text()
    assert not list(job.path.glob(".*.partial"))
