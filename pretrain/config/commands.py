"""The settings of the commands other than `train`."""

import re
from dataclasses import replace
from typing import Literal

from pretrain.config.data import ROWS, DataSettings, SavedTokenizerSettings, TaskSettings
from pretrain.config.durations import seconds_in
from pretrain.config.train import (
    OVERWRITE,
    SEEDS,
    SHARED_TOKENS,
    STEPS,
    WEIGHT_DECAY,
    RankSettings,
    RunSettings,
    SavedModelSettings,
    StepSettings,
    TrainSettings,
    WandbSettings,
)
from pretrain.errors import require, required
from pretrain.settings import (
    COUNT,
    REAL,
    SHARE_UNDER_ONE,
    Range,
    Role,
    Settings,
    declarations,
    setting,
    settings_group,
    subgroup,
)

MOST_ROWS_SHOWN = 10_000
MOST_COMPARED_RUNS = 1000
USUAL_DROPOUT = 0.1
_OF_FINETUNE = ("task.folds", "task.unlabelled", "task.teacher")
_BY_RULE = "by the rule"
_OF_READING = (
    *("exclude", "max_documents", "format", "text_field", "encoding", "columns", "header_line"),
    *("pair_field", "documents", "strip_html", "skip_bad_records", "workers"),
)
_MICRO_BATCH_MEANS = "The most rows in one forward pass."


@settings_group
class InspectSettings(TrainSettings):
    strategies: list[str] = setting([], "Presets to show side by side. `masking=a,b` sets it.")
    text: str | None = setting(None, "A text to mask, instead of `data.train`.")
    rows: int = setting(3, "How many rows to show.", Range(1, 10**12))
    epoch: int = setting(0, "The epoch whose first rows are shown.", Range(0, 10**6))
    format: Literal["terminal", "html", "jsonl"] = setting(
        "terminal", "`jsonl` prints a row a line, with its `input_ids`, `labels` and `tokens`."
    )
    output: str | None = setting(
        None,
        "The page's path. Without it, the page also goes to a redirected standard output.",
        shown_default="runs/inspect.html",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.format == "jsonl" or self.rows <= MOST_ROWS_SHOWN,
            f"rows is {self.rows}; with format={self.format} it must be at most "
            f"{MOST_ROWS_SHOWN:,}.",
        )
        require(
            self.format != "jsonl" or len(self.strategies) <= 1,
            "format=jsonl prints the rows of one strategy. Choose it with masking=NAME.",
        )
        require(
            self.output is None or self.format == "html",
            "output names the file for format=html. Redirect the other formats with >.",
        )
        require(
            self.output is None or self.output.lower().endswith((".html", ".htm")),
            f"output is {self.output}. The page is HTML, so name a file that ends in .html.",
        )


@settings_group
class SavedModelCommand(Settings):
    """The settings of every command that reads a saved model with its tokenizer."""

    model: SavedModelSettings = subgroup(SavedModelSettings)
    tokenizer: SavedTokenizerSettings = subgroup(SavedTokenizerSettings)


@settings_group
class FillSettings(SavedModelCommand):
    text: str | None = setting(None, "The text, with `[MASK]` for each token to predict.")
    top_k: int = setting(5, "The predictions to show for each mask.", COUNT)


@settings_group
class GenerateSettings(Settings):
    model: SavedModelSettings = subgroup(SavedModelSettings)
    text: str | None = setting(None, "The text to continue.")
    mode: Literal["seq2seq", "left_to_right"] = setting(
        "seq2seq", "Write a second segment until the model ends it, or go on in the same one."
    )
    max_tokens: int = setting(
        40, "The most tokens to write. The whole also stays within a training row.", COUNT
    )
    temperature: float = setting(0.0, "0 takes the likeliest token, and more samples.", REAL)
    seed: int = setting(0, "It decides the sampled tokens.", SEEDS)

    def unused(self) -> dict[str, str]:
        return {} if self.temperature else {"seed": "nothing is sampled at temperature=0"}


@settings_group
class ScoringSettings(RankSettings):
    eval_rows: int | None = setting(1024, "The most rows to score. `null` scores all.", COUNT)
    batch_size: int | None = setting(
        None, "The most rows at a time, over all processes.", ROWS, Role.PER_CALL
    )
    micro_batch_size: int = setting(32, _MICRO_BATCH_MEANS, COUNT, Role.PER_CALL)


@settings_group
class EvaluateSettings(SavedModelCommand):
    data: DataSettings = subgroup(DataSettings)
    train: ScoringSettings = subgroup(ScoringSettings)
    seed: int = setting(0, "Another seed draws other masks.", SEEDS)
    pseudo_perplexity: bool = setting(False, "Also mask each token in turn, and score that.")
    pseudo_rows: int = setting(32, "The rows that the pseudo-perplexity is taken on.", COUNT)
    write_masks: bool = setting(
        False, "Write what was scored to `masks.jsonl`.", None, Role.PER_CALL
    )
    run: RunSettings = subgroup(RunSettings)
    wandb: WandbSettings = subgroup(WandbSettings)

    def unused(self) -> dict[str, str]:
        found = dict.fromkeys(
            ["data.weights", "data.mine_from", "data.general"], "evaluate does not train"
        )
        if not self.pseudo_perplexity:
            found["pseudo_rows"] = "pseudo_perplexity is false"
        return found | self.data.unused()


@settings_group
class TuningSettings(Settings):
    rule: Literal["fitted", "short"] = setting(
        "fitted",
        "What decides the defaults. `short` is a plain fine-tune of 3 epochs, or 8 for up to 1,000 "
        "examples, which is quicker and worse.",
    )
    epochs: int | None = setting(
        None, "The passes over the examples.", Range(1, 100_000), shown_default=_BY_RULE
    )
    steps: int | None = setting(None, "The length in optimiser steps, instead of epochs.", STEPS)
    batch_size: int | None = setting(None, "The examples in a step.", ROWS, shown_default=_BY_RULE)
    adversarial: float | None = setting(
        None,
        "Also train on each row with its embeddings moved against the model (FGM), by this share "
        "of one token's length. It doubles a step's time.",
        Range(0, 100),
        shown_default=_BY_RULE,
    )
    shared_tokens: float | None = setting(None, SHARED_TOKENS, REAL, shown_default=_BY_RULE)
    learning_rate: float | None = setting(
        None,
        "The peak rate: 5e-4 at a width of 128, 2e-4 at 256, 6e-5 at 512 and 3e-5 at 768.",
        REAL,
        shown_default="by width",
    )
    warmup_share: float = setting(
        0.1, "The share of the steps in which the rate rises. It then falls to 0.", SHARE_UNDER_ONE
    )
    weight_decay: float = setting(
        0.01, "The weight decay of the layers' and the head's matrices.", WEIGHT_DECAY
    )


@settings_group
class TuningLoopSettings(StepSettings, TuningSettings):
    micro_batch_size: int = setting(32, _MICRO_BATCH_MEANS, COUNT, Role.PER_CALL)


@settings_group
class TunedModelSettings(SavedModelSettings):
    dropout: float | None = setting(
        None,
        "The rate of all dropout.",
        SHARE_UNDER_ONE,
        shown_default="0.1; 0 for a small model on pairs, or in a small classifier's self-training",
    )


@settings_group
class FinetuneSettings(SavedModelCommand):
    model: TunedModelSettings = subgroup(TunedModelSettings)
    task: TaskSettings = subgroup(TaskSettings)
    data: DataSettings = subgroup(DataSettings)
    train: TuningLoopSettings = subgroup(TuningLoopSettings)
    baselines: bool = setting(
        True, "Also score no pretraining and TF-IDF, which doubles the time.", role=Role.PER_CALL
    )
    seed: int = setting(0, "It decides the head's weights, the order and the dropout.", SEEDS)
    run: RunSettings = subgroup(RunSettings)
    wandb: WandbSettings = subgroup(WandbSettings)
    overwrite: bool = setting(False, OVERWRITE, role=Role.PER_CALL)

    def __post_init__(self) -> None:
        if self.train.rule == "short" and self.model.dropout is None:
            object.__setattr__(self, "model", replace(self.model, dropout=USUAL_DROPOUT))

    def unused(self) -> dict[str, str]:
        reason = (
            "in finetune, data only says how task.unlabelled is read. Examples have task settings"
        )
        used = _OF_READING if self.task.unlabelled else ()
        found = {f"data.{name}": reason for name in declarations(DataSettings) if name not in used}
        return found | (
            {"train.epochs": "train.steps gives the length"} if self.train.steps else {}
        )


@settings_group
class PredictSettings(SavedModelCommand):
    task: TaskSettings = subgroup(TaskSettings)
    input: str | None = setting(None, "The file to read. The `task` settings say how.")
    output: str | None = setting(None, "The `.jsonl`, `.csv` or `.tsv` file to write.")
    overwrite: bool = setting(False, OVERWRITE, role=Role.PER_CALL)
    output_prefix: str = setting(
        "", "It goes before the names `prediction` and `score`, if the input has such fields."
    )
    probabilities: bool = setting(False, "Also write the probability of every label.")
    threshold: float | None = setting(
        None,
        "The probability from which the positive label, or each of several, is predicted.",
        Range(0, 1),
    )
    batch_tokens: int | None = setting(
        None,
        "The most positions in one forward pass.",
        COUNT,
        shown_default="2,048; 32,768 on a GPU",
    )

    def unused(self) -> dict[str, str]:
        splits = ["task.train", "task.validation", "task.test"]
        found = dict.fromkeys(splits, "predict reads the file that input names")
        found |= dict.fromkeys(["task.metric", *_OF_FINETUNE], "it is a setting of finetune")
        if self.threshold is None:
            found["task.positive_label"] = "no threshold is given"
        return found


@settings_group
class ComparedTuningSettings(TuningSettings):
    repeats: int | None = setting(
        None,
        "The fine-tunes of each model on each task. Their mean is its score.",
        Range(1, 100),
        shown_default="3, or 1 if it reads over 32,000 examples",
    )
    few_labels: int | None = setting(
        200,
        "The examples of one more fine-tune, on tasks with twice as many. `null` leaves it out.",
        Range(2, COUNT.highest),
    )
    probe: bool = setting(True, "Also score a linear probe.")


@settings_group
class CompareSettings(TrainSettings):
    experiments: list[str] = setting([], "The entries to compare, with the baseline first.")
    seeds: list[int] = setting([0, 1, 2], "Each entry is run with each of these seeds.", SEEDS)
    tasks: list[str] = setting([], "Folders of tasks. The `task` settings say how they are read.")
    task: TaskSettings = subgroup(TaskSettings)
    finetune: ComparedTuningSettings = subgroup(ComparedTuningSettings)
    jobs: int | None = setting(
        None, "The runs at a time.", COUNT, Role.PER_CALL, "the GPUs, or up to 4 cores"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.seeds and len(set(self.seeds)) == len(self.seeds),
            f"seeds is {self.seeds}; give different seeds, as in 'seeds=[0,1,2]'.",
        )
        require(
            (runs := len(self.experiments) * len(self.seeds)) <= MOST_COMPARED_RUNS,
            f"These experiments and seeds make {runs:,} runs; the most is {MOST_COMPARED_RUNS:,}.",
        )
        require(
            self.train.stop_after is None,
            "compare scores finished runs only. Use train.steps instead of train.stop_after.",
        )
        require(
            not (self.train.extend_to or self.train.schedule_from),
            "train.extend_to and train.schedule_from are for one run of train. Leave them out of "
            "compare.",
        )

    def unused(self) -> dict[str, str]:
        found = super().unused() | dict.fromkeys(_OF_FINETUNE, "it is a setting of finetune")
        found["task.positive_label"] = "compare applies no threshold"
        found["data.general"] = "it is a setting of train"
        if self.finetune.steps:
            found["finetune.epochs"] = "finetune.steps gives the length"
        if not (self.task.train or self.tasks):
            of_tasks = (
                key for key in declarations(type(self)) if re.match(r"(task|finetune)\.", key)
            )
            found |= dict.fromkeys(of_tasks, "neither task.train nor tasks names a task")
        return found


@settings_group
class CacheSettings(Settings):
    action: Literal["list", "clean"] = setting("list", "`pretrain cache clean` sets it to `clean`.")
    older_than: str | None = setting(None, "Remove what was last used longer ago, as in `30d`.")
    max_size: str | None = setting(None, "Remove the oldest until this is left, as in `50GB`.")
    source: str | None = setting(
        None, "Remove only the entries of this source. Streamed Hub text goes only in this way."
    )

    def __post_init__(self) -> None:
        require(
            self.action == "clean" or (self.seconds is self.bytes is None and not self.source),
            "older_than, max_size and source say what to remove, as in: pretrain cache clean "
            "max_size=50GB",
        )

    @property
    def seconds(self) -> float | None:
        return None if self.older_than is None else seconds_in(self.older_than, "older_than")

    @property
    def bytes(self) -> int | None:
        if self.max_size is None:
            return None
        size = re.fullmatch(r"(\d{0,20}\.?\d{1,20}) ?(?:([kmgt])(i?)b?|b)", self.max_size.lower())
        size = required(size, f"max_size is {self.max_size[:80]!r}; give a size like 500MB or 2TB.")
        return int(float(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))


SCHEMAS: dict[str, type] = {
    "train": TrainSettings,
    "prepare": TrainSettings,
    "inspect": InspectSettings,
    "evaluate": EvaluateSettings,
    "fill": FillSettings,
    "generate": GenerateSettings,
    "finetune": FinetuneSettings,
    "predict": PredictSettings,
    "compare": CompareSettings,
    "cache": CacheSettings,
}
