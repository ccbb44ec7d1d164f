"""Which runs a comparison needs, each with the same text, first weights and number of tokens."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from pretrain.boundaries.sources import check_files
from pretrain.cache.fingerprints import FileVersion
from pretrain.comparison.measures import TF_IDF
from pretrain.comparison.tasks import ComparedTask, named_tasks
from pretrain.comparison.trial import Role, Trial
from pretrain.config.commands import CompareSettings
from pretrain.config.train import RunSettings, TokenizerSettings, TrainSettings
from pretrain.corpus.splits import Corpus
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
from pretrain.runs.folder import models_of, portable_settings
from pretrain.tasks.finetune import USUAL_LENGTH
from pretrain.tasks.kinds.base import Task
from pretrain.tasks.reading import read_task
from pretrain.tokenization.saved import config_and_tokenizer
from pretrain.training.inputs import boundaries_of, dataset_of, prepared, training_dataset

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
    settings: CompareSettings,
    experiments: dict[str, TrainSettings],
    references: dict[str, str],
    folder: Path,
) -> Plan:
    tasks = named_tasks(settings)
    read = {name: read_task(task) for name, task in tasks.items()}  # before hours of training
    tuning = settings.finetune
    batch_sizes = {name: tuning.batch_size_for(task.unit == "words") for name, task in read.items()}
    _check_references(references, experiments, bool(tasks))
    baseline = next(iter(experiments.values()))
    plan = Plan(prepared(baseline), read)
    borrowed = {name: _as_it_is(baseline, model) for name, model in references.items()}
    inputs = _inputs(plan, [*experiments.values(), *borrowed.values()])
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

    def add(
        name: str, own: TrainSettings, fingerprints: object, role: Role, refusal: str | None = None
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
            title: ComparedTask(task, tuning, len(read[title].train), batch_sizes[title])
            for title, task in own_tasks.items()
        }
        slug = re.sub(r"[^\w.=]+", "-", name).lstrip(".-")[:40]
        source = own.model.from_pretrained or own.model.embeddings_from
        origin = source and ModelVersion(source).identity
        for seed in settings.seeds:
            seeded = replace(own, seed=own.seed + seed)
            identity = seeded.seed if role == "reference" else portable_settings(seeded)
            ending = f"-seed{seed}-{digest([identity, fingerprints, origin])[:8]}"
            # A finished run is found under whatever label it had then.
            place = min(folder.glob(f"*{ending}"), default=folder / f"{slug}{ending}")
            seeded.run = RunSettings(name=name, dir=str(place))
            seeded.wandb = settings.wandb
            plan.trials.append(Trial(name, seed, seeded, role, scored, compared, refusal, inputs))

    for name, own in experiments.items():
        try:
            add(name, *_on_budget(name, own, baseline, plan), "pretrained")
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


def _check_references(
    references: dict[str, str], experiments: dict[str, TrainSettings], has_tasks: bool
) -> None:
    for name, model in references.items():
        require(name not in experiments, f"experiments lists {name} twice.")
        require(
            has_tasks,
            f"{model} has a vocabulary of its own, so only a task can compare it. Add task.train.",
        )
        config_and_tokenizer(model)


def _as_it_is(baseline: TrainSettings, name: str) -> TrainSettings:
    model = replace(baseline.model, from_pretrained=name, embeddings_from=None)
    return replace(baseline, model=model, tokenizer=TokenizerSettings())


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
    # Embeddings from the text, or from another model, are pretraining too. `finetune` has stock.
    random = "stock" if model.initialisation == "lsa" else model.initialisation
    model = replace(model, initialisation=random, embeddings_from=None)
    objective = replace(baseline.objective, auxiliary={})
    return replace(baseline, train=loop, model=model, objective=objective)
