"""A fine-tune's `validation.jsonl` and `report.html`, and the words that the terminal shares."""

import json
from collections import Counter
from collections.abc import Iterator
from heapq import nlargest
from typing import Any

from pretrain.metrics import read_metrics
from pretrain.ownership import file_in_a_job
from pretrain.readers.records import listed
from pretrain.reports.curves import line_chart
from pretrain.reports.html import render
from pretrain.runs.folder import JobFolder
from pretrain.tasks.decisions import threshold_table
from pretrain.tasks.examples import sorted_labels
from pretrain.tasks.kinds.base import Decision, Task
from pretrain.tasks.prediction.outputs import record_writer
from pretrain.tasks.scoring import Predicted, no_better_than_constant

_CLASSES_SHOWN, _MISTAKES_SHOWN, _CHARACTERS_SHOWN = 25, 20, 600


def write_predictions(folder: JobFolder, name: str, predicted: Predicted) -> None:
    task, file = predicted.task, file_in_a_job(folder.path / f"{name}.jsonl")
    with record_writer(file, [], False, {}) as writer:
        for record in task.with_predictions(task.validation, predicted.logits):
            writer.write(record)


def write_report(folder: JobFolder, task: Task, summary: dict[str, Any]) -> None:
    """Write the page from the folder's files, unless `validation.jsonl` is missing or edited."""
    predictions = file_in_a_job(folder.path / "validation.jsonl")
    if not (predictions.path.exists() and predictions.ledger.exists()):
        return
    with predictions.path.open(encoding="utf-8", newline="\n") as lines:
        records = [json.loads(line, parse_int=str, parse_float=str) for line in lines]
    decisions = [decision for record in records for decision in task.decisions(record)]
    wrong = (each for each in decisions if each.given != each.predicted)
    history, metric = list(read_metrics(folder.metrics)), task.leading_metric
    thresholds, positive = list[Any](), task.positive_label
    if positive and "probabilities" in records[0]:
        chances = [float(record["probabilities"][positive]) for record in records]
        thresholds += threshold_table([each.given == positive for each in decisions], chances)
    of_a_sample = line_chart(history, f"eval/sample_{metric}")
    page = render(
        "finetune.html",
        task=task,
        findings=list(findings(summary, task)),
        facts=list(task_facts(summary)),
        scores=score_rows(summary, task),
        classes=class_rows(summary),
        curves={
            "Training loss": line_chart(history, "train/loss"),
            f"{task.titles[metric]} on held-out examples": of_a_sample
            or line_chart(history, f"eval/{metric}"),
        },
        confusion=_confusion(decisions) if task.has_confusions else None,
        mistakes=nlargest(_MISTAKES_SHOWN, wrong, key=lambda each: each.weight),
        longest=_CHARACTERS_SHOWN,
        thresholds=thresholds,
    )
    with file_in_a_job(folder.path / "report.html").write() as unfinished:
        unfinished.write_text(page, encoding="utf-8")


def _confusion(decisions: list[Decision]) -> dict[str, Any]:
    sizes = Counter(each.given for each in decisions)
    seen = sizes + Counter(each.predicted for each in decisions)
    return {
        "labels": sorted_labels({label for label, _ in seen.most_common(_CLASSES_SHOWN)}),
        "is_whole": len(seen) <= _CLASSES_SHOWN,
        "sizes": sizes,
        "counts": Counter((each.given, each.predicted) for each in decisions),
    }


def task_facts(facts: dict[str, Any]) -> Iterator[tuple[str, str]]:
    trained, scored = facts["train_examples"], facts["validation_examples"]
    yield "Task", f"{facts['task']}: {trained:,} examples to train on, and {scored:,} to score"
    yield "Labels", f"{len(facts['labels']):,}: {listed(facts['labels'])}"
    steps = f"{facts['steps']:,} steps of {facts['batch_size']:,} examples"
    yield "Training", f"{steps}, at a learning rate of {facts['learning_rate']:g}"
    if "skipped_records" in facts:
        yield "Skipped", f"{facts['skipped_records']:,} broken records"
    length = facts["max_length"]
    if share := facts["windowed_share"]:
        yield "Long texts", f"{share:.1%} of the examples are read in windows of {length} tokens"
    if share := facts["cut_share"]:
        most = length * facts["max_windows"]
        yield "Cut short", f"{share:.1%} of the examples, at {most:,} tokens (task.max_windows)"


def findings(summary: dict[str, Any], task: Task) -> Iterator[tuple[str, bool]]:
    """Yield the sentences that come before the tables, each with whether it is an alarm."""
    metric = task.leading_metric
    score, title = summary[metric], task.titles[metric]
    constant = summary[f"{task.baseline}_{metric}"]
    if alarm := no_better_than_constant(task, score, constant, "The model"):
        yield alarm, True
    if "interval" in summary:
        low, high = summary["interval"]
        yield f"{title} is {score:.1%}, with a 95% interval from {low:.1%} to {high:.1%}.", False
    if folds := summary.get("folds"):
        each = ", ".join(f"{fold:.1%}" for fold in folds)
        yield f"On the examples that it did not train on, each fold scores: {each}.", False
    if (before := summary.get(f"labelled_only_{metric}")) is not None:
        count, gain = summary["unlabelled_texts"], 100 * (score - before)
        yield f"Learning from {count:,} unlabelled texts changed it by {gain:+.1f} points.", False
    if "rmse" in summary:
        yield f"The RMSE is {summary['rmse']:.4g}, in the labels' unit.", False


def score_rows(summary: dict[str, Any], task: Task) -> list[list[str]]:
    """Return the table of the model and its baselines, with the header first."""
    titles = {name: title for name, title in task.titles.items() if name in summary}
    prefixes = {
        "Fine-tuned": "",
        "Without task.unlabelled": "labelled_only_",
        "Teacher": "teacher_",
        "No pretraining": "no_pretraining_",
        "TF-IDF": "tf_idf_",
        f"{task.baseline.capitalize()} baseline": f"{task.baseline}_",
        "Out of fold": "out_of_fold_" if task.validation else "no such row",
        "On task.test": "test_",
    }
    rows = [["", *titles.values()]]
    for row, prefix in prefixes.items():
        scores = [summary.get(prefix + name) for name in titles]
        if any(each is not None for each in scores):
            rows.append([row, *("" if each is None else f"{each:.1%}" for each in scores)])
    return rows


def class_rows(summary: dict[str, Any]) -> list[list[str]]:
    """Return the table of the commonest classes, with the header first."""
    classes = summary.get("per_class") or {}
    commonest = nlargest(_CLASSES_SHOWN, classes, key=lambda name: classes[name]["support"])
    shares = ("precision", "recall", "f1")
    return [["Class", "Precision", "Recall", "F1", "Support"]] + [
        [name, *(f"{own[share]:.1%}" for share in shares), f"{own['support']:,}"]
        for name, own in classes.items()
        if name in commonest
    ]
