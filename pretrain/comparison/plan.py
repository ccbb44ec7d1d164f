"""Which runs a comparison needs, each with the same text, first weights and number of tokens."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from pretrain.comparison.trial import Trial
from pretrain.corpus.fingerprints import FileVersion
from pretrain.corpus.splits import Corpus
from pretrain.data.dataset import MaskedRows
from pretrain.data.schedule import schedule_of
from pretrain.errors import InputChanged, UserError, require
from pretrain.files import digest
from pretrain.finetune.kinds.base import Task
from pretrain.finetune.reading import in_folder, read_task
from pretrain.model.architectures import ARCHITECTURES, check_length
from pretrain.model.hf_io import load_config
from pretrain.objectives.base import objective_of
from pretrain.objectives.mlm import PLAIN_MLM
from pretrain.reports.masking import MaskingReport, masking_reports
from pretrain.runtime.folders import models_of, portable_settings
from pretrain.settings.commands import CompareSettings, TaskSettings
from pretrain.settings.train import RunSettings, TrainSettings
from pretrain.training.inputs import boundaries_of, dataset_of, prepared, training_dataset
from pretrain.units.model_version import ModelVersion
from pretrain.units.sources import check_files

_SAMPLED_POSITIONS = 256_000
_BUDGET_TOLERANCE = 0.01

logger = logging.getLogger(__name__)


@dataclass
class Plan:
    corpus: Corpus
    tasks: dict[str, Task]
    trials: list[Trial] = field(default_factory=list)
    reports: list[MaskingReport] = field(default_factory=list)


def plan_comparison(
    settings: CompareSettings, experiments: dict[str, TrainSettings], folder: Path
) -> Plan:
    tasks = _named_tasks(settings)
    read = {name: read_task(task) for name, task in tasks.items()}  # before hours of training
    baseline = next(iter(experiments.values()))
    plan = Plan(prepared(baseline), read)
    inputs = _inputs(plan, experiments.values())
    shortest = min(each.data.max_length for each in experiments.values())
    require(
        not tasks or settings.model.from_pretrained or (settings.task.max_length or 0) <= shortest,
        f"task.max_length is {settings.task.max_length}, but the models will have {shortest} "
        "positions. Lower it, or raise data.max_length.",
    )
    if (name := settings.model.from_pretrained) and settings.task.max_length:
        check_length("task.max_length", settings.task.max_length, name, load_config(name))
    if not name and any(each.data.max_length > shortest for each in experiments.values()):
        tasks = {n: replace(t, max_length=t.max_length or shortest) for n, t in tasks.items()}
    scored = replace(baseline.data, max_length=shortest)

    def add(name: str, own: TrainSettings, fingerprints: object, refusal: str | None) -> None:
        slug = re.sub(r"[^\w.=]+", "-", name)[:40]
        source = own.model.from_pretrained or own.model.embeddings_from
        origin = source and ModelVersion(source).identity
        for seed in settings.seeds:
            seeded = replace(own, seed=own.seed + seed)
            ending = f"-seed{seed}-{digest([portable_settings(seeded), fingerprints, origin])[:8]}"
            # A finished run is found under whatever label it had then.
            place = min(folder.glob(f"*{ending}"), default=folder / f"{slug}{ending}")
            seeded.run = RunSettings(name=name, dir=str(place))
            seeded.wandb = settings.wandb
            trained = name in experiments
            plan.trials.append(
                Trial(
                    name, seed, seeded, trained, scored, tasks, settings.finetune, refusal, inputs
                )
            )

    for name, own in experiments.items():
        try:
            add(name, *_on_budget(name, own, baseline, plan), None)
        except InputChanged:
            raise
        except UserError as error:  # such as a text that gives no pairs; the others can still run
            add(name, own, None, str(error))
    if tasks or baseline.model.from_pretrained:
        control = "no further pretraining" if baseline.model.from_pretrained else "no pretraining"
        require(control not in experiments, f"The name {control!r} is taken. Set another run.name.")
        add(control, _untrained(baseline), plan.corpus.fingerprints, None)
    plan.trials.sort(key=lambda trial: settings.seeds.index(trial.seed))
    return plan


def _inputs(plan: Plan, experiments: Iterable[TrainSettings]) -> list[FileVersion]:
    """Each is hashed now, before it can change."""
    files = plan.corpus.files + [f for task in plan.tasks.values() for f in task.files.values()]
    for own in experiments:
        with suppress(UserError):  # a missing list or model fails only this experiment's runs
            files += map(FileVersion, check_files(own.masking).values())
            files += (file for model in models_of(own).values() for file in model.files)
    return list({(file.path, file.digest): file for file in files}.values())


def _on_budget(
    name: str, own: TrainSettings, baseline: TrainSettings, plan: Plan
) -> tuple[TrainSettings, object]:
    """With the steps that give it as many tokens as full rows would: a pair's row has padding."""
    if not own.model.from_pretrained:
        objective_of(own).check_architecture(ARCHITECTURES[own.model.architecture])
    shared = plan.corpus
    corpus = shared if asdict(own.data) == asdict(baseline.data) else prepared(own)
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
    count = _SAMPLED_POSITIONS // rows.packed.row_length
    return rows.batches(np.arange(count), count, progress=0.0)[1]["tokens"] / count


def _untrained(baseline: TrainSettings) -> TrainSettings:
    """Without what only training depends on, so that it is not repeated when that changes."""
    loop = replace(baseline.train, learning_rate=0.0, steps=1, epochs=None, max_time=None)
    model = baseline.model
    if model.from_pretrained:  # an auxiliary loss decides whether its pooler is kept
        return replace(baseline, train=loop)
    # Embeddings from the text, or from another model, are pretraining too.
    random = "local" if model.initialisation == "lsa" else model.initialisation
    model = replace(model, initialisation=random, embeddings_from=None)
    objective = replace(baseline.objective, auxiliary={})
    return replace(baseline, train=loop, model=model, objective=objective)


def _named_tasks(settings: CompareSettings) -> dict[str, TaskSettings]:
    tasks = {}
    if settings.task.train:
        path = Path(settings.task.train).expanduser().absolute()
        stem = path.name.split(".")[0]
        tasks[path.parent.name if stem.lower() == "train" else stem] = settings.task
    for folder in settings.tasks:
        name = Path(folder).expanduser().resolve().name
        require(name not in tasks, f"Two tasks are named {name}. Rename a folder.")
        tasks[name] = in_folder(folder, settings.task)
    return tasks
