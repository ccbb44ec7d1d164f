"""`prepare` on several ranks and their workers, with real kills."""

import errno
import os
import signal
from functools import partial

import psutil
import pytest

from pretrain.boundaries import mining
from pretrain.cache import workers
from pretrain.corpus import ranges, tokens
from tests.support import CHINESE, Job, story

pytestmark = pytest.mark.slow


def in_small_parts(disk_is_full=False):
    ranges.PART_BYTES, workers._LEAST_FOR_PROCESSES = 4000, 0
    mining.TASK_TOKENS = 8000
    save = tokens.write_json

    def save_unless_full(path, facts):
        if len(list(path.parents[1].glob("[0-9a-f]*/"))) >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(path, facts)

    tokens.write_json = save_unless_full if disk_is_full else save


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text").mkdir()
    (tmp_path / "text/en.txt").write_text(story(700))
    (tmp_path / "text/zh.txt").write_text(CHINESE.read_text("utf-8") * 4, "utf-8")
    return ["data.train=text", "tokenizer.vocab_size=1500", "data.workers=2"]


def preparing(asked, tmp_path, cache, ranks=1, before=in_small_parts):
    return Job(["prepare", *asked], tmp_path, ranks, {"PRETRAIN_CACHE": cache}, before)


def finished(folder):
    return {path: path.stat().st_ino for path in folder.glob("tokens/[0-9a-f]*/ids.*")}


@pytest.mark.parametrize("masking", ["ngram", "whole_word", "pmi"])
def test_any_ranks_prepare_the_same_rows_though_one_is_killed(
    pretrain, text, tmp_path, monkeypatch, masking
):
    asked = [*text, f"masking={masking}"]
    shown = ["inspect", *asked, "format=jsonl", "rows=300"]
    expected = pretrain(*shown).out  # of whole files, in one process
    monkeypatch.setattr(ranges, "PART_BYTES", 4000)
    for ranks in (1, 3) if masking == "pmi" else (2,):
        cache = tmp_path / f"cache-{ranks}"
        with preparing(asked, tmp_path, str(cache), ranks) as job:
            assert job.wait_until(partial(finished, cache)), job.output
            job.send(signal.SIGKILL, rank=0)
            assert job.wait() == [-signal.SIGKILL] + [0] * (ranks - 1), job.output
        kept = finished(cache)
        monkeypatch.setenv("PRETRAIN_CACHE", str(cache))
        found = pretrain(*shown)
        assert found.out == expected and kept.items() <= finished(cache).items()
        assert ranks == 1 or not found.err.count("Tokenising") + found.err.count("Finding")


def test_a_dead_worker_ends_the_job_with_its_cause(text, tmp_path):
    with preparing(text, tmp_path, "cache") as job:
        assert job.wait_until(partial(finished, tmp_path / "cache")), job.output
        psutil.Process(job.processes[0].pid).children()[0].kill()
        assert job.wait() == [1] and "the same command does the rest" in job.output


def test_a_full_disk_names_the_file_and_keeps_what_is_finished(text, tmp_path):
    with preparing(text, tmp_path, "cache", before=partial(in_small_parts, True)) as job:
        assert job.wait() == [1]
        assert "The disk is full" in job.output and "text/en.txt" in job.output
    kept = finished(tmp_path / "cache")
    with preparing(text, tmp_path, "cache") as job:
        assert job.wait() == [0], job.output
    assert len(kept) >= 3 and kept.items() < finished(tmp_path / "cache").items()
