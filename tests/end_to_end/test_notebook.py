import csv

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, summary

pytestmark = pytest.mark.slow


def test_the_example_notebook_trains_fine_tunes_and_predicts(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    notebook.cells.append(
        nbformat.v4.new_code_cell('pretrain.run("inspect", "format=jsonl", "text=one word")')
    )
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    shown = "".join(
        output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", [])
    )
    trained, tuned = summary(tmp_path / "runs/notebook"), summary(tmp_path / "runs/notebook-task")
    assert f"step {trained['steps']}/{trained['steps']}  held-out" in shown
    assert '"input_ids"' in shown and "\nWarning:" not in shown
    assert "standard library" in shown and trained["unigram_loss"] == pytest.approx(6.2, abs=0.3)
    # A stock BERT is no better than the unigram loss after so few steps.
    assert trained["eval_loss"] < trained["unigram_loss"] - 0.3 and tuned["accuracy"] > 0.7
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        assert [row["prediction"] for row in csv.DictReader(file)] == ["math", "os"]
