import sys

import pytest

from tests.finetune.support import task_folder
from tests.support import ROOT, run

pytestmark = pytest.mark.slow


def test_the_search_scores_a_model_beside_tf_idf_and_keeps_its_results(trained, tmp_path):
    tasks = [task_folder(tmp_path / kind, kind) for kind in ("sentences", "entities")]
    asked = ["--no-control", "--seeds", 0, "--published", "run/model", "--tasks", *tasks]
    shown = run(sys.executable, ROOT / "scripts/search.py", *asked, cwd=tmp_path).out
    _, model, tf_idf = (line.split() for line in shown.splitlines())
    kept = {f"{100 * float(p.read_text()):.1f}" for p in tmp_path.glob("runs/search/score-*")}
    assert model[0] == "run/model" and set(model[1:]) == kept and len(model) == 3
    assert tf_idf == ["TF-IDF", "100.0"]
