"""One entry at one seed: trained, then scored on the suite and on each task."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal

from pretrain.cache.fingerprints import FileVersion
from pretrain.comparison.tasks import ComparedTask
from pretrain.config import commands
from pretrain.config.commands import EvaluateSettings, FinetuneSettings
from pretrain.config.data import DataSettings
from pretrain.config.train import (
    CPU_MICRO_BATCH,
    RunSettings,
    SavedModelSettings,
    TrainSettings,
    WandbSettings,
)
from pretrain.corpus.splits import Corpus, prepare_corpus
from pretrain.errors import InputChanged
from pretrain.evaluation.job import EvaluationJob
from pretrain.files import read_json
from pretrain.model.hf_io import predicts_masks
from pretrain.objectives.base import objective_of
from pretrain.ownership import ModelFolder
from pretrain.runs.folder import JobFolder
from pretrain.runtime.distributed import start_accelerator
from pretrain.training.build import starting_model
from pretrain.training.inputs import prepared, training_dataset
from pretrain.training.pretraining import run_record, train

Result = dict[str, Any]  # one object of results.json
# The control is the weights that the baseline starts from, and a reference is a model as it is.
Role = Literal["pretrained", "control", "reference"]
_OF_TRAINING = ("steps", "tokens", "training_seconds", "tokens_per_second", "mask_rate")
_OF_OBJECTIVE = ("fills_blanks", "objective_loss", "objective_unigram_loss")


@dataclass(frozen=True)
class Trial:
    experiment: str
    seed: int  # as the comparison lists it; the experiment may add to it
    settings: TrainSettings
    role: Role
    scored_text: DataSettings
    tasks: dict[str, ComparedTask]
    refusal: str | None  # why it cannot run
    inputs: list[FileVersion]  # the text, lists, models and tasks, as they were for the plan
    earlier_run: JobFolder | None  # one that has stored the vocabulary

    def __str__(self) -> str:
        return f"{self.experiment}, seed {self.seed}"

    @property
    def folder(self) -> JobFolder:
        return JobFolder(self.settings.run.dir, "train" if self.role == "pretrained" else self.role)

    def corpus(self) -> Corpus:
        """Prepare its text, with the vocabulary that the comparison's runs have stored."""
        has_its_own = self.role == "pretrained" and self.folder.holds_work
        return prepared(self.settings, self.folder if has_its_own else self.earlier_run)

    @property
    def fine_tuning(self) -> FinetuneSettings:
        """What its fine-tunes on all tasks have in common."""
        theirs = self.settings.model.from_pretrained if self.role == "reference" else None
        return FinetuneSettings(
            model=commands.TunedModelSettings(from_pretrained=theirs or str(self.folder.model)),
            train=commands.TuningLoopSettings(micro_batch_size=self._micro_batch_size),
            seed=self.settings.seed,
            run=RunSettings(dir=str(self.folder.path)),
            wandb=WandbSettings(mode="disabled"),
        )

    def findings(self) -> Iterator[Result]:
        """Yield the results stage by stage, so that a failure keeps the earlier ones."""
        self._check_inputs()
        if self.role == "reference":  # whose losses are in a vocabulary of its own
            yield {"reference": True, "fills_blanks": False}
        else:
            yield from self._pretraining()
        scores: dict[str, Any] = {}
        how = (self.fine_tuning, self.settings.train.precision, self._check_inputs)
        for name, task in self.tasks.items():
            scores[name] = task.scores(*how)
            yield {"tasks": scores}
        for name, task in self.tasks.items():  # last, so that a failure leaves the primary measure
            for found in task.other_scores(*how):
                scores[name] |= found
                yield {"tasks": scores}

    def _pretraining(self) -> Iterator[Result]:
        settings, corpus = self.settings, self.corpus()
        self._check_inputs(corpus.files)
        if self.role == "pretrained":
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

    def _check_inputs(self, read: Iterable[FileVersion] = ()) -> None:
        """Raise `InputChanged` if an input has changed, or if `read` has a file that is new."""
        planned = {file.path: file.digest for file in self.inputs}
        for file in read:
            if planned.get(file.path) != file.digest:
                raise InputChanged(file.path)
        for file in self.inputs:
            file.check_content()

    def _save_starting_model(self, corpus: Corpus) -> None:
        with ExitStack() as cleanup:
            self.folder.claim(
                run_record(self.settings, corpus.fingerprints, self.folder.command), cleanup
            )
            if not self.folder.model.exists():
                with ModelFolder(self.folder.model).export() as partial:
                    starting_model(self.settings, corpus).save(partial, corpus.tokenizer)

    @property
    def _micro_batch_size(self) -> int:
        """The size for scoring and fine-tuning. One fitted to pretraining may be too large."""
        return min(self.settings.train.micro_batch_size or CPU_MICRO_BATCH, CPU_MICRO_BATCH)

    def _suite(self, corpus: Corpus) -> Result:
        loop = self.settings.train
        settings = EvaluateSettings(
            model=SavedModelSettings(from_pretrained=str(self.folder.model)),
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
