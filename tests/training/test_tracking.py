"""Real W&B runs: offline, or against a port of this machine where nothing answers."""

import json
import os
import shlex
import socket
import struct
from functools import partial
from pathlib import Path

import psutil
import pytest
import yaml
from wandb.proto.wandb_internal_pb2 import Record

from tests.end_to_end.test_faults import at_step
from tests.support import metrics, on_ranks

BLOCK, HEADER = 32768, 7


def read_records(run_folder):
    """A .wandb file is a LevelDB log: a record ends with a whole chunk (1) or a last one (4)."""
    (path,) = run_folder.glob("*.wandb")
    data = path.read_bytes()
    records, parts = [], []
    for first in range(0, len(data), BLOCK):
        block = data[first or HEADER : first + BLOCK]
        while len(block) >= HEADER:
            size, kind = struct.unpack_from("<HB", block, 4)
            parts.append(block[HEADER : HEADER + size])
            block = block[HEADER + size :]
            if kind in (1, 4):
                records.append(Record.FromString(b"".join(parts)))
                parts = []
    return records


def tracked(*arguments, cwd, env=None):
    """In a process of its own, and with W&B left to choose its mode."""
    before = None if "WANDB_MODE" in (env or {}) else unset_the_mode
    return on_ranks(1, *arguments, cwd=cwd, environment=env, before=before)


def unset_the_mode():
    del os.environ["WANDB_MODE"]


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def history(records):
    return [as_dict(record.history.item) for record in records if record.HasField("history")]


@pytest.mark.slow
def test_the_masking_report_in_wandb_holds_text_as_text(small, tmp_path):
    (tmp_path / "<i>.txt").write_text("<script>alert(1)</script> & <b>\n\n" * 50)
    tracked(
        "train", *small, "data.train=<i>.txt", "wandb.samples=true", "run.dir=run", cwd=tmp_path
    )
    (part,) = tmp_path.glob("run/wandb/offline-run-*")
    page = (part / "files" / history(read_records(part))[0]["masking.path"]).read_text()
    assert page == (tmp_path / "run/masking.html").read_text()
    assert "&lt;i&gt;.txt" in page and ">&lt;</span>" in page
    assert "<script" not in page and "http" not in page.replace("http-equiv", "")


@pytest.mark.slow
def test_without_a_login_one_offline_run_holds_everything_across_a_resume(small, tmp_path):
    tracked(
        "train", *small, "run.dir=my run", "wandb.samples=true", "train.stop_after=3", cwd=tmp_path
    )
    messages = tracked("train", *small, "run.dir=my run", cwd=tmp_path)
    folder = tmp_path / "my run"

    (line,) = (line for line in messages.splitlines() if "wandb sync" in line)
    parts = [Path(part) for part in shlex.split(line.partition("wandb sync")[2])]
    assert parts == sorted(folder.glob("wandb/offline-run-*"))
    first, second = map(read_records, parts)
    runs = [record.run for record in first + second if record.HasField("run")]
    assert {run.run_id for run in runs} == {json.loads((folder / "run.json").read_text())["id"]}

    config = as_dict(next(record.run for record in second if record.HasField("run")).config.update)
    expected = yaml.safe_load((folder / "config.yaml").read_text())
    expected["data"]["train"] = "story.txt"
    assert {name: config[name] for name in expected} == expected

    *logged, samples = (row for row in history(first + second) if "masking.path" not in row)
    assert [row["step"] for row in logged] == list(range(7))
    for sent, written in zip(logged, metrics(folder), strict=True):
        assert {name: sent[name] for name in written} == pytest.approx(written)
    names = ["loss", "accuracy", "lr", "grad_norm", "mask_rate", "tokens_per_second"]
    assert {f"train/{name}" for name in names} | {"eval/loss", "eval/accuracy"} <= set(logged[-1])

    table = json.loads((parts[1] / "files" / samples["eval/samples.path"]).read_text())
    assert table["columns"] == ["text", "answer", "guesses"]
    assert table["data"] and all("____" in row[0] for row in table["data"])


@pytest.mark.slow
def test_asking_for_online_without_a_login_does_not_prompt(small, tmp_path):
    outcome = tracked(
        "train",
        *small,
        "run.dir=run",
        "wandb.mode=online",
        cwd=tmp_path,
        env={"WANDB_MODE": "disabled"},
    )
    assert "not logged in" in outcome
    assert len(list(tmp_path.glob("run/wandb/offline-run-*"))) == 1


@pytest.mark.slow
def test_a_server_that_never_answers_sends_the_run_offline(small, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        account = {
            "WANDB_BASE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "WANDB_API_KEY": "0" * 40,
            "WANDB_INIT_TIMEOUT": "2",
        }
        outcome = tracked("train", *small, "run.dir=run", cwd=tmp_path, env=account)
    assert "Recording offline instead" in outcome
    (part,) = tmp_path.glob("run/wandb/offline-run-*")
    assert history(read_records(part))[-1]["step"] == 6


def test_disabled_writes_nothing(pretrain, small, tmp_path):
    assert "wandb sync" not in pretrain("train", *small, "run.dir=run").err
    assert not list(tmp_path.glob("run/wandb/*run-*"))


def logged_steps(folder):
    """For each offline part, the steps that it holds."""
    parts = (history(read_records(part)) for part in sorted(folder.glob("wandb/offline-run-*")))
    return [[row["step"] for row in rows if "train/loss" in row] for rows in parts]


def kill_wandb(_):
    for child in psutil.Process().children():
        if "wandb" in child.name():
            child.kill()


@pytest.mark.slow
def test_training_outlives_wandb_and_a_resume_sends_what_was_missed(small, tmp_path):
    asked = ["train", *small, "train.steps=30", "run.dir=run", "wandb.mode=offline"]
    before = partial(at_step, 3, kill_wandb)
    told = on_ranks(1, *asked, "train.stop_after=20", cwd=tmp_path, before=before)
    assert "Stopped at step 20" in told and "W&B has stopped recording" in told
    assert 20 not in logged_steps(tmp_path / "run")[0]
    on_ranks(1, *asked, cwd=tmp_path)
    assert logged_steps(tmp_path / "run")[-1] == list(range(1, 31))
