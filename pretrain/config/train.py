"""The settings of `train`, with their checks. `docs/configuration.md` says what each means.

Tuned values live in `conf/`. A default here must never change, and a new setting's default must
keep the behaviour from before it existed: run folders are named and compared by how their
settings differ from these defaults.
"""

import io
import math
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from types import SimpleNamespace
from typing import Any, Protocol

from pretrain.config.durations import MOST_SECONDS, seconds_in
from pretrain.errors import (
    LARGEST_REAL,
    MOST_COUNTED,
    UserError,
    require,
    require_choice,
    require_range,
)
from pretrain.masking.strategy import Strategy, refuse_unused_sources

RECORD_FORMATS = ("jsonl", "json", "csv", "tsv", "conll", "parquet")
FORMATS = ("auto", "text", *RECORD_FORMATS, "wikiextractor", "fasta")
PRECISIONS = ("auto", "fp32", "tf32", "bf16", "fp16")
LONGEST_ROW = 8192
MOST_STEPS, MOST_ROWS, LARGEST_SEED = 10**12, 10**6, 10**40
MOST_WEIGHT_DECAY = 10**6
# A step's rows are masked together, in memory.
MOST_TOKENS_IN_A_STEP = 2**26
CPU_MICRO_BATCH = 32
BUDGETS = ("train.steps", "train.epochs", "train.max_time")
ONE_BUDGET = "Give one of train.steps, train.epochs and train.max_time."
CLASSIC = "classic"  # the recipe that the defaults here make up


def operational(default: Any) -> Any:
    """A setting that changes where, how fast or how visibly a run goes, and not its result."""
    return field(default=default, metadata={"operational": True})


def require_share(group: str, settings: object, *names: str) -> None:
    for name in names:
        value = getattr(settings, name)
        require(0 <= value < 1, f"{group}.{name} is {value}; it must be at least 0 and under 1.")


def require_encoding(key: str, encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    except LookupError:
        raise UserError(
            f"{key} is {encoding!r}, which is not a text encoding. "
            "Try utf-8, gb18030, big5, utf-16 or cp1252."
        ) from None


class FileSettings(Protocol):
    """What says how to read a file, of a corpus or of a task."""

    format: str
    encoding: str
    columns: list[str] | None
    header_line: int | None


def check_file_settings(group: str, settings: FileSettings, formats: tuple[str, ...]) -> None:
    require_choice(f"{group}.format", settings.format, formats)
    require_encoding(f"{group}.encoding", settings.encoding)
    require_range(1, MOST_ROWS, group, settings, "header_line")
    require(
        settings.format in ("auto", "csv", "tsv")
        or not (settings.header_line or (settings.columns and settings.format != "conll")),
        f"{group}.columns and {group}.header_line describe a CSV or TSV file, and {group}.format "
        f"is {settings.format}.",
    )


@dataclass(kw_only=True)
class DataSettings:
    train: Any = None
    validation: Any = None
    exclude: Any = None
    mine_from: Any = None
    validation_share: float = 0.05
    weights: list[float] | None = None
    max_documents: int | None = None
    deduplicate: bool = False
    format: str = "auto"
    text_field: str = "text"
    encoding: str = "utf-8"
    columns: list[str] | None = None
    header_line: int | None = None
    documents: str = "blocks"
    strip_html: bool = False
    skip_bad_records: int = 0
    max_length: int = 128
    max_unknown_share: float = operational(0.1)
    workers: int | None = operational(None)

    def __post_init__(self) -> None:
        for name in ("train", "validation", "exclude", "mine_from"):
            value = getattr(self, name)
            paths = value if isinstance(value, list) else [value]
            require(
                value is None or (paths and all(isinstance(path, str) and path for path in paths)),
                f"data.{name} is {value!r}; give a file, a folder, a pattern or a list of them.",
            )
        sources = len(self.train) if isinstance(self.train, list) else 1
        require(
            self.weights is None
            or (len(self.weights) == sources and all(0 < each < math.inf for each in self.weights)),
            f"data.weights is {self.weights}; give a positive number for each of the {sources} "
            "sources in data.train.",
        )
        require_range(0, LARGEST_REAL, "data", self, "weights", "max_unknown_share")
        require_range(1, MOST_COUNTED, "data", self, "max_documents")
        require_range(0, MOST_COUNTED, "data", self, "skip_bad_records")
        require_range(1, 4096, "data", self, "workers")
        check_file_settings("data", self, FORMATS)
        require_choice("data.documents", self.documents, ("blocks", "lines"))
        require(
            3 <= self.max_length <= LONGEST_ROW,
            f"data.max_length is {self.max_length}; it must be from 3 to {LONGEST_ROW}.",
        )
        require(
            0 < self.validation_share <= 0.5,
            f"data.validation_share is {self.validation_share}; it must be above 0 and at most "
            "0.5. To train on all of data.train, give data.validation.",
        )


@dataclass(kw_only=True)
class TokenizerSettings:
    name: str | None = None
    kind: str = "wordpiece"
    cased: bool = False
    lowercase: bool | None = None
    vocab_size: int = 8192
    new_words: str | None = None

    def __post_init__(self) -> None:
        require_choice("tokenizer.kind", self.kind, ("wordpiece", "bpe", "characters"))
        require(
            not (self.cased and self.lowercase),
            "tokenizer.cased=true and tokenizer.lowercase=true contradict each other. Set one.",
        )
        require(
            6 <= self.vocab_size <= 1_000_000,
            f"tokenizer.vocab_size is {self.vocab_size}; it must be from 6 to 1,000,000.",
        )

    @property
    def keeps_case(self) -> bool:
        """Of a vocabulary to train."""
        return self.cased or self.lowercase is False


@dataclass(kw_only=True)
class ModelSettings:
    layers: int
    width: int
    heads: int
    architecture: str = "bert"
    dropout: float = 0.0
    initialisation: str = "local"
    embeddings_from: str | None = None
    from_pretrained: str | None = None
    trust_remote_code: bool = operational(False)

    def __post_init__(self) -> None:
        require_range(1, 1000, "model", self, "layers")
        require_range(1, 16_384, "model", self, "width", "heads")
        require_share("model", self, "dropout")
        require_choice("model.initialisation", self.initialisation, ("lsa", "local", "stock"))
        require(
            self.width % self.heads == 0,
            f"model.width ({self.width}) must be a multiple of model.heads ({self.heads}).",
        )
        require(
            self.initialisation == "stock" or self.width >= max(8, 2 * self.heads),
            f"model.initialisation={self.initialisation} needs a model.width of at least 8, and of "
            "at least 2 for each head. Widen the model, or set model.initialisation=stock.",
        )
        require(
            not (self.embeddings_from and self.from_pretrained),
            "model.embeddings_from starts a new model, and model.from_pretrained brings its own "
            "embeddings. Set only one of them.",
        )


@dataclass(kw_only=True)
class ObjectiveSettings:
    name: str = "mlm"
    auxiliary: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        weights = SimpleNamespace(**self.auxiliary)
        require_range(0, LARGEST_REAL, "objective.auxiliary", weights, *self.auxiliary)


@dataclass(kw_only=True)
class LoopSettings:
    steps: int | None
    epochs: float | None = None
    max_time: str | None = None
    schedule_from: str | None = None
    extend_to: int | None = operational(None)  # the checkpoints record it
    dry_run: bool = operational(False)
    batch_size: int
    learning_rate: float
    warmup_share: float
    decay_share: float
    optimiser: str = "adamw"
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    precision: str = operational("auto")
    fast_math: bool = operational(False)
    micro_batch_size: int | None = operational(None)
    gradient_checkpointing: bool = operational(False)
    compile: bool = operational(False)
    cuda_graphs: bool = operational(True)
    attention: str = operational("dense")
    workers: int | None = operational(None)
    log_every: int = operational(20)
    eval_every: int = operational(250)
    eval_rows: int | None = operational(1024)
    save_every: int = operational(500)
    keep_checkpoints: int = operational(2)
    stop_after: int | None = operational(None)
    timeout_seconds: int = operational(1800)

    def __post_init__(self) -> None:
        self._settle_budget()
        require_range(1, MOST_ROWS, "train", self, "batch_size")
        require_range(1, MOST_SECONDS, "train", self, "timeout_seconds")
        require_range(1, MOST_COUNTED, "train", self, "log_every", "eval_every", "save_every")
        require_range(1, MOST_COUNTED, "train", self, "keep_checkpoints", "stop_after")
        require_range(1, MOST_COUNTED, "train", self, "micro_batch_size", "eval_rows")
        require_range(0, LARGEST_REAL, "train", self, "learning_rate", "max_grad_norm")
        require_range(0, MOST_WEIGHT_DECAY, "train", self, "weight_decay")
        require_range(0, 256, "train", self, "workers")
        require_range(0, 1, "train", self, "warmup_share", "decay_share")
        require_choice("train.precision", self.precision, PRECISIONS)
        require_choice("train.attention", self.attention, ("dense", "varlen"))

    def _settle_budget(self) -> None:
        """Epochs or a time replace the steps, which every preset has."""
        require_range(1, MOST_STEPS, "train", self, "steps", "extend_to")
        require_range(1e-9, 100_000, "train", self, "epochs")
        require(self.epochs is None or self.max_time is None, ONE_BUDGET)
        if self.max_time is not None:
            self.max_time = f"{seconds_in(self.max_time):.12g}s"  # so that 1m and 60s are one run
        if self.epochs or self.max_time:
            self.steps = None
        require(self.steps or self.epochs or self.max_time, ONE_BUDGET)
        require(
            self.max_time or not self.schedule_from,
            "train.schedule_from repeats a timed run. Add it to that run's own command, with its "
            "train.max_time.",
        )


@dataclass(kw_only=True)
class RecipeSettings:
    name: str = operational(CLASSIC)  # only a label: a recipe acts through the other settings


@dataclass(kw_only=True)
class RunSettings:
    name: str | None = operational(None)
    dir: str | None = operational(None)
    metric: str = operational("eval_loss")


@dataclass(kw_only=True)
class WandbSettings:
    mode: str | None = operational(None)
    project: str | None = operational(None)
    entity: str | None = operational(None)
    group: str | None = operational(None)

    def __post_init__(self) -> None:
        if self.mode is not None:
            require_choice("wandb.mode", self.mode, ("online", "offline", "disabled"))
        require(
            not set(self.project or "") & set("/\\#?%:,"),
            f"wandb.project is {self.project!r}; W&B allows none of / \\ # ? % : , in the name.",
        )


@dataclass(kw_only=True)
class TrainSettings:
    """The settings of `train`, which `prepare` shares so that one command line serves both."""

    seed: int = 0
    data: DataSettings = field(default_factory=DataSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    masking: Strategy
    objective: ObjectiveSettings = field(default_factory=ObjectiveSettings)
    recipe: RecipeSettings = field(default_factory=RecipeSettings)
    model: ModelSettings
    train: LoopSettings
    run: RunSettings = field(default_factory=RunSettings)
    wandb: WandbSettings = field(default_factory=WandbSettings)

    def __post_init__(self) -> None:
        require(
            not (self.tokenizer.name and self.model.from_pretrained)
            or self.tokenizer.name == self.model.from_pretrained,
            "model.from_pretrained brings its own tokenizer; leave tokenizer.name unset.",
        )
        named, vocabulary = self.tokenizer.name or self.model.from_pretrained, self.tokenizer
        require(
            not named or (vocabulary.kind, vocabulary.cased) == ("wordpiece", False),
            f"tokenizer.kind and tokenizer.cased describe a vocabulary to train, and {named} "
            "brings its own. Leave them unset; tokenizer.lowercase overrides its casing.",
        )
        require(
            named or not vocabulary.new_words,
            "tokenizer.new_words extends the vocabulary of model.from_pretrained or "
            "tokenizer.name. Set one of them.",
        )
        require_range(-LARGEST_SEED, LARGEST_SEED, "", self, "seed")
        require(
            self.train.batch_size * self.data.max_length <= MOST_TOKENS_IN_A_STEP,
            f"train.batch_size ({self.train.batch_size:,}) times data.max_length "
            f"({self.data.max_length}) must be at most {MOST_TOKENS_IN_A_STEP:,} tokens a step.",
        )
        self._check_sources()

    def _check_sources(self) -> None:
        refuse_unused_sources([self.masking])


def result_settings(settings: object) -> dict[str, Any]:
    """The settings that change a run's result and are not at their defaults, by dotted key."""
    return dict(_changed(settings, prefix=""))


def _changed(settings: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        factory = setting.default_factory
        if is_dataclass(value):
            yield from _changed(value, f"{prefix}{setting.name}.")
        elif "operational" not in setting.metadata and value != (
            setting.default if factory is MISSING else factory()
        ):
            yield prefix + setting.name, value
