"""`pretrain cache` and `pretrain cache clean`."""

import os
import signal
import time

import pytest

from tests.support import Job, story


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def prepare(pretrain, tmp_path, name):
    (tmp_path / name).write_text(story(50, seed=name))
    return pretrain("prepare", f"data.train={name}").err


def age(root, days):
    for path in root.glob("*/*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)


def size(root):
    return sum(path.stat().st_size for path in root.rglob("*") if path.is_file())


def test_the_list_has_each_source_with_its_size_and_last_use(pretrain, tmp_path, root, monkeypatch):
    monkeypatch.setattr("pretrain.reports.terminal.results.width", 300)
    assert "0 bytes" in pretrain("cache").out
    prepare(pretrain, tmp_path, "[red]a.txt")
    lines = pretrain("cache").out.splitlines()
    (tokens,) = (line for line in lines if " tokens " in line)
    assert f"{tmp_path}/[red]a.txt" in tokens and time.strftime("%Y-%m-") in tokens
    assert f"{size(root) / 1000:.1f} kB" in lines[-1]


@pytest.mark.parametrize("limit", ["older_than=30d", "max_size={}B"])
@pytest.mark.slow
def test_what_was_used_least_recently_goes_first(pretrain, tmp_path, root, limit):
    prepare(pretrain, tmp_path, "used.txt")
    room = size(root)
    prepare(pretrain, tmp_path, "forgotten.txt")
    age(root, days=40)
    prepare(pretrain, tmp_path, "used.txt")
    pretrain("cache", "clean", limit.format(room))
    assert size(root) == room
    assert "Tokenising" not in prepare(pretrain, tmp_path, "used.txt")
    assert "Tokenising" in prepare(pretrain, tmp_path, "forgotten.txt")


@pytest.mark.slow
def test_a_running_jobs_entries_stay_and_so_do_other_files(pretrain, small, tmp_path, root):
    prepare(pretrain, tmp_path, "other.txt")
    (notes := root / f"exports/{'a' * 24}/notes.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    others = set(root.glob("*/*/"))
    with Job(["train", *small, "train.steps=99999", "run.dir=run"], tmp_path) as job:
        assert job.wait_until(lambda: "step 0/" in job.output), job.output
        used = set(root.glob("*/*/")) - others
        assert "running jobs use" in pretrain("cache", "clean").out
        assert set(root.glob("*/*/")) == {*used, notes.parent} and job.running
        job.send(signal.SIGKILL)
    pretrain("cache", "clean")
    assert size(root) == notes.stat().st_size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("purge", "choose from list, clean"),
        ("max_size=1GB", "cache clean"),
        ("clean max_size=50", "like 500MB"),
        ("clean older_than=30", "with its unit"),
    ],
)
def test_an_unclear_request_removes_nothing(pretrain, arguments, message):
    assert message in pretrain("cache", *arguments.split(), fails=True).err
