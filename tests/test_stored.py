"""What a release has stored must open in every later one. `tests/stored/` is never rewritten."""

import json
import shutil

import pytest

from pretrain.files import read_json
from tests.support import ROOT, series, summary
from tests.tasks.support import task_folder

STORED = ROOT / "tests/stored/format_1"
COMMANDS = json.loads((STORED / "commands.json").read_text())


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def values(value, place):
    if isinstance(value, dict | list) and value:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from values(inner, f"{place} {name}")
    else:
        yield place, value


def run_again(pretrain, command, *more, **options):
    """The stored command, which must find its folder by itself."""
    outcome = pretrain(command, *COMMANDS[command].split(), *more, **options)
    (folder,) = STORED.glob(f"runs/{command}-*")
    return outcome, folder.relative_to(STORED)


def test_a_stopped_run_resumes_to_the_losses_that_it_had_then(pretrain, tmp_path):
    told = pretrain("train", *(tmp_path / "arguments.txt").read_text().split()).err
    assert "Resuming from step 3" in told and "goes on as recipe=classic" in told
    for name, expected in json.loads((tmp_path / "uninterrupted.json").read_text()).items():
        assert list(series(tmp_path / "run", name).values()) == pytest.approx(expected, abs=1e-4)


def test_an_evaluation_is_repeated_in_its_folder_with_its_scores(pretrain, tmp_path):
    _, folder = run_again(pretrain, "evaluate")
    assert list(tmp_path.glob("runs/evaluate-*")) == [tmp_path / folder]
    assert (tmp_path / folder / "job.json").read_text() == (
        STORED / folder / "job.json"
    ).read_text()
    for masks, scores in summary(STORED / folder)["masks"].items():
        assert summary(tmp_path / folder)["masks"][masks] == pytest.approx(scores, abs=1e-5)


def test_a_finished_finetune_is_recognised_and_a_lost_model_is_made_again(pretrain, tmp_path):
    outcome, folder = run_again(pretrain, "finetune")
    assert "already finished" in outcome.err
    shutil.rmtree(tmp_path / folder / "model")
    run_again(pretrain, "finetune")
    assert summary(tmp_path / folder).items() >= summary(STORED / folder).items()


def test_a_comparison_is_reported_again_without_training(pretrain, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/*/**/summary.json")}
    outcome, folder = run_again(pretrain, "compare", forecast=True)
    assert "all runs have finished" in outcome.err
    assert before.keys() == set(tmp_path.glob("runs/*/*/**/summary.json"))
    assert len(before) == 7 and before == {path: path.stat().st_mtime_ns for path in before}
    for name in ("results.json", "summary.json"):
        old, new = (
            dict(values(read_json(root / folder / name), "")) for root in (STORED, tmp_path)
        )
        assert new.items() >= old.items()
    assert (tmp_path / folder / "report.html").exists()


@pytest.mark.slow
def test_a_stored_comparisons_fine_tunes_count_among_its_repeats(pretrain, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/*/**/summary.json")}
    _, folder = run_again(pretrain, "compare", "finetune.repeats=2", "experiments=[ngram]")
    assert before == {path: path.stat().st_mtime_ns for path in before}
    old, new = (read_json(root / folder / "results.json")[0] for root in (STORED, tmp_path))
    assert new["tasks"]["task"]["repeats"][0] == old["tasks"]["task"]["accuracy"]


@pytest.mark.slow
def test_a_stored_comparison_keeps_its_batch_size_for_tags(pretrain, tmp_path):
    task_folder(tmp_path / "names", "entities")
    asked = ["experiments=[ngram]", "tasks=[names]", "finetune.steps=null"]
    _, folder = run_again(pretrain, "compare", *asked)
    tunes = map(summary, (tmp_path / folder).glob("*/task-*"))
    assert {each["steps"] for each in tunes if each["task"] == "entities"} == {3 * 4}


@pytest.mark.slow
def test_a_stored_run_stays_classic_however_often_it_is_stopped(pretrain, tmp_path):
    asked = ["train", *(tmp_path / "arguments.txt").read_text().split()]
    pretrain(*asked, "train.stop_after=4", "recipe=classic")
    assert "Resuming from step 4" in pretrain(*asked, "train.fast_math=true").err
    assert summary(tmp_path / "run")["recipe"] == "classic"


@pytest.mark.slow
def test_a_stored_run_is_found_by_its_name_and_another_recipe_gets_its_own(pretrain, tmp_path):
    asked = [a for a in (tmp_path / "arguments.txt").read_text().split() if "run.dir" not in a]
    before = set(tmp_path.glob("runs/*"))
    pretrain("train", *asked, "recipe=classic", "train.stop_after=1")
    (named,) = set(tmp_path.glob("runs/*")) - before
    # A classic run of this release is not taken for the default's.
    assert "Resuming" not in pretrain("train", *asked, "train.stop_after=1").err
    shutil.rmtree(named)
    (tmp_path / "run").rename(named)
    assert "Resuming from step 3" in pretrain("train", *asked).err
    assert "Resuming from step 1" in pretrain("train", *asked, "recipe=transfer").err


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.suffix}


@pytest.mark.slow
def test_a_typed_recipe_never_overwrites_what_is_stored(pretrain, tmp_path):
    (folder,), before = tmp_path.glob("runs/compare-*"), files_in(tmp_path)
    asked = ["train", *(tmp_path / "arguments.txt").read_text().split(), "recipe=transfer"]
    assert "the recipe was classic and is now transfer" in pretrain(*asked, fails=True).err
    asked = ["compare", *COMMANDS["compare"].split(), "recipe=transfer", f"run.dir={folder}"]
    assert "a comparison under recipe=classic" in pretrain(*asked, fails=True).err
    assert files_in(tmp_path) == before


@pytest.mark.slow
def test_what_is_added_to_a_stored_comparison_is_classic_too(pretrain, tmp_path):
    (folder,) = tmp_path.glob("runs/compare-*")
    (folder / "summary.json").unlink()  # as if it had been stopped
    asked = [a for a in COMMANDS["compare"].split() if not a.startswith(("seeds", "experiments"))]
    for added in (["experiments=[ngram]", "seeds=[1]"], ["experiments=[ngram,wwm]", "seeds=[0]"]):
        assert "goes on as recipe=classic" in pretrain("compare", *asked, *added).err
    for pattern in ("ngram-seed1-*", "wwm-seed0-*"):
        (run,) = folder.glob(pattern)
        assert summary(run)["recipe"] == "classic"
