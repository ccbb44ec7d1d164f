"""The settings of the commands beside `train`. As in `train.py`, no default may change."""

import re
from dataclasses import dataclass, field

from pretrain.config.durations import MOST_SECONDS, seconds_in
from pretrain.config.train import (
    LARGEST_SEED,
    LONGEST_ROW,
    MOST_ROWS,
    MOST_STEPS,
    MOST_WEIGHT_DECAY,
    PRECISIONS,
    RECORD_FORMATS,
    DataSettings,
    RunSettings,
    TrainSettings,
    WandbSettings,
    check_file_settings,
    operational,
    require_share,
)
from pretrain.errors import (
    LARGEST_REAL,
    MOST_COUNTED,
    require,
    require_choice,
    require_range,
    required,
)

MOST_ROWS_SHOWN = 10_000
MOST_ROWS_PRINTED = 10**12
MOST_COMPARED_RUNS = 1000
MOST_REPEATS = 100


@dataclass(kw_only=True)
class InspectSettings(TrainSettings):
    strategies: list[str] = field(default_factory=list)
    text: str | None = None
    rows: int = 3
    epoch: int = 0
    format: str = "terminal"
    output: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("format", self.format, ("terminal", "html", "jsonl"))
        most = MOST_ROWS_PRINTED if self.format == "jsonl" else MOST_ROWS_SHOWN
        require(
            1 <= self.rows <= most,
            f"rows is {self.rows}; with format={self.format} it must be from 1 to {most:,}.",
        )
        require(0 <= self.epoch <= 10**6, f"epoch is {self.epoch}; it must be from 0 to 1,000,000.")
        require(
            self.format != "jsonl" or len(self.strategies) <= 1,
            "format=jsonl prints the rows of one strategy. Choose it with masking=NAME.",
        )
        require(
            self.output is None or self.format == "html",
            "output names the file for format=html. Redirect the other formats with >.",
        )

    def _check_sources(self) -> None:
        """A source may be meant for only some of the strategies, so they are checked together."""


@dataclass(kw_only=True)
class SavedModelSettings:
    from_pretrained: str | None = None
    trust_remote_code: bool = operational(False)


@dataclass(kw_only=True)
class SavedTokenizerSettings:
    lowercase: bool | None = None


@dataclass(kw_only=True)
class FillSettings:
    model: SavedModelSettings = field(default_factory=SavedModelSettings)
    tokenizer: SavedTokenizerSettings = field(default_factory=SavedTokenizerSettings)
    text: str | None = None
    top_k: int = 5

    def __post_init__(self) -> None:
        require_range(1, MOST_COUNTED, "", self, "top_k")


@dataclass(kw_only=True)
class GenerateSettings:
    model: SavedModelSettings = field(default_factory=SavedModelSettings)
    text: str | None = None
    mode: str = "seq2seq"
    max_tokens: int = 40
    temperature: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("mode", self.mode, ("seq2seq", "left_to_right"))
        require_range(1, MOST_COUNTED, "", self, "max_tokens")
        require_range(0, LARGEST_REAL, "", self, "temperature")
        require_range(-LARGEST_SEED, LARGEST_SEED, "", self, "seed")


@dataclass(kw_only=True)
class ScoringSettings:
    """Named as in `train`, where they mean the same."""

    eval_rows: int | None = 1024
    batch_size: int | None = operational(None)
    micro_batch_size: int = operational(32)
    timeout_seconds: int = operational(1800)

    def __post_init__(self) -> None:
        require_range(1, MOST_COUNTED, "train", self, "eval_rows", "micro_batch_size")
        require_range(1, MOST_ROWS, "train", self, "batch_size")
        require_range(1, MOST_SECONDS, "train", self, "timeout_seconds")


@dataclass(kw_only=True)
class EvaluateSettings:
    model: SavedModelSettings = field(default_factory=SavedModelSettings)
    tokenizer: SavedTokenizerSettings = field(default_factory=SavedTokenizerSettings)
    data: DataSettings = field(default_factory=DataSettings)
    train: ScoringSettings = field(default_factory=ScoringSettings)
    seed: int = 0
    pseudo_perplexity: bool = False
    pseudo_rows: int = 32
    write_masks: bool = operational(False)
    run: RunSettings = field(default_factory=RunSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    def __post_init__(self) -> None:
        require_range(1, MOST_COUNTED, "", self, "pseudo_rows")
        require_range(-LARGEST_SEED, LARGEST_SEED, "", self, "seed")


@dataclass(kw_only=True)
class TaskSettings:
    train: str | None = None
    validation: str | None = None
    test: str | None = None
    kind: str = "auto"
    format: str = "auto"
    encoding: str = "utf-8"
    columns: list[str] | None = None
    header_line: int | None = None
    skip_bad_records: int = 0
    text_field: str = "text"
    pair_field: str | None = "text_pair"
    label_field: str = "label"
    tokens_field: str = "tokens"
    tags_field: str = "tags"
    max_length: int | None = None

    def __post_init__(self) -> None:
        check_file_settings("task", self, ("auto", "text", *RECORD_FORMATS))
        require_range(0, MOST_COUNTED, "task", self, "skip_bad_records")
        require(
            self.max_length is None or 5 <= self.max_length <= LONGEST_ROW,
            f"task.max_length is {self.max_length}; it must be from 5 to {LONGEST_ROW}.",
        )
        for split in ("validation", "test"):
            require(self.train or not getattr(self, split), f"task.{split} needs a task.train.")


@dataclass(kw_only=True)
class TuningSettings:
    epochs: int | None = 3
    steps: int | None = None
    batch_size: int | None = 32
    learning_rate: float | None = None
    warmup_share: float = 0.1
    weight_decay: float = 0.01

    def check(self, group: str) -> None:
        require_range(1, MOST_STEPS, group, self, "steps")
        require_range(1, 100_000, group, self, "epochs")
        require_range(1, MOST_ROWS, group, self, "batch_size")
        require_range(0, LARGEST_REAL, group, self, "learning_rate")
        require_range(0, MOST_WEIGHT_DECAY, group, self, "weight_decay")
        require_share(group, self, "warmup_share")

    def epochs_for(self, examples: int) -> int:
        """Three epochs of a small task are too few steps, and leave the score to chance."""
        return self.epochs or (8 if examples <= 1000 and not self.steps else 3)

    def batch_size_for(self, of_tags: bool) -> int:
        """A tagger has many labels to a row, and needs more steps than a classifier."""
        return self.batch_size or (8 if of_tags else 32)


@dataclass(kw_only=True)
class TuningLoopSettings(TuningSettings):
    precision: str = operational("auto")
    micro_batch_size: int = operational(32)
    timeout_seconds: int = operational(1800)

    def __post_init__(self) -> None:
        self.check("train")
        require_range(1, MOST_COUNTED, "train", self, "micro_batch_size")
        require_range(1, MOST_SECONDS, "train", self, "timeout_seconds")
        require_choice("train.precision", self.precision, PRECISIONS)


@dataclass(kw_only=True)
class TunedModelSettings(SavedModelSettings):
    dropout: float = 0.1

    def __post_init__(self) -> None:
        require_share("model", self, "dropout")


@dataclass(kw_only=True)
class FinetuneSettings:
    model: TunedModelSettings = field(default_factory=TunedModelSettings)
    tokenizer: SavedTokenizerSettings = field(default_factory=SavedTokenizerSettings)
    task: TaskSettings = field(default_factory=TaskSettings)
    train: TuningLoopSettings = field(default_factory=TuningLoopSettings)
    baselines: bool = operational(True)
    seed: int = 0
    run: RunSettings = field(default_factory=RunSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    def __post_init__(self) -> None:
        require_range(-LARGEST_SEED, LARGEST_SEED, "", self, "seed")


@dataclass(kw_only=True)
class PredictSettings:
    model: SavedModelSettings = field(default_factory=SavedModelSettings)
    tokenizer: SavedTokenizerSettings = field(default_factory=SavedTokenizerSettings)
    task: TaskSettings = field(default_factory=TaskSettings)
    input: str | None = None
    output: str | None = None
    output_prefix: str = ""
    batch_tokens: int | None = None

    def __post_init__(self) -> None:
        require_range(1, MOST_COUNTED, "", self, "batch_tokens")


@dataclass(kw_only=True)
class ComparedTuningSettings(TuningSettings):
    repeats: int | None = 1
    few_labels: int | None = None
    probe: bool = False

    def check(self, group: str) -> None:
        super().check(group)
        require_range(1, MOST_REPEATS, group, self, "repeats")
        require_range(2, MOST_COUNTED, group, self, "few_labels")


@dataclass(kw_only=True)
class CompareSettings(TrainSettings):
    experiments: list[str] = field(default_factory=list)
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2])
    tasks: list[str] = field(default_factory=list)
    task: TaskSettings = field(default_factory=TaskSettings)
    finetune: ComparedTuningSettings = field(default_factory=ComparedTuningSettings)
    jobs: int | None = operational(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.finetune.check("finetune")
        require(
            self.experiments,
            "compare needs something to compare, with the baseline first: "
            "pretrain compare 'experiments=[ngram,roberta,spanbert]'",
        )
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
        require_range(1, MOST_COUNTED, "", self, "jobs")
        require_range(-LARGEST_SEED, LARGEST_SEED, "", self, "seeds")

    def _check_sources(self) -> None:
        """A source may be meant for only some of the experiments, so they are checked together."""


@dataclass(kw_only=True)
class CacheSettings:
    action: str = "list"
    older_than: str | None = None
    max_size: str | None = None

    def __post_init__(self) -> None:
        require_choice("The action", self.action, ("list", "clean"))
        require(
            self.action == "clean" or self.seconds is self.bytes is None,
            "older_than and max_size say what to remove, as in: pretrain cache clean max_size=50GB",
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
