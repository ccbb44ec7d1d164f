"""The shell scripts, with stand-ins for the programs that they start."""

import os

import pytest

from tests.support import ROOT, run


def with_programs(folder, **programs):
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_the_slurm_step_gets_the_jobs_cores(tmp_path):
    env = with_programs(tmp_path, scontrol="echo node1", srun='echo "$@"')
    env |= {f"SLURM_{name}": "8" for name in ("JOB_NODELIST", "JOB_NUM_NODES", "GPUS_ON_NODE")}
    out = run(ROOT / "scripts/slurm.sh", cwd=tmp_path, env=env | {"SLURM_CPUS_PER_TASK": "32"}).out
    assert "--cpus-per-task=32 bash" in out


@pytest.mark.parametrize(
    ("command", "gpus", "ranks"), [("train", 4, 4), ("train", 1, 0), ("compare", 4, 0)]
)
def test_the_image_trains_on_every_gpu(tmp_path, command, gpus, ranks):
    env = with_programs(tmp_path, python=f'[ "$1" = -c ] && echo {gpus} || echo "$@"')
    out = run(ROOT / "scripts/docker_entrypoint.sh", command, "seed=1", cwd=tmp_path, env=env).out
    assert out.endswith(f"-m pretrain {command} seed=1\n")
    assert (f"--num_processes {gpus}" in out) == bool(ranks)
