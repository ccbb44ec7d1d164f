"""The safety net for refactoring must be able to fail."""

import shutil
import sys

import pytest

from tests.support import ROOT, run

pytestmark = pytest.mark.slow


def test_a_planted_difference_is_found_and_nothing_else(tmp_path):
    for part in ("pretrain", "conf"):
        shutil.copytree(ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("__pycache__"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
        run(*git, *command, cwd=tmp_path)
    schedule = tmp_path / "pretrain/finetune/tuning.py"
    planted = schedule.read_text().replace("=settings.weight_decay", "=settings.weight_decay * 2")
    schedule.write_text(planted)

    script = [sys.executable, ROOT / "scripts/compare_revision.py", "HEAD", f"--tree={tmp_path}"]
    *found, total = run(*script, "--only", "pairs", cwd=tmp_path, fails=True).out.splitlines()
    assert any("model.safetensors: other tensors" in line for line in found)
    assert all(line.startswith("runs/finetune-") for line in found)
    assert "2 jobs and 1 resumed" in total
