"""The settings of `train`, which `prepare`, `inspect` and `compare` take too."""

from typing import Any, Literal

from pretrain.config.data import ROWS, DataSettings, TokenizerSettings
from pretrain.config.durations import MOST_SECONDS, seconds_in
from pretrain.errors import require
from pretrain.masking.strategy import Strategy
from pretrain.settings import (
    COUNT,
    REAL,
    REQUIRED,
    SHARE,
    SHARE_UNDER_ONE,
    Range,
    Role,
    Settings,
    setting,
    settings_group,
    subgroup,
)

MOST_STEPS, LARGEST_SEED = 10**12, 10**40
STEPS = Range(1, MOST_STEPS)
SEEDS = Range(-LARGEST_SEED, LARGEST_SEED)
WEIGHT_DECAY = Range(0, 10**6)
MOST_TOKENS_IN_A_STEP = 2**26  # a step's rows are masked together, in memory
CPU_MICRO_BATCH = 32
BUDGETS = ("train.steps", "train.epochs", "train.max_time")
ONE_BUDGET = "Give one of train.steps, train.epochs and train.max_time."

OVERWRITE = "Let an output replace a file that pretrain did not write, or that has been edited."
SHARED_TOKENS = "The weight of a loss for pairs, which asks of each token if the other text has it."
_WIDTHS = Range(1, 16_384)
_BY_PRESET, _BY_RECIPE = "by model preset", "by recipe"


@settings_group
class SavedModelSettings(Settings):
    from_pretrained: str | None = setting(
        None,
        "The model: a folder, a run folder, a checkpoint or a Hub id, perhaps with `@revision`.",
        role=Role.LOCATION,
    )
    trust_remote_code: bool = setting(
        False, "Let the command's models run code of their own.", role=Role.PER_CALL
    )


@settings_group
class ModelSettings(SavedModelSettings):
    from_pretrained: str | None = setting(
        None, "A model to train further: a folder, a run folder, a checkpoint or a Hub id."
    )
    layers: int = setting(REQUIRED, "The layers.", Range(1, 1000), shown_default=_BY_PRESET)
    width: int = setting(
        REQUIRED,
        "The hidden size. The feed-forward layer is four times as wide.",
        _WIDTHS,
        shown_default=_BY_PRESET,
    )
    heads: int = setting(REQUIRED, "The attention heads.", _WIDTHS, shown_default=_BY_PRESET)
    architecture: str = setting("bert", "The family of a new model: `bert` or `modernbert`.")
    dropout: float = setting(0.0, "The rate of all dropout.", SHARE_UNDER_ONE)
    initialisation: Literal["lsa", "local", "stock"] = setting(
        "local", "How a new model's weights start.", shown_default=_BY_RECIPE
    )
    embeddings_from: str | None = setting(
        None, "The folder or Hub id of a model whose input embeddings start a new model's."
    )

    def __post_init__(self) -> None:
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


@settings_group
class ObjectiveSettings(Settings):
    name: str = setting("mlm", "The objective, which `objective=NAME` sets.")
    auxiliary: dict[str, float] = setting(
        {},
        "The weights of added losses, as in `objective.auxiliary.bag_of_words=1`. 0 removes one.",
        REAL,
        shown_default=_BY_RECIPE,
    )
    shared_tokens: float | None = setting(
        None,
        SHARED_TOKENS,
        REAL,
        shown_default="1 where it can be used; 0 under `classic`",
    )
    options: dict[str, dict[str, Any]] = setting(
        {}, "The options that losses declare, as in `objective.options.LOSS.OPTION=VALUE`."
    )

    def __post_init__(self) -> None:
        used = {loss: weight for loss, weight in self.auxiliary.items() if weight}
        object.__setattr__(self, "auxiliary", used)


@settings_group
class RankSettings(Settings):
    """The setting that every command has which can run on several ranks."""

    timeout_seconds: int = setting(
        1800,
        "How long ranks wait for one that does not answer. Preparation has no limit.",
        Range(1, MOST_SECONDS),
        Role.PER_CALL,
    )


@settings_group
class StepSettings(RankSettings):
    """The settings of the training loop that pretraining and fine-tuning share."""

    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = setting(
        "auto",
        "`auto` is bf16 on a GPU that has it, and otherwise fp16. A CPU always uses float32.",
        role=Role.ADJUSTABLE,
    )
    log_every: int = setting(20, "The steps between logged lines.", COUNT, Role.ADJUSTABLE)
    save_every: int = setting(500, "The steps between checkpoints.", COUNT, Role.ADJUSTABLE)
    stop_after: int | None = setting(
        None, "Save and stop at this step, without changing the schedule.", COUNT, Role.PER_CALL
    )


@settings_group
class LoopSettings(StepSettings):
    steps: int | None = setting(1200, "The length of the run, in optimiser steps.", STEPS)
    epochs: float | None = setting(
        None, "The length in passes over the text, instead of steps.", Range(1e-9, 100_000)
    )
    max_time: str | None = setting(
        None, "The length as a time, such as `90s`, `20m` or `1.5h`, instead of steps."
    )
    schedule_from: str | None = setting(
        None, "A timed run's folder, whose steps and rates this run repeats.", role=Role.LOCATION
    )
    extend_to: int | None = setting(
        None, "Carry the run on to this step, in its own folder.", STEPS, Role.PER_CALL
    )
    dry_run: bool = setting(
        False, "Forecast the time, memory and disk space, and write no run.", role=Role.PER_CALL
    )
    batch_size: int = setting(16, "The rows in a step, over all processes together.", ROWS)
    learning_rate: float = setting(
        REQUIRED, "The peak learning rate.", REAL, shown_default="by the model's size"
    )
    head_learning_rate: float | None = setting(
        None,
        "A higher peak rate for the losses' heads, and for one that a trained model lacks.",
        REAL,
        shown_default=_BY_RECIPE,
    )
    start_share: float | None = setting(
        None,
        "The share of a continued model's exported weights that is the starting model's.",
        SHARE,
        shown_default="0.5 for a small published model under `transfer`, and otherwise 0",
    )
    warmup_share: float = setting(0.1, "The share of the steps in which the rate rises.", SHARE)
    decay_share: float = setting(0.6, "The share of the steps in which it falls to 0.", SHARE)
    optimiser: str = setting(
        "adamw",
        "`adamw`, or `muon`, which is Muon for the layers' matrices and AdamW for the rest.",
        shown_default=_BY_RECIPE,
    )
    weight_decay: float = setting(
        0.01, "The weight decay of everything but biases and LayerNorm.", WEIGHT_DECAY
    )
    max_grad_norm: float = setting(1.0, "Gradients are clipped to this. 0 turns that off.", REAL)
    sampled_softmax: int = setting(
        0,
        "On a CPU, a step's softmax reads a sample of about so many tokens. 0 reads them all.",
        Range(0, 10**9),
        shown_default=_BY_RECIPE,
    )
    fast_math: bool = setting(
        False,
        "Under `train.compile`, keep the states between layers in half precision.",
        role=Role.ADJUSTABLE,
        shown_default=_BY_RECIPE,
    )
    micro_batch_size: int | None = setting(
        None,
        "The most rows in one forward pass. Gradients are accumulated over the passes.",
        COUNT,
        Role.PER_CALL,
        f"{CPU_MICRO_BATCH}; on a GPU, what fits",
    )
    gradient_checkpointing: bool = setting(
        False, "Recompute each layer in the backward pass, to save memory.", role=Role.ADJUSTABLE
    )
    compile: bool = setting(
        False,
        "Run `torch.compile` on the layers and the loss. It pays on a GPU.",
        role=Role.ADJUSTABLE,
    )
    cuda_graphs: bool = setting(
        True, "On one GPU, replay each step as a CUDA graph.", role=Role.ADJUSTABLE
    )
    attention: Literal["dense", "varlen"] = setting(
        "dense",
        "`varlen` is flash attention on each document. It needs half precision and no dropout.",
        role=Role.ADJUSTABLE,
    )
    workers: int | None = setting(
        None,
        "The loader processes of a rank.",
        Range(0, 256),
        Role.PER_CALL,
        "0; on a GPU, up to 6",
    )
    eval_every: int = setting(
        250, "The steps between scores. Each checkpoint is scored too.", COUNT, Role.ADJUSTABLE
    )
    eval_rows: int | None = setting(
        1024, "The most validation rows to score. `null` scores all.", COUNT, Role.ADJUSTABLE
    )
    keep_checkpoints: int = setting(
        2, "How many of the newest checkpoints are kept, beside the best.", COUNT, Role.ADJUSTABLE
    )

    def __post_init__(self) -> None:
        require(self.epochs is None or self.max_time is None, ONE_BUDGET)
        if self.max_time is not None:  # written in seconds, so that 1m and 60s are one run
            object.__setattr__(self, "max_time", f"{seconds_in(self.max_time):.12g}s")
        if self.epochs or self.max_time:
            object.__setattr__(self, "steps", None)
        require(self.steps or self.epochs or self.max_time, ONE_BUDGET)
        require(
            self.max_time or not self.schedule_from,
            "train.schedule_from repeats a timed run. Add it to that run's own command, with its "
            "train.max_time.",
        )


@settings_group
class RecipeSettings(Settings):
    name: str = setting("classic", "The label that `recipe=NAME` sets.", shown_default=_BY_RECIPE)


@settings_group
class RunSettings(Settings):
    name: str | None = setting(
        None,
        "The first part of the folder's name.",
        role=Role.ADJUSTABLE,
        shown_default="the experiment, masking or command",
    )
    dir: str | None = setting(
        None,
        "The job's folder. A job that has stopped there is resumed.",
        role=Role.PER_CALL,
        shown_default="runs/NAME-HASH",
    )
    metric: str = setting(
        "eval_loss", "The number in the summary that a sweeper optimises.", role=Role.PER_CALL
    )


@settings_group
class WandbSettings(Settings):
    mode: Literal["online", "offline", "disabled"] | None = setting(
        None,
        "Unless it or `WANDB_MODE` is set, W&B is online only if you are logged in.",
        role=Role.ADJUSTABLE,
    )
    project: str | None = setting(None, "The W&B project.", None, Role.ADJUSTABLE, "pretrain")
    entity: str | None = setting(None, "The W&B user or team.", role=Role.ADJUSTABLE)
    group: str | None = setting(None, "The W&B group.", role=Role.ADJUSTABLE)
    samples: bool = setting(
        False,
        "Also send W&B text: masked examples, predictions, reports and a task's labels.",
        role=Role.ADJUSTABLE,
    )

    def __post_init__(self) -> None:
        require(
            not set(self.project or "") & set("/\\#?%:,"),
            f"wandb.project is {self.project!r}; W&B allows none of / \\ # ? % : , in the name.",
        )


@settings_group
class TrainSettings(Settings):
    seed: int = setting(0, "It decides the weights, row order, masks and dropout.", SEEDS)
    data: DataSettings = subgroup(DataSettings)
    tokenizer: TokenizerSettings = subgroup(TokenizerSettings)
    masking: Strategy
    objective: ObjectiveSettings = subgroup(ObjectiveSettings)
    recipe: RecipeSettings = subgroup(RecipeSettings)
    model: ModelSettings
    train: LoopSettings
    run: RunSettings = subgroup(RunSettings)
    wandb: WandbSettings = subgroup(WandbSettings)
    overwrite: bool = setting(False, OVERWRITE, role=Role.PER_CALL)

    def __post_init__(self) -> None:
        require(
            not (self.tokenizer.name and self.model.from_pretrained)
            or self.tokenizer.name == self.model.from_pretrained,
            "model.from_pretrained brings its own tokenizer; leave tokenizer.name unset.",
        )
        require(
            not self.tokenizer.replace or (self.model.from_pretrained and not self.tokenizer.name),
            "tokenizer.replace trains a new vocabulary for model.from_pretrained. Set that, and "
            "leave tokenizer.name unset.",
        )
        require(
            not (self.tokenizer.replace and self.tokenizer.new_words),
            "tokenizer.replace and tokenizer.new_words both change the vocabulary. Set one.",
        )
        require(
            self.named_tokenizer or not self.tokenizer.new_words,
            "tokenizer.new_words extends the vocabulary of model.from_pretrained or "
            "tokenizer.name. Set one of them.",
        )
        require(
            self.train.batch_size * self.data.max_length <= MOST_TOKENS_IN_A_STEP,
            f"train.batch_size ({self.train.batch_size:,}) times data.max_length "
            f"({self.data.max_length}) must be at most {MOST_TOKENS_IN_A_STEP:,} tokens a step.",
        )

    @property
    def named_tokenizer(self) -> str | None:
        """The tokenizer to load. Without one, a vocabulary is trained."""
        return None if self.tokenizer.replace else self.model.from_pretrained or self.tokenizer.name

    def unused(self) -> dict[str, str]:
        found = self.data.unused() | self.masking.unused()
        if model := self.model.from_pretrained:
            for name in ("layers", "width", "heads", "architecture", "initialisation"):
                found[f"model.{name}"] = f"{model} brings its own shape and weights"
        else:
            for name in ("data.general", "train.start_share"):
                found[name] = "a new model has nothing to forget"
        if self.named_tokenizer:
            for name in ("kind", "cased", "vocab_size", "min_count"):
                found[f"tokenizer.{name}"] = f"{self.named_tokenizer} brings its own vocabulary" + (
                    ", unless tokenizer.replace=true" if model else ""
                )
        elif self.tokenizer.kind == "characters":
            found["tokenizer.vocab_size"] = "the vocabulary has a token for each character"
        if self.tokenizer.kind not in ("auto", "words"):
            found.setdefault("tokenizer.min_count", "it is a setting of tokenizer.kind=words")
        if not self.masking.mines_text:
            found["data.mine_from"] = "this masking mines nothing from the text"
        return found
