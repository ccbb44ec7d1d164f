"""Which runs a comparison needs, each with the same text, first weights and number of tokens."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pretrain.boundaries.sources import check_files
from pretrain.cache.fingerprints import FileVersion
from pretrain.comparison.measures import TF_IDF
from pretrain.comparison.tasks import ComparedTask, named_tasks
from pretrain.comparison.trial import Role, Trial
from pretrain.config.commands import CompareSettings
from pretrain.config.data import TaskSettings, TokenizerSettings
from pretrain.config.train import RunSettings, TrainSettings
from pretrain.corpus.splits import Corpus
from pretrain.corpus.text import Text
from pretrain.data.dataset import MaskedRows
from pretrain.data.schedule import schedule_of
from pretrain.errors import InputChanged, UserError, require
from pretrain.files import digest
from pretrain.model.architectures import ARCHITECTURES, check_length, longest_row
from pretrain.model.hf_io import load_config
from pretrain.model.version import ModelVersion
from pretrain.objectives.base import objective_of
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.reports.masking import MaskingReport, masking_reports
from pretrain.runs.folder import JobFolder
from pretrain.runs.privacy import FileNames
from pretrain.runs.record import TRAINING_TEXT, Record
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.reading import read_task
from pretrain.tasks.stages import USUAL_LENGTH
from pretrain.tokenization.saved import config_and_tokenizer
from pretrain.training.inputs import (
    boundaries_of,
    dataset_of,
    models_of,
    prepared,
    training_dataset,
)
from pretrain.training.pretraining import run_record

_SAMPLED_ROWS, _SAMPLED_POSITIONS = 2000, 256_000
_BUDGET_TOLERANCE = 0.01
_OF_THE_VOCABULARY = re.compile(r"tokenizer\.|data\.(?!max_length|weights)")

logger = logging.getLogger(__name__)


@dataclass
class Plan:
    corpus: Corpus
    tasks: dict[str, Task]
    trials: list[Trial] = field(default_factory=list)
    reports: list[MaskingReport] = field(default_factory=list)


def plan_comparison(
    settings: CompareSettings,
    experiments: dict[str, TrainSettings],
    references: dict[str, str],
    folder: JobFolder,
) -> Plan:
    tasks = named_tasks(settings)
    read = {name: read_task(task) for name, task in tasks.items()}  # before hours of training
    _check_references(references, bool(tasks))
    baseline = next(iter(experiments.values()))
    earlier = _run_with_the_vocabulary(baseline, folder)
    plan = Plan(prepared(baseline, earlier), read)
    borrowed = {name: _as_it_is(baseline, model) for name, model in references.items()}
    inputs = _inputs(plan, [*experiments.values(), *borrowed.values()])
    shortest = min(each.data.max_length for each in experiments.values())
    require(
        not tasks or settings.model.from_pretrained or (settings.task.max_length or 0) <= shortest,
        f"task.max_length is {settings.task.max_length}, but the models will have {shortest} "
        "positions. Lower it, or raise data.max_length.",
    )
    if (name := settings.model.from_pretrained) and (settings.task.max_length or 0) > shortest:
        check_length("task.max_length", settings.task.max_length or 0, name, load_config(name))
    if not name and any(each.data.max_length > shortest for each in experiments.values()):
        tasks = {n: replace(t, max_length=t.max_length or shortest) for n, t in tasks.items()}
    scored = replace(baseline.data, max_length=shortest)

    def add(
        name: str, own: TrainSettings, fingerprints: Any, role: Role, refusal: str | None = None
    ) -> None:
        own_tasks = tasks
        if role == "reference":  # it reads as much of each text as the entries do
            start = baseline.model.from_pretrained
            longest = min(longest_row(load_config(start)), USUAL_LENGTH) if start else shortest
            room = longest_row(load_config(references[name]))
            own_tasks = {
                title: replace(task, max_length=min(task.max_length or longest, room))
                for title, task in tasks.items()
            }
        compared = {
            title: _compared(task, read[title], settings) for title, task in own_tasks.items()
        }
        for seed in settings.seeds:
            seeded = replace(own, seed=own.seed + seed, wandb=settings.wandb)
            place = _trial_folder(folder, name, seed, seeded, role, fingerprints)
            seeded = replace(seeded, run=RunSettings(name=name, dir=str(place)))
            plan.trials.append(
                Trial(name, seed, seeded, role, scored, compared, refusal, inputs, earlier)
            )

    for name, own in experiments.items():
        try:
            add(name, *_on_budget(name, own, baseline, plan, earlier), "pretrained")
        except InputChanged:
            raise
        except UserError as error:  # such as a text that gives no pairs; the others can still run
            add(name, own, None, "pretrained", str(error))
    for name, own in borrowed.items():
        add(name, own, None, "reference")
    if tasks or baseline.model.from_pretrained:
        control = "no further pretraining" if baseline.model.from_pretrained else "no pretraining"
        for taken in (control, TF_IDF):
            require(
                taken not in (*experiments, *references),
                f"The name {taken!r} is taken. Set another run.name.",
            )
        add(control, _untrained(baseline), plan.corpus.fingerprints, "control")
    plan.trials.sort(key=lambda trial: settings.seeds.index(trial.seed))
    return plan


def _run_with_the_vocabulary(baseline: TrainSettings, folder: JobFolder) -> JobFolder | None:
    """Return a stored run that trained a vocabulary on this text, for new runs to share."""
    runs = [(run, run.stored()) for run in folder.inner("*", "train") if run.holds_work]
    if baseline.named_tokenizer or not runs:
        return None
    text = Text.find("data.train", baseline.data.train, baseline.data).content
    record = Record.of("train", baseline, {})
    of_the_text = replace(record, fixed=tuple(filter(_OF_THE_VOCABULARY.match, record.fixed)))
    for run, stored in runs:
        is_same_text = stored and stored.fingerprints[TRAINING_TEXT] == text
        if stored and is_same_text and not of_the_text.changed_settings(stored):
            return run
    return None


def _compared(task: TaskSettings, read: Task, settings: CompareSettings) -> ComparedTask:
    files = {setting: file.digest for setting, file in read.files.items()}
    kind = replace(read, train=[], validation=[], test=[])
    return ComparedTask(task, settings.finetune, len(read.train), kind, files)


def _trial_folder(
    comparison: JobFolder, name: str, seed: int, own: TrainSettings, role: Role, fingerprints: Any
) -> Path:
    """Return the folder that holds this trial, under whatever label it had then, or a new one."""
    public = FileNames({"experiments": name})(name)  # W&B calls a run by its folder's name
    slug = re.sub(r"[^\w.=]+", "-", public).lstrip(".-")[:40]
    if role == "reference":
        identity = [own.seed, None, ModelVersion(str(own.model.from_pretrained)).identity]
        ending = f"-seed{seed}-{digest(identity)[:8]}"
        return min(comparison.path.glob(f"*{ending}"), default=comparison.path / f"{slug}{ending}")
    command = "train" if role == "pretrained" else role
    record = run_record(own, fingerprints, command) if fingerprints else Record.of(command, own, {})
    stored = (
        each.path for each in comparison.inner(f"*-seed{seed}-*", command) if each.holds(record)
    )
    return next(stored, comparison.path / f"{slug}-seed{seed}-{digest(record.identity)[:8]}")


def _check_references(references: dict[str, str], has_tasks: bool) -> None:
    for model in references.values():
        require(
            has_tasks,
            f"{model} has a vocabulary of its own, so only a task can compare it. Add task.train.",
        )
        config_and_tokenizer(model)


def _as_it_is(baseline: TrainSettings, name: str) -> TrainSettings:
    model = replace(baseline.model, from_pretrained=name, embeddings_from=None)
    return replace(baseline, model=model, tokenizer=TokenizerSettings())


def _inputs(plan: Plan, experiments: Iterable[TrainSettings]) -> list[FileVersion]:
    """List every file that the trials will read. Each is hashed now, before it can change."""
    files = plan.corpus.files + [f for task in plan.tasks.values() for f in task.files.values()]
    for own in experiments:
        with suppress(UserError):  # a missing list or model fails only this experiment's runs
            files += map(FileVersion, check_files(own.masking).values())
            files += (file for model in models_of(own).values() for file in model.files)
    return list({(file.path, file.digest): file for file in files}.values())


def _on_budget(
    name: str, own: TrainSettings, baseline: TrainSettings, plan: Plan, earlier: JobFolder | None
) -> tuple[TrainSettings, object]:
    """Give an entry the steps in which it sees as many tokens as full rows would.

    A pair's row has padding, so it needs more. The dataset's fingerprints are returned too.
    """
    if not own.model.from_pretrained:
        objective_of(own).check_architecture(ARCHITECTURES[own.model.architecture])
    shared = plan.corpus
    corpus = shared if own.data == baseline.data else prepared(own, earlier)
    dataset = training_dataset(replace(own, seed=0), corpus)
    # Packed alike whatever the objective, so that every sample is of the same text.
    boundaries = boundaries_of(own.masking, shared)
    packed = dataset_of(shared.train, boundaries, PLAIN_MLM, shared.vocabulary, 0, False).train
    plan.reports += masking_reports(name, packed, dataset.coverage, np.arange(1))
    full = baseline.train.batch_size * _tokens_per_row(packed)
    ratio = full / (own.train.batch_size * _tokens_per_row(dataset.train))
    # An epoch is the baseline's steps over full rows. Timed runs are alike in time instead.
    budget = schedule_of(
        replace(own.train, batch_size=baseline.train.batch_size), len(packed.packed)
    )
    if budget.steps and abs(ratio - 1) > _BUDGET_TOLERANCE:
        exact = budget.rows / baseline.train.batch_size if budget.rows else budget.steps
        steps = max(1, round(exact * ratio))
        logger.info("%s takes %s steps, to see as many tokens.", name, f"{steps:,}")
        own = replace(own, train=replace(own.train, steps=steps, epochs=None))
    return own, dataset.fingerprints


def _tokens_per_row(rows: MaskedRows) -> float:
    count = min(_SAMPLED_POSITIONS // rows.packed.row_length, _SAMPLED_ROWS)
    return rows.batches(np.arange(count), count, progress=0.0)[1]["tokens"] / count


def _untrained(baseline: TrainSettings) -> TrainSettings:
    """Return the control's settings. They omit what only training depends on, which may change."""
    loop = replace(baseline.train, learning_rate=0.0, steps=1, epochs=None, max_time=None)
    model = baseline.model
    if model.from_pretrained:  # an auxiliary loss decides whether its pooler is kept
        return replace(baseline, train=loop)
    # Embeddings from the text, or from another model, are pretraining too. `finetune` has stock.
    random = "stock" if model.initialisation == "lsa" else model.initialisation
    model = replace(model, initialisation=random, embeddings_from=None)
    objective = replace(baseline.objective, auxiliary={}, options={})
    return replace(baseline, train=loop, model=model, objective=objective)
