import shutil
import signal

import pytest
from transformers import pipeline

from pretrain.training.trainer import Trainer
from tests.support import on_ranks, results, series, summary, weights
from tests.tasks.support import examples, task_folder

TUNED = [
    "finetune",
    "model.from_pretrained=run",
    "task.train=task/train.jsonl",
    "task.validation=task/dev.jsonl",
    "train.batch_size=8",
    "train.learning_rate=5e-3",
    "baselines=false",
]
pytestmark = pytest.mark.usefixtures("trained")


@pytest.mark.parametrize("kind", ["sentences", "pairs"])
def test_it_beats_the_majority_and_pipeline_gives_the_same_labels(pretrain, tmp_path, kind):
    task_folder(tmp_path / "task", kind)
    asked = [*TUNED, "train.epochs=6", "train.shared_tokens=0"]  # these pairs need no comparing
    assert "Majority baseline" in pretrain(*asked, "run.dir=out").out
    scores, held_out = summary(tmp_path / "out"), list(examples(kind, 30, seed=1))
    labels = [example.pop("label") for example in held_out]
    assert (scores["task"], scores["accuracy"], scores["f1"]) == (kind, 1, 1)
    assert scores["majority_accuracy"] == labels.count("far") / 30 < 0.8
    classify = pipeline("text-classification", str(tmp_path / "out/model"))
    assert [classify(example)["label"] for example in held_out] == labels


def test_pipeline_finds_the_entities_that_were_taught(pretrain, tmp_path):
    task_folder(tmp_path / "task", "entities")
    assert "Entity F1" in pretrain(*TUNED, "run.dir=out").out
    assert (summary(tmp_path / "out")["f1"], summary(tmp_path / "out")["majority_f1"]) == (1, 0)
    tag = pipeline("token-classification", "out/model", aggregation_strategy="first")
    assert [(e["entity_group"], e["word"]) for e in tag("The miner digs coal near the tower")] == [
        ("WORK", "digs coal"),
        ("PLACE", "tower"),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "steps"), [("sentences", 8), ("entities", 15)])
def test_a_batch_size_of_null_follows_the_kind_of_task(pretrain, tmp_path, kind, steps):
    task_folder(tmp_path / "task", kind)
    pretrain(*TUNED, "train.epochs=1", "train.batch_size=null", "run.dir=out")
    assert summary(tmp_path / "out")["steps"] == steps


@pytest.mark.slow
def test_the_result_ignores_micro_batches_and_the_process_count(pretrain, tmp_path):
    task_folder(tmp_path / "task", "entities")
    arguments = [
        *TUNED,
        "train.epochs=1",
        "train.batch_size=17",
        "model.dropout=0",
        "baselines=true",
    ]
    pretrain(*arguments, "run.dir=a")
    on_ranks(2, *arguments, "train.micro_batch_size=4", "run.dir=b", cwd=tmp_path)
    for name in ("train/loss", "eval/f1"):
        assert series(tmp_path / "b", name) == pytest.approx(series(tmp_path / "a", name), abs=1e-4)
    for name in ("no_pretraining_accuracy", "tf_idf_f1"):
        assert summary(tmp_path / "b")[name] == pytest.approx(summary(tmp_path / "a")[name])


@pytest.mark.slow
def test_the_baselines_owe_nothing_to_the_model_and_leave_it_alone(pretrain, tmp_path):
    task_folder(tmp_path / "task")
    pretrain(*TUNED, "train.epochs=6", "run.dir=first")
    frozen = [*TUNED, "model.from_pretrained=first", "train.learning_rate=0", "train.steps=1"]
    assert "TF-IDF" not in pretrain(*frozen, "run.dir=out").out
    shown = pretrain(*frozen, "baselines=true", "run.dir=out").out
    assert "No pretraining" in shown and "TF-IDF" in shown
    scores = summary(tmp_path / "out")
    assert scores["accuracy"] == scores["tf_idf_accuracy"] == 1
    assert scores["no_pretraining_accuracy"] < 0.8
    assert weights(tmp_path / "out") == weights(tmp_path / "first")


@pytest.mark.slow
def test_the_baseline_from_random_weights_is_not_held_back_by_perturbations(pretrain, tmp_path):
    task_folder(tmp_path / "task")
    asked = [*TUNED, "train.steps=40", "baselines=true"]
    pretrain(*asked, "run.dir=default")
    pretrain(*asked, "train.adversarial=0", "run.dir=plain")
    default, plain = tmp_path / "default", tmp_path / "plain"
    assert weights(default) != weights(plain)
    for name in ("no_pretraining_accuracy", "no_pretraining_auc"):
        assert summary(default)[name] == summary(plain)[name]


def test_without_dropout_the_inputs_are_not_perturbed(pretrain, tmp_path):
    task_folder(tmp_path / "task")
    asked = [*TUNED, "train.steps=3", "model.dropout=0"]
    pretrain(*asked, "run.dir=default")
    pretrain(*asked, "train.adversarial=0", "run.dir=plain")
    assert weights(tmp_path / "default") == weights(tmp_path / "plain")


def test_a_finished_model_is_neither_made_again_nor_written_over(pretrain, corpus_file, tmp_path):
    task_folder(tmp_path / "task")
    arguments = [*TUNED, "train.steps=2", "run.dir=out"]
    pretrain(*arguments)
    assert "already finished" in pretrain(*arguments).err
    assert "seed was 0 and is now 1" in pretrain(*arguments, "seed=1", fails=True).err
    shutil.rmtree(tmp_path / "out/model")
    pretrain(*arguments)
    assert (tmp_path / "out/model/model.safetensors").exists()
    refusal = pretrain(
        "evaluate", "model.from_pretrained=out", f"data.train={corpus_file}", fails=True
    ).err
    assert "no trained masked-LM head" in refusal


@pytest.mark.slow
def test_a_stopped_fine_tune_and_its_baseline_resume_to_the_same_result(
    pretrain, trained, tmp_path, monkeypatch
):
    task_folder(tmp_path / "task")
    asked = [
        "finetune",
        "model.from_pretrained=run",
        f"task.train={next(tmp_path.glob('task/train.*'))}",
    ]
    asked += ["train.epochs=2", "train.log_every=3"]
    pretrain(*asked, "run.dir=whole")
    assert "Stopped at step 5 of 14" in pretrain(*asked, "train.stop_after=5", "run.dir=parts").err
    assert not (tmp_path / "parts/model").exists()
    step = Trainer.step

    def interrupted_in_the_baseline(trainer, batch, **options):
        if batch.step == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(trainer, batch, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "step", interrupted_in_the_baseline)
        assert "Resuming from step 5" in pretrain("finetune", "run.dir=parts", fails=True).err
    assert "Resuming from step 3" in pretrain("finetune", "run.dir=parts").err
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    assert (weights(parts), summary(parts)) == (weights(whole), summary(whole))
    assert results(parts) == results(whole) and not (parts / "checkpoints").exists()
