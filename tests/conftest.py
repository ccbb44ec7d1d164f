import gc
import os
import shutil
import sys

import pytest

# Before torch is imported: test processes run side by side, and so do their children.
os.environ["OMP_NUM_THREADS"] = "1"

from tests.presets_cache import compose_presets_once
from tests.support import Outcome, story


def pytest_configure():
    gc.set_threshold(50_000)  # as the command line does


def pytest_collection_finish():
    gc.freeze()  # so that the collection before each fine-tune passes over the imports


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="let the tests see the GPU")
    parser.addoption("--every-extreme", action="store_true", help="and not a seeded sample of them")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory, pytestconfig):
    """No test sees the user's cache or W&B account, and W&B can reach only this machine."""
    home = tmp_path_factory.mktemp("environment")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "ACCELERATE_"))]:
            patch.delenv(name)
        # pytest-xdist's workers share one cache, as ranks do.
        shared = home.parent.parent if "PYTEST_XDIST_WORKER" in os.environ else home
        patch.setenv("PRETRAIN_CACHE", str(shared / "cache"))
        if not pytestconfig.getoption("--gpu"):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_CONFIG_DIR", str(home / "wandb"))
        patch.setenv("WANDB_CACHE_DIR", str(home / "wandb"))
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_X_DISABLE_STATS", "true")
        patch.setenv("WANDB_X_DISABLE_MACHINE_INFO", "true")
        yield


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "story.txt"
    path.write_text(story(documents=120), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def small(corpus_file):
    """Overrides for a run that takes a second."""
    return [
        f"data.train={corpus_file}",
        "data.max_length=32",
        "model.width=32",
        "train.steps=6",
        "train.batch_size=6",
        "train.log_every=1",
    ]


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory, small):
    from pretrain.cli import main

    folder = tmp_path_factory.mktemp("finished") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("HYDRA_FULL_ERROR", "0")  # which `main` sets, and must not outlast this
        patch.setattr(sys, "argv", ["pretrain", "train", *small, f"run.dir={folder}"])
        main()
    return folder


@pytest.fixture
def trained(finished_run, tmp_path):
    """A copy, named `run`, of a small run that is trained only once."""
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def pretrain(tmp_path, monkeypatch, capsys):
    """The real command line in this process, which saves importing torch for each call."""
    from pretrain.cli import main
    from pretrain.reports.curves import plot_curves

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "disabled")
    monkeypatch.setattr("hydra.compose", compose_presets_once)

    def call(*arguments, fails=False, curves=False, forecast=False):
        if arguments[:1] == ("compare",):  # whose forecast is as slow as a small run
            from pretrain.comparison.forecast import forecast_seconds

            timed = forecast_seconds if forecast else lambda *_: None
            monkeypatch.setattr("pretrain.comparison.job.forecast_seconds", timed)
        plot = plot_curves if curves else lambda _, path: path.touch()  # half of a small run's time
        monkeypatch.setattr("pretrain.training.logger.plot_curves", plot)
        monkeypatch.setattr(sys, "argv", ["pretrain", *map(str, arguments)])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        capsys.readouterr()
        try:
            main()
            code = 0
        except SystemExit as stop:
            code = stop.code
        outcome = Outcome(*capsys.readouterr())
        assert fails in (None, bool(code)), outcome.err
        return outcome

    return call


@pytest.fixture(scope="session")
def hub_tokenizer():
    """Loads a tokenizer by its Hub id. Only a missing network skips; any other failure fails."""
    import httpx
    from transformers import AutoTokenizer

    def load(name):
        try:
            httpx.head(f"https://huggingface.co/{name}/resolve/main/config.json", timeout=60)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            pytest.skip("no network: the Hugging Face Hub cannot be reached")
        return AutoTokenizer.from_pretrained(name)

    return load
