"""One experiment at one seed: trained, then scored on the suite and on each task."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

from pretrain.corpus.fingerprints import FileVersion
from pretrain.corpus.splits import Corpus, prepare_corpus
from pretrain.errors import InputChanged
from pretrain.evaluation.job import EvaluationJob
from pretrain.files import atomic_folder, digest, read_json
from pretrain.finetune.job import FinetuneJob
from pretrain.model.hf_io import predicts_masks
from pretrain.objectives.base import objective_of
from pretrain.runtime.distributed import start_accelerator
from pretrain.runtime.folders import RunFolder
from pretrain.settings import commands
from pretrain.settings.commands import EvaluateSettings, FinetuneSettings, TaskSettings
from pretrain.settings.train import (
    CPU_MICRO_BATCH,
    DataSettings,
    RunSettings,
    TrainSettings,
    WandbSettings,
)
from pretrain.training.build import starting_model
from pretrain.training.inputs import prepared, training_dataset
from pretrain.training.loop import train

Result = dict[str, Any]  # one object of results.json
_OF_TRAINING = ("steps", "tokens", "training_seconds", "tokens_per_second", "mask_rate")
_LATER_TASK_SETTINGS = ("test", "columns", "header_line", "skip_bad_records")
_OF_OBJECTIVE = ("fills_blanks", "objective_loss", "objective_unigram_loss")


@dataclass(frozen=True)
class Trial:
    experiment: str
    seed: int  # as the comparison lists it; the experiment may add to it
    settings: TrainSettings
    trained: bool  # or else it is the control: the weights that the baseline starts from
    scored_text: DataSettings
    tasks: dict[str, TaskSettings]
    tuning: commands.TuningSettings
    refusal: str | None  # why it cannot run
    inputs: list[FileVersion]  # the text, lists, models and tasks, as they were for the plan

    def __str__(self) -> str:
        return f"{self.experiment}, seed {self.seed}"

    @property
    def folder(self) -> RunFolder:
        return RunFolder(str(self.settings.run.dir))

    def findings(self) -> Iterator[Result]:
        """Stage by stage, so that a failure keeps what came before. Finished stages are read."""
        self._check_inputs()
        settings, corpus = self.settings, prepared(self.settings)
        self._check_inputs(corpus.files)
        if self.trained:
            dataset = training_dataset(settings, corpus)
            self._check_inputs()
            train(settings, corpus, dataset, self.experiment)
            summary = read_json(self.folder.summary)
            of_losses = (key for loss in objective_of(settings).losses for key in loss.compared)
            kept = (*_OF_TRAINING, *_OF_OBJECTIVE, *of_losses)
            found = {key: summary[key] for key in kept if key in summary}
        else:
            self._save_starting_model(corpus)
            name = settings.model.from_pretrained
            found = {"control": True, "fills_blanks": name is not None and predicts_masks(name)}
        yield found
        if found["fills_blanks"]:
            self._check_inputs()
            scored = prepare_corpus(self.scored_text, corpus.tokenizer)
            self._check_inputs(scored.files)
            yield self._suite(scored)
        scores: dict[str, Any] = {}
        for name, task in self.tasks.items():
            scores[name] = self._task(task)
            yield {"tasks": scores}

    def _check_inputs(self, read: Iterable[FileVersion] = ()) -> None:
        """All trials must read the same. `read` can hold a file that a folder has gained."""
        planned = {file.path: file.digest for file in self.inputs}
        for file in read:
            if planned.get(file.path) != file.digest:
                raise InputChanged(file.path)
        for file in self.inputs:
            file.check_content()

    def _save_starting_model(self, corpus: Corpus) -> None:
        with atomic_folder(self.folder.model) as partial:
            model = starting_model(self.settings, corpus)
            model.save(partial, corpus.tokenizer)

    @property
    def _micro_batch_size(self) -> int:
        """At most the usual one: a size that was fitted to pretraining may not fit a task."""
        return min(self.settings.train.micro_batch_size or CPU_MICRO_BATCH, CPU_MICRO_BATCH)

    def _suite(self, corpus: Corpus) -> Result:
        loop = self.settings.train
        settings = EvaluateSettings(
            model=commands.SavedModelSettings(from_pretrained=str(self.folder.model)),
            data=self.scored_text,
            train=commands.ScoringSettings(
                eval_rows=loop.eval_rows, micro_batch_size=self._micro_batch_size
            ),
            run=RunSettings(dir=str(self.folder.path / "evaluation")),
        )
        with ExitStack() as cleanup:
            accelerator = start_accelerator(loop.precision)
            summary = EvaluationJob(settings, corpus).run(accelerator, cleanup, again=False)
        return {
            key: summary[key] for key in ("eval_loss", "eval_accuracy", "unigram_loss", "masks")
        }

    def _task(self, task: TaskSettings) -> Result:
        # Stored folders are named by the settings that there were then.
        named = {k: v for k, v in asdict(task).items() if v or k not in _LATER_TASK_SETTINGS}
        loop, identity = self.settings.train, digest([named, asdict(self.tuning)])[:8]
        settings = FinetuneSettings(
            model=commands.TunedModelSettings(from_pretrained=str(self.folder.model)),
            task=task,
            train=commands.TuningLoopSettings(
                **asdict(self.tuning), micro_batch_size=self._micro_batch_size
            ),
            seed=self.settings.seed,
            run=RunSettings(dir=str(self.folder.path / f"task-{identity}")),
            wandb=WandbSettings(mode="disabled"),
        )
        self._check_inputs()
        job = FinetuneJob(settings)
        self._check_inputs(job.task.files.values())
        summary = job.run(start_accelerator(loop.precision), compared=True)
        baselines = list(job.task.baseline_scores())
        scores = [key.removeprefix(f"{job.task.baseline}_") for key in baselines]
        scores += [f"test_{name}" for name in scores if task.test]
        return {key: summary[key] for key in (*scores, *baselines, "cut_share", "unknown_share")}
