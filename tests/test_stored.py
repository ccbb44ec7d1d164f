"""What a release has stored must open in every later one. `tests/stored/` is never rewritten."""

import json
import shutil

import pytest

from tests.support import ROOT, series, summary

STORED = ROOT / "tests/stored/format_1"
COMMANDS = json.loads((STORED / "commands.json").read_text())


@pytest.fixture(autouse=True)
def stored(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)


def run_again(pretrain, command, *more):
    """The stored command, which must find its folder by itself."""
    outcome = pretrain(command, *COMMANDS[command].split(), *more)
    (folder,) = STORED.glob(f"runs/{command}-*")
    return outcome, folder.relative_to(STORED)


def test_a_stopped_run_resumes_to_the_losses_that_it_had_then(pretrain, tmp_path):
    told = pretrain("train", *(tmp_path / "arguments.txt").read_text().split()).err
    assert "Resuming from step 3" in told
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
    assert summary(tmp_path / folder) == summary(STORED / folder)


def test_a_comparison_is_reported_again_without_training(pretrain, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/*/**/summary.json")}
    _, folder = run_again(pretrain, "compare")
    assert len(before) == 7 and before == {path: path.stat().st_mtime_ns for path in before}
    for name in ("results.json", "summary.json"):
        assert (tmp_path / folder / name).read_text() == (STORED / folder / name).read_text()
    assert (tmp_path / folder / "report.html").exists()
