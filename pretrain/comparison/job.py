"""A `compare` job from start to end: plan, run, report."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from pretrain.comparison.answer import duration
from pretrain.comparison.forecast import forecast_seconds
from pretrain.comparison.page import History, comparison_page
from pretrain.comparison.plan import Plan, plan_comparison
from pretrain.comparison.pool import default_jobs, run_trials
from pretrain.comparison.report import Comparison
from pretrain.comparison.tasks import named_tasks, too_small
from pretrain.comparison.terminal import show_comparison
from pretrain.comparison.trial import Result
from pretrain.config.commands import CompareSettings
from pretrain.config.entries import Entries
from pretrain.config.train import TrainSettings
from pretrain.errors import require
from pretrain.files import write_json, write_text
from pretrain.metrics import read_metrics
from pretrain.readers.records import listed
from pretrain.reports.terminal import messages, show_facts
from pretrain.runs.folder import JobFolder
from pretrain.runs.privacy import file_name
from pretrain.runs.sweeps import new_run_id
from pretrain.runtime.tracking import WandbRun
from pretrain.settings import as_it_runs
from pretrain.tasks.scoring import baseline_scores
from pretrain.tasks.tf_idf import tf_idf_scores
from pretrain.tokenization.decoder import TokenDecoder

logger = logging.getLogger(__name__)


def compare(settings: CompareSettings, entries: Entries) -> dict[str, Any]:
    folder, experiments = JobFolder(settings.run.dir, "compare"), entries.experiments
    group = settings.wandb.group or folder.path.resolve().name
    settings = replace(settings, wandb=replace(settings.wandb, group=group))
    folder.refuse_foreign_files()
    plan = plan_comparison(settings, experiments, entries.references, folder)
    jobs = min(settings.jobs or default_jobs(), len(plan.trials))
    facts = list(_facts(settings, experiments, plan, jobs))
    warnings = [each for name, task in plan.tasks.items() for each in too_small(name, task)]
    with ExitStack() as cleanup:
        if not settings.train.dry_run:
            folder.claim(entries.record, cleanup)
        show_facts([*facts, ("Folder", folder.path)], messages)
        for warning in warnings:
            logger.warning("%s", warning)
        seconds = forecast_seconds(plan, jobs)
        show_facts([("Forecast", _in_words(seconds))], messages)
        if settings.train.dry_run:
            return {"runs": len(plan.trials), "seconds": seconds}
        results = run_trials(plan.trials, jobs)
        histories = _histories(plan, results)
        names = list(dict.fromkeys(result["experiment"] for result in results))
        results.sort(key=lambda result: names.index(result["experiment"]))
        _add_tf_idf(plan, results)
        write_json(folder.path / "results.json", results)

        comparison = Comparison(results, plan.tasks, settings.finetune.few_labels, warnings)
        in_order = {name: histories[name] for name in names if name in histories}
        token_decoder = TokenDecoder(plan.corpus.tokenizer)
        page = comparison_page(comparison, facts, in_order, plan.reports, token_decoder)
        write_text(folder.path / "report.html", page)
        write_json(folder.summary, comparison.summary())
        with WandbRun(settings, folder.path, new_run_id()) as record:
            rows = [
                [
                    _public(ranking.measure.title, settings),
                    *row,
                    verdict if ranking is comparison.primary else "",
                ]
                for ranking in comparison.rankings
                for *row, verdict in comparison.rows(ranking)
            ]
            columns = ["measure", "experiment", "mean", "difference", "verdict"]
            record.log_page(0, "report", page)
            record.conclude({"results": [dict(zip(columns, row, strict=True)) for row in rows]})
            if settings.wandb.samples:  # the record of a table names the local folder that holds it
                record.log_table(0, "scores", columns, rows)
    show_comparison(comparison)
    show_facts([("Report", folder.path / "report.html")])
    failed = sum("error" in result for result in results)
    require(
        not failed,
        f"{failed} of the {len(results)} runs failed, and the report has the rest. The same "
        "command tries them again.",
    )
    return comparison.summary()


def _public(title: str, settings: CompareSettings) -> str:
    """Return a measure's title for W&B. The task in `task.train` may be called by its folder."""
    if settings.task.train and title.startswith(name := f"{next(iter(named_tasks(settings)))} "):
        return f"{file_name(settings.task.train)} {title.removeprefix(name)}"
    return title


def _in_words(seconds: float | None) -> str:
    if seconds is None:
        return "none, since the first steps failed"
    return f"about {duration(seconds)}" if seconds else "all runs have finished"


def _histories(plan: Plan, results: list[Result]) -> dict[str, list[History]]:
    histories: dict[str, list[History]] = {}
    for trial, result in zip(plan.trials, results, strict=True):
        if "tokens" in result:
            history = list(read_metrics(trial.folder.metrics))
            histories.setdefault(trial.experiment, []).append(history)
    return histories


def _add_tf_idf(plan: Plan, results: list[Result]) -> None:
    """Put TF-IDF's scores beside each run's, where the majority baseline's are."""
    for name, task in plan.tasks.items():
        scores = baseline_scores("tf_idf", partial(tf_idf_scores, task))
        for result in results:
            result.get("tasks", {}).get(name, {}).update(scores)


def _facts(
    settings: CompareSettings, experiments: dict[str, TrainSettings], plan: Plan, jobs: int
) -> Iterator[tuple[str, str]]:
    (name, baseline), corpus = next(iter(experiments.items())), plan.corpus
    model, loop = baseline.model, baseline.train
    yield (
        "Text",
        f"{corpus.train.name}: {corpus.train.counts.sum():,} tokens, with a vocabulary of "
        f"{len(corpus.tokenizer):,}; scored on {corpus.validation.name}",
    )
    yield "Model", model.from_pretrained or f"{model.layers} layers, {model.width} wide"
    yield "Recipe", baseline.recipe.name
    counted = f"{loop.steps:,} steps" if loop.steps else f"{loop.epochs or 0:g} epochs in steps"
    length = f"{loop.max_time} each, in steps" if loop.max_time else f"the tokens of {counted}"
    yield (
        "Budget",
        f"{length} of {loop.batch_size} rows of "
        f"{baseline.data.max_length}, at a learning rate of {loop.learning_rate:g}",
    )
    for title, task in plan.tasks.items():
        sizes = f"{len(task.train):,} to train on and {len(task.validation):,} to score"
        unused = f"; unused fields: {listed(task.unused_fields)}" if task.unused_fields else ""
        repeats = plan.trials[0].tasks[title].repeats
        times = f"; fine-tuned {repeats} times for each run" if repeats > 1 else ""
        yield "Task", f"{title}: {task.name}, {sizes}{times}{unused}"
    yield "Seeds", ", ".join(map(str, settings.seeds))
    yield "Runs", f"{len(plan.trials)}, {jobs} at a time; the baseline is {name}"
    for other, own in experiments.items():
        if differences := _differences(own, baseline):
            yield "Not alike", f"beyond its masking and objective, {other} has {differences}"


def _differences(own: TrainSettings, baseline: TrainSettings) -> str:
    ours, theirs = as_it_runs(own), as_it_runs(baseline)
    found = [
        f"{group}.{key}={value}"
        for group in ("data", "recipe", "model", "train")
        for key, value in ours[group].items()
        if value != theirs[group][key]
    ]
    return ", ".join(found + (["other seeds"] if own.seed != baseline.seed else []))
