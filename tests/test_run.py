"""`pretrain.run`, as a program or a notebook calls it."""

import json
import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
import wandb
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

import pretrain
from pretrain.training.trainer import Trainer
from tests import support


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")


def test_it_trains_as_the_command_line_does_and_returns_the_summary(small, tmp_path, finished_run):
    found = pretrain.run("train", *small, "run.dir=run")
    assert (
        found == support.summary(tmp_path / "run") == pretrain.run("train", *small, "run.dir=run")
    )
    assert support.weights(tmp_path / "run") == support.weights(finished_run)


@pytest.mark.slow
def test_the_other_commands_return_what_they_show(small, trained, corpus_file, capsys):
    model = f"model.from_pretrained={trained}"
    filled = pretrain.run("fill", model, "text=the [MASK] sows", "top_k=2")["masks"]
    assert [len(each) for each in filled] == [2] and filled[0][0][
        "token"
    ] in capsys.readouterr().out
    prepared = pretrain.run("prepare", *small)
    assert f"{prepared['train']['tokens']:,} tokens" in capsys.readouterr().out
    inspected = pretrain.run("inspect", *small, "masking=ngram,span")
    assert f"{inspected['span']['rate']:.1%}" in capsys.readouterr().out
    scored = pretrain.run("evaluate", model, f"data.validation={corpus_file}", "run.dir=scored")
    assert scored == support.summary(trained.parent / "scored")
    json.dumps([filled, prepared, inspected])


@pytest.mark.parametrize("swept", ["precision=fp32,bf16", "micro_batch_size=choice(1,8)"])
@pytest.mark.slow
def test_a_multirun_over_an_operational_setting_trains_and_returns_each(small, tmp_path, swept):
    runs = pretrain.run("train", "-m", *small, f"train.{swept}")["runs"]
    stored = list(map(support.summary, tmp_path.glob("runs/ngram-*")))
    assert len(runs) == len(stored) == 2 and all(each in stored for each in runs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "choose from train"),
        (["train", "train.stpes=3"], "Did you mean train.steps"),
        (["train", "data.train=missing.txt"], "missing.txt"),
        (["train", "-m", "data.train=missing.txt,absent.txt"], "missing.txt"),
        (["train", "--no-such-flag"], "cannot read"),
        (["train", ["seed=1"]], "string of its own"),
    ],
)
def test_a_mistake_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        pretrain.run(*arguments)


def test_help_does_not_exit(capsys):
    assert pretrain.run("fill", "--help") == {} and "top_k" in capsys.readouterr().out


def process_state():
    loggers = map(logging.getLogger, ["", "pretrain", "hydra_plugins", "transformers"])
    return [
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        [(list(each.handlers), each.level, each.propagate) for each in loggers],
        [list(sys.argv), list(sys.path), dict(os.environ), sorted(ConfigStore.instance().repo)],
        [torch.get_rng_state().tolist(), transformers.logging.is_progress_bar_enabled()],
        [GlobalHydra.instance().hydra, dict(AcceleratorState._shared_state)],
    ]


def test_it_leaves_the_host_program_as_it_was(small, tmp_path, monkeypatch):
    (tmp_path / "mine.yaml").write_text("rate: ${learning_rate:1}")
    OmegaConf.register_new_resolver("learning_rate", lambda _: "mine", replace=True)
    monkeypatch.delenv("TRANSFORMERS_VERBOSITY")
    monkeypatch.setattr(logging.getLogger("pretrain"), "handlers", [logging.NullHandler()])
    AcceleratorState._reset_state(True)
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    with initialize_config_dir(str(tmp_path), version_base="1.2"):
        before = process_state()
        pretrain.run("train", *small)
        with pytest.raises(ValueError):
            pretrain.run("train", "data.train=missing.txt")
        assert process_state() == before
        assert compose("mine").rate == "mine" and accelerator.mixed_precision == "bf16"


@pytest.mark.slow
def test_it_runs_in_a_thread(small):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(pretrain.run, "train", *small).result()["steps"] == 6


@pytest.mark.slow
def test_an_interrupt_saves_and_the_same_call_resumes(small, tmp_path, finished_run, monkeypatch):
    step = Trainer.step

    def interrupted(trainer, batch, **options):
        if batch.step == 3:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, batch, **options)

    monkeypatch.setattr(Trainer, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        pretrain.run("train", *small, "run.dir=run")
    pretrain.run("train", *small, "run.dir=run")
    assert support.weights(tmp_path / "run") == support.weights(finished_run)


@pytest.mark.slow
def test_the_hosts_own_wandb_run_stays_open_and_apart(small, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    wandb.teardown()
    try:
        with wandb.init(dir=tmp_path) as own:
            pretrain.run("train", *small, "run.dir=run")
            own.log({"mine": 1})
            assert wandb.run is own and "eval/loss" not in dict(own.summary)
    finally:
        wandb.teardown()
    assert list(tmp_path.glob("run/wandb/offline-run-*"))


@pytest.mark.slow
def test_a_script_without_a_main_guard_can_compare(small, tmp_path):
    asked = ["compare", *small, "experiments=[ngram,span]", "seeds=[0]"]
    script = f"import pretrain\nprint('started')\nprint(list(pretrain.run(*{asked})))"
    (tmp_path / "script.py").write_text(script)
    out = support.run(sys.executable, "script.py", cwd=tmp_path).out
    assert out.count("started") == 1 and "loss" in out.splitlines()[-1].lower()
