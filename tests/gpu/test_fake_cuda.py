"""The CUDA step without a GPU: no CPU tensor, no wait for the device and no blocking copy."""

import json
import sys
from pathlib import Path

import pytest
import torch

from tests.support import ROOT, run

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(torch.version.cuda), reason="needs a CPU build of torch"),
]

PROGRAM = """
import ctypes, json, pathlib
ctypes.CDLL("./device.so")
from tests.gpu.fake_cuda import faults
pathlib.Path("faults.json").write_text(json.dumps(faults()))
"""


def test_only_the_planted_faults_are_found_in_any_step(tmp_path):
    home, source = Path(torch.__file__).parent, Path(__file__).with_name("idle_device.cpp")
    linked = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lc10", "-ltorch_cpu"]
    build = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{home}/include", source, *linked]
    run(*build, "-o", "device.so", cwd=tmp_path)
    env = {"PYTHONPATH": f"{ROOT}:{ROOT}/benchmarks", "HF_HUB_OFFLINE": "1"}
    run(sys.executable, "-c", PROGRAM, cwd=tmp_path, env=env)

    faults = json.loads((tmp_path / "faults.json").read_text())
    assert "cuda:0 and cpu" in faults.pop("planted cpu tensor")
    assert "DataDependentOutputException" in faults.pop("planted wait")
    assert "AssertionError: a blocking copy" in faults.pop("planted blocking copy")
    assert not any(faults.values()), "\n".join(f"{k}: {v}" for k, v in faults.items() if v)
    assert len(faults) >= 19
