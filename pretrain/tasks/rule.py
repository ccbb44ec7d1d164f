"""The one rule by which a fine-tune's defaults follow its examples, its classes and its model."""

import math
from typing import NamedTuple

from pretrain.config.commands import USUAL_DROPOUT, FinetuneSettings, TuningSettings
from pretrain.model.architectures import rate_for_width
from pretrain.tasks.kinds.base import Task

_MANY_EXAMPLES = 4000  # from which batches are larger, and perturbing the inputs no longer pays
_MANY_PAIRS = 20_000
_PAIRS_RATE, _TAGGERS_RATE = 0.6, 1.4  # of that for single texts
_EPOCHS, _MOST_STEPS = 8, 600  # a task that would need more steps gets fewer epochs
_FEWEST_EPOCHS = 3
_STUDENT_EPOCHS, _STUDENT_BATCH = 3, 32
_STUDENT_READS = 14_400  # texts, in all its epochs
_WIDEST_SMALL = 256


class Length(NamedTuple):
    steps: int
    batch_size: int


class Plan(NamedTuple):
    steps: int
    batch_size: int
    learning_rate: float
    adversarial: float = 0.0
    head_factor: float = 1.0  # with many classes, the head has more to learn in the same steps
    # So have the words' embeddings, above all in long rows, where each word counts for little.
    embedding_factor: float = 1.0
    class_balance: float = 0.0  # at 1, decisions are made as if all classes were equally common
    shared_tokens: float = 0.0


def short_epochs(settings: TuningSettings, examples: int) -> int:
    return settings.epochs or (8 if examples <= 1000 and not settings.steps else 3)


def dropout_of(
    settings: FinetuneSettings, task: Task, width: int, is_student: bool = False
) -> float:
    """Return the rate of dropout.

    In a narrow model, it would hide which tokens a pair's texts share. A narrow student whose
    tokens are dropped needs no other noise, and is quicker without it.
    """
    if settings.model.dropout is not None:
        return settings.model.dropout
    needs_none = task.has_pairs or (is_student and drops_tokens(task))
    return 0.0 if needs_none and width <= _WIDEST_SMALL else USUAL_DROPOUT


def drops_tokens(task: Task) -> bool:
    """Return whether a student's texts are thinned.

    A pair's meaning lies in what its texts share, a number would be shrunk, and a tag needs
    its word.
    """
    return task.is_perturbed and not (task.has_pairs or task.reads_word_lists)


def length_of(settings: TuningSettings, task: Task, examples: int) -> Length:
    """Return the steps and the batch size for so many examples. Typed settings win."""
    is_short, usual = settings.rule == "short", task.usual_batch_size
    are_many = examples > (_MANY_PAIRS if task.has_pairs else _MANY_EXAMPLES)
    size = settings.batch_size or (usual if is_short or are_many else min(usual, 16))
    epoch = math.ceil(examples / size)
    if settings.steps or settings.epochs or is_short:
        return Length(settings.steps or short_epochs(settings, examples) * epoch, size)
    for_the_classes = min(40 + 10 * len(task.labels), 1000)
    steps = max(min(_EPOCHS * epoch, _MOST_STEPS), _FEWEST_EPOCHS * epoch, for_the_classes)
    return Length(steps, size)


def plan_of(settings: TuningSettings, task: Task, examples: int, tokens: float, width: int) -> Plan:
    """Plan a fine-tune. `tokens` is the mean length of a row, and `width` is the model's."""
    # The rate is 5e-4 for a tiny model, and falls to BERT's 3e-5 at a width of 768.
    by_width = rate_for_width(5e-4, width)
    if task.has_pairs and settings.rule != "short":
        by_width = float(f"{_PAIRS_RATE * by_width:.0e}")
    is_small_tagger = task.reads_word_lists and width <= _WIDEST_SMALL and settings.rule != "short"
    if is_small_tagger:
        by_width = float(f"{_TAGGERS_RATE * by_width:.0e}")
    rate = by_width if settings.learning_rate is None else settings.learning_rate
    plan = Plan(*length_of(settings, task, examples), rate, settings.adversarial or 0.0)
    if settings.rule == "short":
        return plan
    is_small = examples <= _MANY_EXAMPLES and width <= _WIDEST_SMALL
    if settings.adversarial is None and task.is_perturbed and is_small and not task.has_pairs:
        plan = plan._replace(adversarial=1.0 if is_small_tagger else 0.5)
    if is_small_tagger:
        return plan._replace(head_factor=4.0, embedding_factor=2.0)
    classes = len(task.labels)
    return plan._replace(
        head_factor=min(4.0, math.sqrt(classes)),
        embedding_factor=min(10.0, max(1.0, classes * min(tokens, 128) / 256)),
        class_balance=1.0 if examples <= _MANY_EXAMPLES else 0.5,
    )


def student_plan(settings: TuningSettings, first: Plan, texts: int) -> Plan:
    """Plan the fine-tune that goes on from the first, on these labelled and unlabelled texts."""
    size = settings.batch_size or _STUDENT_BATCH
    steps = math.ceil(min(_STUDENT_EPOCHS * texts, _STUDENT_READS) / size)
    return Plan(
        steps,
        size,
        first.learning_rate,
        embedding_factor=first.embedding_factor,
        shared_tokens=first.shared_tokens,
    )
