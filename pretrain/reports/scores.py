"""What `evaluate` and `finetune` print."""

from pathlib import Path
from typing import Any

from pretrain.corpus.readers.records import listed
from pretrain.reports.summary import NEVER_PREDICTED_MASKS
from pretrain.reports.terminal import results, show_facts, show_table


def show_suite(summary: dict[str, Any], path: Path) -> None:
    def cells(scores: dict[str, float], prefix: str) -> list[str]:
        loss, top1, top5 = (scores[prefix + name] for name in ("loss", "top1", "top5"))
        return [f"{loss:.4f}", f"{top1:.1%}", f"{top5:.1%}"]

    show_table(
        ["Masks", "Targets", "Loss", "Top-1", "Top-5", "Unigram loss", "Top-1", "Top-5"],
        (
            [name, f"{scores['targets']:,}", *cells(scores, ""), *cells(scores, "unigram_")]
            for name, scores in summary["masks"].items()
        ),
    )
    results.print()
    facts = [
        ("Model", summary["model"]),
        ("Text", f"{summary['rows']:,} rows of {summary['row_length']} from {summary['text']}"),
        ("Unigram", f"predicting by the frequencies in {summary['frequencies_from']}"),
    ]
    if "pseudo_perplexity" in summary:
        value = f"{summary['pseudo_perplexity']:.2f}, on {summary['pseudo_tokens']:,} tokens"
        facts.append(("Pseudo-perplexity", value))
    if not summary["fills_blanks"]:
        facts.append(("Note", f"{NEVER_PREDICTED_MASKS} these scores mean little. Use finetune."))
    show_facts([*facts, ("Summary", path)])


def show_task(facts: dict[str, Any], unused_fields: list[str]) -> None:
    lines = [
        (
            "Task",
            f"{facts['task']}: {facts['train_examples']:,} examples to train on, and "
            f"{facts['validation_examples']:,} to score",
        ),
        ("Labels", f"{len(facts['labels']):,}: {listed(facts['labels'])}"),
        ("Training", f"{facts['steps']:,} steps at a learning rate of {facts['learning_rate']:g}"),
    ]
    if unused_fields:
        lines.append(("Unused fields", listed(unused_fields)))
    if facts["cut_share"]:
        cut = f"{facts['cut_share']:.1%} of the examples, at {facts['max_length']} tokens"
        lines.append(("Cut short", f"{cut} (task.max_length)"))
    show_facts(lines)


def show_task_scores(
    summary: dict[str, Any], titles: dict[str, str], baseline: str, pipeline: str, model: Path
) -> None:
    names = [name for name in summary if name in titles]
    rows = {"Fine-tuned": "", f"{baseline.capitalize()} baseline": f"{baseline}_"}
    results.print()
    show_table(
        ["", *(titles[name] for name in names)],
        (
            [title, *(f"{summary[prefix + n]:.1%}" for n in names if prefix + n in summary)]
            for title, prefix in rows.items()
        ),
    )
    results.print()
    show_facts([("Model", model), ("Open it", f"pipeline({pipeline.format(model=str(model))})")])
