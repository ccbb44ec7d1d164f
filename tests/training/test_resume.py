import json
import shutil

import pytest
from filelock import FileLock

from tests.support import metrics, series, story


def weights(folder):
    return (folder / "model/model.safetensors").read_bytes()


def results(folder):
    return [
        row | dict.fromkeys(["train/tokens_per_second", "train/utilisation"])
        for row in metrics(folder)
    ]


@pytest.fixture
def train(pretrain, small):
    settings = ["train.steps=10", "train.micro_batch_size=4", "model.dropout=0.1"]
    return lambda *more, **options: pretrain("train", *small, *settings, *more, **options)


def test_a_stopped_run_resumes_to_identical_weights_and_logs(train, tmp_path):
    train("run.dir=whole", "train.log_every=3")
    stopped = train("run.dir=parts", "train.log_every=3", "train.stop_after=4")
    assert "Stopped at step 4 of 10" in stopped.err
    assert not (tmp_path / "parts/model").exists()
    assert "Resuming from step 4" in train("run.dir=parts", "train.log_every=3").err

    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    assert results(tmp_path / "parts") == results(tmp_path / "whole")


def test_a_half_written_checkpoint_is_passed_over_and_no_step_is_logged_twice(train, tmp_path):
    train("run.dir=whole")
    train("run.dir=killed", "train.save_every=2", "train.stop_after=6")
    checkpoints = tmp_path / "killed/checkpoints"
    assert sorted(path.name for path in checkpoints.iterdir()) == ["step-4", "step-6"]
    (checkpoints / "step-6/progress.json").unlink()
    with (tmp_path / "killed/metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "train/lo')

    assert "Resuming from step 4" in train("run.dir=killed", "train.save_every=2").err
    assert weights(tmp_path / "killed") == weights(tmp_path / "whole")
    assert [row["step"] for row in metrics(tmp_path / "killed")] == list(range(11))


def test_a_finished_run_says_so_and_a_lost_export_is_made_again(train, tmp_path):
    train("run.dir=run")
    before = weights(tmp_path / "run"), metrics(tmp_path / "run")
    assert "already finished" in train("run.dir=run").err
    shutil.rmtree(tmp_path / "run/model")
    train("run.dir=run")
    assert (weights(tmp_path / "run"), metrics(tmp_path / "run")) == before


def test_another_run_in_the_folder_is_refused_with_the_difference(train, tmp_path, corpus_file):
    train("run.dir=run", "train.stop_after=2")
    error = train("run.dir=run", "train.batch_size=8", "seed=1", fails=True).err
    assert "train.batch_size was 6 and is now 8" in error
    assert "seed was the default and is now 1" in error

    (tmp_path / "other.txt").write_text(story(120, seed=1) + "zebra")
    error = train("run.dir=run", "data.train=other.txt", fails=True).err
    assert "the training text has changed" in error
    assert "the tokenizer has changed" in error

    shutil.copy(corpus_file, tmp_path / "moved.txt")
    assert "Resuming from step 2" in train("run.dir=run", "data.train=moved.txt").err


def test_a_folder_in_use_or_holding_other_work_is_left_alone(train, tmp_path):
    (tmp_path / "mine/model").mkdir(parents=True)
    assert "would overwrite its model" in train("run.dir=mine", fails=True).err
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["model"]

    with FileLock(tmp_path / "busy/.lock"):
        assert "Another job is running" in train("run.dir=busy", fails=True).err


def test_damaged_and_newer_checkpoints_are_named(train, tmp_path):
    train("run.dir=run", "train.stop_after=2")
    checkpoint = tmp_path / "run/checkpoints/step-2"
    state = json.loads((checkpoint / "progress.json").read_text())
    (checkpoint / "progress.json").write_text(json.dumps(state | {"format": 99}))
    assert "newer pretrain (format 99)" in train("run.dir=run", fails=True).err
    (checkpoint / "progress.json").write_text(json.dumps(state))
    (checkpoint / "optimiser.safetensors").write_bytes(b"short")
    assert "step-2 is damaged" in train("run.dir=run", fails=True).err


def test_a_diverging_run_stops_with_its_last_checkpoint(train, tmp_path):
    error = train("run.dir=run", "train.learning_rate=1e30", "train.save_every=1", fails=True).err
    assert "not finite at step 2" in error
    assert list(series(tmp_path / "run", "train/loss")) == [1]
    assert (tmp_path / "run/checkpoints/step-1/progress.json").exists()
