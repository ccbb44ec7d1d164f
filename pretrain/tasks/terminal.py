"""What `finetune` prints before its first step and at its end."""

import shlex
from typing import Any

from pretrain.readers.records import listed
from pretrain.reports.terminal import plain, results, show_facts, show_table
from pretrain.runs.folder import JobFolder
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.report import class_rows, findings, score_rows, task_facts


def show_task(facts: dict[str, Any], unused_fields: list[str]) -> None:
    unused = [("Unused fields", listed(unused_fields))] if unused_fields else []
    show_facts([*task_facts(facts), *unused])


def show_task_scores(summary: dict[str, Any], task: Task, folder: JobFolder) -> None:
    for sentence, is_alarming in findings(summary, task):
        results.print()
        results.print(plain(sentence, "bold yellow" if is_alarming else ""))
    for header, *rows in (score_rows(summary, task), class_rows(summary)):
        if rows:
            results.print()
            show_table(header, rows)
    results.print()
    use = shlex.join(["pretrain", "predict", f"model.from_pretrained={folder.model}"])
    stock = folder.model / "fold-1" if "folds" in summary else folder.model
    report = folder.path / "report.html"
    show_facts(
        [
            ("Model", folder.model),
            *([("Report", report)] if report.exists() else []),
            ("Use it", f"{use} input=FILE output=predictions.jsonl"),
            ("Open it", f"pipeline({task.pipeline.format(model=str(stock))})"),
        ]
    )
