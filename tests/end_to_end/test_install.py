"""The package as users install it, with the dependencies that are already here."""

import shutil
import sys

import pytest

from tests.support import ROOT, run, summary

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_trains_outside_the_checkout(small, tmp_path, source):
    project, site, work = tmp_path / "project", tmp_path / "site", tmp_path / "work"
    work.mkdir()
    for folder in ("pretrain", "conf"):
        shutil.copytree(ROOT / folder, project / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, project)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=project)
        (requirement,) = project.glob("dist/*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            run(*git, *command, cwd=project)
        requirement = f"git+{project.as_uri()}"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    run(sys.executable, "-m", "pip", *install, requirement, cwd=work)
    shutil.rmtree(project)

    env = {"PYTHONPATH": str(site), "WANDB_MODE": "disabled"}
    where = "from pretrain.settings.presets import CONFIG_FOLDER; print(CONFIG_FOLDER)"
    assert run(sys.executable, "-c", where, cwd=work, env=env).out.strip() == str(
        site / "pretrain/conf"
    )
    run(site / "bin/pretrain", "train", "+experiment=ngram", *small, cwd=work, env=env)
    (folder,) = work.glob("runs/ngram-*")
    assert summary(folder)["steps"] == 6
