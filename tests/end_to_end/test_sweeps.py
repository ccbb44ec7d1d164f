"""Optuna, submitit and `wandb agent`, each from its example in `conf/`."""

import json
import shutil

import pytest
import yaml

from tests.support import ROOT, on_ranks, run_pretrain, summary

pytestmark = pytest.mark.slow


def configs(folder):
    found = folder.glob("runs/*/config.yaml")
    return {path.parent: yaml.safe_load(path.read_text("utf-8")) for path in found}


def test_an_optuna_sweep_names_its_best_trial(small, corpus_file, tmp_path):
    text = shutil.copy(corpus_file, tmp_path / "故事 (1).txt")
    output = on_ranks(1, "train", "+sweep=optuna", *small, f"data.train={text}", cwd=tmp_path)
    trials = configs(tmp_path)
    best = min(trials, key=lambda folder: summary(folder)["eval_loss"])
    named = yaml.safe_load((tmp_path / "runs/optuna/optimization_results.yaml").read_text())
    rate = trials[best]["train"]["learning_rate"]
    assert len(trials) == 4 and named["best_value"] == summary(best)["eval_loss"]
    assert named["best_params"]["train.learning_rate"] == rate
    assert f"Best parameters: {{'train.learning_rate': {rate}" in output


def test_a_metric_that_the_summary_lacks_ends_the_sweep(pretrain, small, tmp_path):
    shown = pretrain("train", "-m", "+sweep=optuna", *small, "run.metric=f1", fails=True).err
    assert "run.metric is f1" in shown and "eval_loss" in shown and len(configs(tmp_path)) == 1


def test_submitit_runs_each_job_in_a_process_of_its_own(small, tmp_path):
    asked = ["train", "-m", "hydra/launcher=submitit_local", *small, "wandb.mode=disabled"]
    run_pretrain(*asked, "seed=0,1", "run.dir=runs", cwd=tmp_path)
    jobs = configs(tmp_path)
    assert sorted(config["seed"] for config in jobs.values()) == [0, 1]
    assert all(summary(folder)["steps"] == 6 for folder in jobs)


def test_the_slurm_example_composes(pretrain):
    shown = pretrain("train", "+sweep=[optuna,submitit]", "--cfg", "hydra").out
    assert "SlurmLauncher" in shown and "OptunaSweeper" in shown


def test_a_run_takes_an_agents_arguments_and_its_run_id(small, tmp_path):
    sweep = yaml.safe_load((ROOT / "conf/wandb_sweep.yaml").read_text())
    drawn = {key: each.get("min") or each["values"][0] for key, each in sweep["parameters"].items()}
    drawn |= {"masking.max_targets": None, "masking.span_weights": [2, 1], "train.fast_math": False}
    arguments = [f"--{key}={value}" for key, value in drawn.items()]
    for run_id in ("first", "second"):  # the same settings twice
        agent = {"WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": run_id, "WANDB_MODE": "offline"}
        output = on_ranks(1, "train", *small, *arguments, cwd=tmp_path, environment=agent)
        (folder,) = tmp_path.glob(f"runs/*-{run_id}")
        (recorded,) = folder.glob(f"wandb/offline-run-*-{run_id}")
        assert recorded.name in output
        assert json.loads((folder / "run.json").read_text())["id"] == run_id
        assert sweep["metric"]["name"] in (folder / "metrics.jsonl").read_text()
    config = configs(tmp_path)[folder]
    assert (config["train"]["learning_rate"], config["masking"]["span_weights"]) == (3e-4, [2, 1])
