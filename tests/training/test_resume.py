import json
import shutil

import pytest
import yaml
from filelock import FileLock
from hydra import compose

from pretrain.config.presets import CONFIG_FOLDER
from pretrain.config.train import TrainSettings
from pretrain.model.version import ModelVersion
from pretrain.settings import declarations
from tests.support import metrics, results, series, story, summary, weights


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


@pytest.mark.slow
def test_a_resumed_run_of_a_loaded_model_keeps_its_dropout(train, tmp_path):
    train("run.dir=start")
    train("run.dir=whole", "model.from_pretrained=start")
    train("run.dir=parts", "model.from_pretrained=start", "train.stop_after=4")
    train("run.dir=parts", "model.from_pretrained=start")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_finished_run_says_so_and_a_lost_export_is_made_again(train, tmp_path):
    train("run.dir=run")
    before = weights(tmp_path / "run"), metrics(tmp_path / "run")
    assert "already finished" in train("run.dir=run").err
    shutil.rmtree(tmp_path / "run/model")
    train("run.dir=run")
    assert (weights(tmp_path / "run"), metrics(tmp_path / "run")) == before


@pytest.mark.slow
def test_another_run_in_the_folder_is_refused_with_the_difference(train, tmp_path, corpus_file):
    train("run.dir=run", "train.stop_after=2")
    error = train("run.dir=run", "train.batch_size=8", "seed=1", fails=True).err
    assert "train.batch_size was 6 and is now 8" in error
    assert "seed was 0 and is now 1" in error

    (tmp_path / "other.txt").write_text(story(120, seed=1) + "zebra")
    error = train("run.dir=run", "data.train=other.txt", fails=True).err
    assert "the training text has changed" in error

    shutil.copy(corpus_file, tmp_path / "moved.txt")
    assert "Resuming from step 2" in train("run.dir=run", "data.train=moved.txt").err


@pytest.mark.slow
def test_a_run_resumes_to_the_same_weights_after_the_defaults_have_changed(
    train, tmp_path, monkeypatch
):
    train("run.dir=whole")
    train("train.stop_after=4")
    (stopped,) = tmp_path.glob("runs/*")

    presets = shutil.copytree(CONFIG_FOLDER, tmp_path / "conf")
    for name, old, new in [
        ("recipe/transfer", "bag_of_words: 1.0", "bag_of_words: 0.5"),
        ("model/tiny", "3.0e-3", "1.0e-3"),
        ("masking/ngram", "gap: 1", "gap: 2"),
    ]:
        preset = presets / f"{name}.yaml"
        preset.write_text(preset.read_text().replace(old, new))
    monkeypatch.setattr("pretrain.cli.call.CONFIG_FOLDER", presets)
    monkeypatch.setattr("hydra.compose", compose)  # and not the tests' cache of the old presets
    declared = declarations(TrainSettings)
    for key, default in {"train.weight_decay": 0.3, "tokenizer.vocab_size": 60}.items():
        monkeypatch.setitem(declared, key, declared[key]._replace(default=default))
    new = yaml.safe_load(train("run.dir=new", "--cfg", "job").out)
    assert (new["train"]["weight_decay"], new["train"]["learning_rate"]) == (0.3, 1e-3)
    # The vocabulary comes from the checkpoint, however a new one would be trained.
    monkeypatch.setattr("pretrain.corpus.splits.trained_tokenizer", None)

    assert "Resuming from step 4" in train().err
    for file in (tmp_path / "whole/model").iterdir():
        assert (stopped / "model" / file.name).read_bytes() == file.read_bytes()


def test_a_resume_needs_only_the_folder_and_keeps_what_was_adjusted(train, pretrain, tmp_path):
    train("run.dir=run", "train.log_every=5", "train.stop_after=2")
    pretrain("train", "run.dir=run")
    assert list(series(tmp_path / "run", "train/loss")) == [5, 10]


def test_a_folder_in_use_or_holding_other_work_is_left_alone(train, tmp_path):
    (tmp_path / "mine/model").mkdir(parents=True)
    assert "would overwrite its model" in train("run.dir=mine", fails=True).err
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["model"]

    with FileLock(tmp_path / "busy/.pretrain.lock"):
        assert "Another job is running" in train("run.dir=busy", fails=True).err


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-10] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", flip_a_bit),
        ("optimiser.safetensors", lambda path: path.write_bytes(b"short")),
        ("config.json", lambda path: path.unlink()),
        ("progress.json", lambda path: path.write_text("")),
        ("progress.json", lambda path: path.write_text(path.read_text().replace(": 6,", ": 7,"))),
    ],
)
@pytest.mark.slow
def test_a_damaged_checkpoint_is_set_aside_for_the_one_before(train, tmp_path, name, damage):
    train("run.dir=whole", "train.save_every=3")
    train("run.dir=run", "train.save_every=3", "train.stop_after=6")
    damage(tmp_path / "run/checkpoints/step-6" / name)
    told = train("run.dir=run", "train.save_every=3").err
    assert f"step-6 is damaged ({name}" in told and "Resuming from step 3" in told
    assert (tmp_path / "run/checkpoints/step-6.damaged").is_dir()
    assert weights(tmp_path / "run") == weights(tmp_path / "whole")
    assert results(tmp_path / "run") == results(tmp_path / "whole")


def test_a_newer_format_is_refused_and_left_alone(train, tmp_path):
    train("run.dir=run", "train.stop_after=2")
    state = tmp_path / "run/checkpoints/step-2/progress.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"format": 99}))
    assert "newer pretrain (format 99)" in train("run.dir=run", fails=True).err
    assert {path.suffix for path in state.parent.iterdir()} == {".json", ".safetensors", ".txt"}


@pytest.mark.slow
def test_the_best_checkpoint_stays_beside_the_newest_and_can_be_trained_further(train, tmp_path):
    (tmp_path / "unlike.txt").write_text("near near near near . . . . " * 40)
    unlike = ["data.validation=unlike.txt", "train.save_every=2"]
    train("run.dir=run", *unlike, "train.keep_checkpoints=1", "train.learning_rate=0.03")
    losses = series(tmp_path / "run", "eval/loss")
    best = min([2, 4, 6, 8, 10], key=losses.get)
    assert best < 10 and summary(tmp_path / "run")["best_checkpoint"] == f"step-{best}"
    assert {path.name for path in tmp_path.glob("run/checkpoints/*")} == {f"step-{best}", "step-10"}
    train("run.dir=more", *unlike, f"model.from_pretrained=run/checkpoints/step-{best}")
    assert summary(tmp_path / "more")["initial_eval_loss"] == pytest.approx(losses[best], abs=1e-5)


def test_a_diverging_run_stops_and_saves_nothing(train, tmp_path):
    error = train("run.dir=run", "train.learning_rate=1e30", fails=True).err
    assert "not finite at step" in error
    assert list(series(tmp_path / "run", "train/loss")) == [1]
    assert not (tmp_path / "run/checkpoints").exists()


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["model.from_pretrained", "model.embeddings_from"])
def test_other_weights_in_the_starting_folder_make_another_run(train, trained, tmp_path, setting):
    asked = [f"{setting}=run/model", "train.steps=2", "run.dir=further"]
    train(*asked)
    (trained / "model/eval_results.json").write_text("{}")
    assert "already finished" in train(*asked).err
    train("run.dir=other", "seed=1", "train.steps=1")
    shutil.copy(tmp_path / "other/model/model.safetensors", trained / "model")
    assert f"the starting model ({setting}) has changed" in train(*asked, fails=True).err


@pytest.mark.slow
@pytest.mark.download
def test_a_hub_model_has_the_fingerprint_of_its_files(hub_tokenizer, tmp_path):
    from transformers.utils import cached_file

    hub_tokenizer(name := "google/bert_uncased_L-2_H-128_A-2")
    for file in ("config.json", "model.safetensors"):
        shutil.copyfile(cached_file(name, file), tmp_path / file)
    assert ModelVersion(name).fingerprint == ModelVersion(str(tmp_path)).fingerprint
    with (tmp_path / "model.safetensors").open("r+b") as weights_file:
        weights_file.seek(-4, 2)
        weights_file.write(b"edit")
    assert ModelVersion(name).fingerprint != ModelVersion(str(tmp_path)).fingerprint
