"""What an objective and a loss are, and the tables of both."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from pretrain.arrays import IGNORED, Batch
from pretrain.boundaries.sources import BoundarySources
from pretrain.config.train import ObjectiveSettings, TrainSettings
from pretrain.corpus.splits import Corpus, Split
from pretrain.data.collate import Targets, collate
from pretrain.data.rows import Examples, Rows, RowSource, laid_out
from pretrain.data.text_pairs import packed_rows
from pretrain.errors import UserError, chosen, require
from pretrain.masking.documents import Vocabulary
from pretrain.masking.masker import Masked
from pretrain.metrics import Metrics, Totals
from pretrain.model.architectures import Architecture
from pretrain.model.attention import Kernels
from pretrain.model.sampled_softmax import VocabularySample
from pretrain.seeding import Keys
from pretrain.settings import validated

OBJECTIVES = {
    "mlm": "pretrain.objectives.mlm:MLM",
    "mlm_nsp": "pretrain.objectives.sentence_pairs:NextSentence",
    "mlm_sop": "pretrain.objectives.sentence_pairs:SentenceOrder",
    "unilm": "pretrain.objectives.unilm:UniLM",
    "mlm_sbo": "pretrain.objectives.span_boundaries:SpanBoundaries",
    "permutation": "pretrain.objectives.permutation:Permutation",
    "mass": "pretrain.objectives.mass:Mass",
}
# These can be added to any objective, each with a weight, by `objective.auxiliary`.
AUXILIARY_LOSSES = {
    "anchor": "pretrain.objectives.auxiliary.anchor:AnchorLoss",
    "bag_of_words": "pretrain.objectives.auxiliary.bag_of_words:BagOfWordsLoss",
}


class Loss(nn.Module, ABC):
    """A head, its loss and its metrics. Class methods need no weights, and run in the loader."""

    name: ClassVar[str]  # begins the names of its weights, sums and metrics
    compared: ClassVar[tuple[str, ...]] = ()  # the metrics that `compare` keeps
    shares_decoder: ClassVar[bool] = False  # it multiplies states by the decoder's weights
    reads_first_layer: ClassVar[bool] = False  # and not the last, as its `Targets` also say
    # It ignores labels of -100, so its arrays can be padded to static shapes (the others with 0).
    takes_padding: ClassVar[bool] = False
    # A settings group. A loss that has one is given its values after `hf_model` when it is made.
    Options: ClassVar[type | None] = None
    kernels = Kernels()  # the model sets them
    sample: VocabularySample | None = None  # and this, in a step with a sampled softmax
    # It takes the Hugging Face model, the states at each array of `positions`, and the `arrays` by
    # name. With a helper model, it also takes `helper` and that model's states as `helper_states`.
    # It returns sums over the targets: the `loss`, and perhaps the number that are `correct`.
    forward: Callable[..., dict[str, Tensor]]

    def __init__(self, hf_model: Any) -> None:
        super().__init__()

    @classmethod
    def helper_model(cls, options: Any, settings: TrainSettings) -> str | None:
        """Name a frozen model, such as a teacher, that is run on each batch for this loss."""
        return None

    def start_from_corpus(self, corpus: Corpus) -> None:
        """Take what the head needs of the training text, such as its tokens' frequencies."""

    def start_from(self, name: str, hf_model: Any) -> None:
        """Take any weights for this head that a published model carries."""

    def as_published(self) -> dict[str, Tensor]:
        """Return the weights that `start_from` took, under their names in the published model."""
        return {}

    @classmethod
    @abstractmethod
    def targets(cls, rows: Rows) -> Targets: ...

    @classmethod
    def key(cls, quantity: str) -> str:
        """Return the name under which a sum, a count or a metric is reduced, logged and stored."""
        return f"{cls.name}_{quantity}"

    @classmethod
    def counts(cls, batch: Batch) -> dict[str, int]:
        """Count the batch's targets. The loss is divided by their number over all ranks."""
        return {cls.key("targets"): batch[f"{cls.name}/outputs"].shape[1]}

    @classmethod
    def metrics(cls, totals: Totals) -> Metrics:
        count = cls.key("targets")
        means = {"loss": cls.key("loss"), "accuracy": cls.key("correct")}
        return {
            cls.key(metric): totals.mean(total, count)
            for metric, total in means.items()
            if total in totals and totals[count]
        }

    @classmethod
    def summary_line(cls, metrics: Metrics) -> tuple[str, str] | None:
        return cls.name.replace("_", " ").capitalize(), f"loss {metrics[cls.key('loss')]:.3f}"

    @classmethod
    def caption(cls, row: Rows, position: int, token: Callable[[int], str]) -> str:
        """Say, for `inspect`, what this position predicts."""
        return ""


class Illustration(NamedTuple):
    """A row for `inspect` to draw the attention mask of."""

    title: str
    row_key: Keys
    in_two: bool  # documents or segments
    pair_label: int = IGNORED


class Objective:
    """How masked documents become rows, and which losses are taken on them."""

    own_losses: ClassVar[tuple[type[Loss], ...]]
    segments: ClassVar[int] = 1
    reads_sentences: ClassVar[bool] = False  # so they are found while the text is tokenised
    plain: ClassVar[bool] = False  # the fixed held-out masks measure it fully
    predicts_masks: ClassVar[bool] = True  # it teaches the model to predict a [MASK] in the text
    corrupts: ClassVar[bool] = True  # or else the masking only chooses the targets
    shapes_attention: ClassVar[bool] = False  # or else a position attends to its whole document
    generates: ClassVar[bool] = False  # `generate` can write with the model

    def __init__(self, name: str, auxiliary: Mapping[type[Loss], float] | None = None) -> None:
        self.name = name
        self.losses = {**dict.fromkeys(self.own_losses, 1.0), **(auxiliary or {})}  # with weights
        self.options: dict[type[Loss], Any] = {}  # of the losses that declare some

    def take_options(self, given: Mapping[str, dict[str, Any]]) -> None:
        declaring = {loss.name: loss for loss in self.losses if loss.Options}
        for name in given:
            require(
                name in declaring,
                f"objective.options.{name} would have no effect: this run has no loss of that name "
                "with options. Leave it out.",
            )
        for name, loss in declaring.items():
            assert loss.Options
            prefix = f"objective.options.{name}."
            self.options[loss] = validated(loss.Options, given.get(name, {}), prefix)

    def heads(self, hf_model: Any) -> dict[str, Loss]:
        made: dict[str, Any] = {}
        for loss in self.losses:
            options = [self.options[loss]] if loss in self.options else []
            made[loss.name] = loss(hf_model, *options)
        return made

    def helper_models(self, settings: TrainSettings) -> dict[str, str]:
        """Return the folder or Hub id of each loss's helper model, by the loss's name."""
        named = (
            (loss, loss.helper_model(self.options.get(loss), settings)) for loss in self.losses
        )
        return {loss.name: model for loss, model in named if model}

    def check(self, settings: TrainSettings) -> None:
        masking = settings.masking
        require(
            self.corrupts or not masking.mask_share + masking.similar_share + masking.random_share,
            f"objective={self.name} corrupts nothing, so masking.mask_share, masking.similar_share "
            "and masking.random_share must be 0.",
        )

    def check_architecture(self, architecture: Architecture) -> None:
        if lack := self._lack_in(architecture):
            others = (
                name for name in OBJECTIVES if not objective_named(name)._lack_in(architecture)
            )
            raise UserError(f"objective={self.name} {lack}. It can take {', '.join(others)}.")

    def _lack_in(self, architecture: Architecture) -> str | None:
        if self.shapes_attention and not architecture.transform:
            return (
                f"needs an attention mask of its own, and {architecture.name} runs through its own "
                "forward, which takes none"
            )
        if self.segments > 1 and not architecture.has_segments:
            return (
                f"tells a row's parts apart by segment embeddings, and {architecture.name} has none"
            )
        return None

    def source(
        self, split: Split, boundaries: BoundarySources, training: bool
    ) -> tuple[RowSource, dict[str, str]]:
        """Return the text of each row, and any lines about it for the corpus report."""
        require(
            not (split.tokens.has_pairs and self.segments > 1),
            f"objective={self.name} has its own use for segments, so it cannot take the pairs of "
            f"{split.name}. Use objective=mlm, or data.pair_field=null for the first texts alone.",
        )
        return packed_rows(split), {}

    def rows(self, examples: Examples, masked: Masked, length: int, ids: Vocabulary) -> Rows:
        pairs = examples.are_seconds, ids.pair_separators
        rows = laid_out(examples.documents, masked, examples.per_row, length, ids, *pairs)
        if not ids.marks_segments:
            rows.pop("token_type_ids", None)
        return rows

    def collate(self, rows: Rows) -> Batch:
        return collate(rows, {loss.name: loss.targets(rows) for loss in self.losses})

    def counts(self, batch: Batch) -> Totals:
        return Totals(pair for loss in self.losses for pair in loss.counts(batch).items())

    def metrics(self, totals: Totals) -> Metrics:
        return {key: value for loss in self.losses for key, value in loss.metrics(totals).items()}

    def illustrations(self, keys: Keys) -> list[Illustration]:
        return [Illustration(self.name, keys[:1], in_two=self.plain)]


def objective_named(
    name: str,
    auxiliary: Mapping[str, float] | None = None,
    options: Mapping[str, dict[str, Any]] | None = None,
) -> Objective:
    added = {
        chosen("objective.auxiliary", loss, AUXILIARY_LOSSES): weight
        for loss, weight in (auxiliary or {}).items()
    }
    objective: Objective = chosen("objective.name", name, OBJECTIVES)(name, added)
    objective.take_options(options or {})
    return objective


def objective_of(settings: TrainSettings) -> Objective:
    named = settings.objective
    return objective_named(named.name, named.auxiliary, named.options)


def completed_options(settings: ObjectiveSettings) -> dict[str, dict[str, Any]]:
    """Return every option of the run's losses, so that the record holds their defaults too."""
    options = objective_named(settings.name, settings.auxiliary, settings.options).options
    return {loss.name: asdict(values) for loss, values in options.items()}
