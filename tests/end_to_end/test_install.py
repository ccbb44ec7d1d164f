"""The package as users install it, with the dependencies that are already here."""

import shutil
import sys

import pytest

from tests.support import ROOT, run, summary

pytestmark = pytest.mark.slow


def files_in(site):
    return {p.relative_to(site): p.read_bytes() for p in site.glob("pretrain/**/*") if p.is_file()}


def test_a_copy_installed_from_a_wheel_or_from_git_trains_outside_the_checkout(small, tmp_path):
    project, site, work = tmp_path / "project", tmp_path / "site", tmp_path / "work"
    work.mkdir()
    for folder in ("pretrain", "conf"):
        shutil.copytree(ROOT / folder, project / folder)
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, project)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run(*git, *command, cwd=project)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=project)
    (wheel,) = project.glob("dist/*.whl")
    install = ["pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    for target, source in ((site, wheel), (tmp_path / "from_git", f"git+{project.as_uri()}")):
        run(sys.executable, "-m", *install, "--target", target, source, cwd=work)
    assert files_in(tmp_path / "from_git") == files_in(site)
    shutil.rmtree(project)

    env = {"PYTHONPATH": str(site), "WANDB_MODE": "disabled"}
    where = "from pretrain.config.presets import CONFIG_FOLDER; print(CONFIG_FOLDER)"
    assert run(sys.executable, "-c", where, cwd=work, env=env).out.strip() == str(
        site / "pretrain/conf"
    )
    run(site / "bin/pretrain", "train", "+experiment=ngram", *small, cwd=work, env=env)
    (folder,) = work.glob("runs/ngram-*")
    assert summary(folder)["steps"] == 6
