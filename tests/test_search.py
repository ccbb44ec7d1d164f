import sys

import pytest
import search

from tests.finetune.support import task_folder

pytestmark = pytest.mark.slow


def test_the_search_scores_a_model_beside_tf_idf_and_keeps_its_results(
    trained, tmp_path, monkeypatch, capsys
):
    tasks = [task_folder(tmp_path / kind, kind) for kind in ("sentences", "entities")]
    asked = ["--no-control", "--seeds", 0, "--published", "run/model", "--tasks", *tasks]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["search.py", *map(str, asked)])
    capsys.readouterr()
    search.main()
    shown = capsys.readouterr().out
    _, model, tf_idf = (line.split() for line in shown.splitlines())
    kept = {f"{100 * float(p.read_text()):.1f}" for p in tmp_path.glob("runs/search/score-*")}
    assert model[0] == "run/model" and set(model[1:]) == kept and len(model) == 3
    assert tf_idf == ["TF-IDF", "100.0", "100.0"]
