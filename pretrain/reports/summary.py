"""What the commands print: the corpus report, a run's plan and summary, and scores."""

import logging
import shlex
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from pretrain.config.train import TrainSettings
from pretrain.corpus.duplicates import Distinct
from pretrain.corpus.splits import Corpus, Split
from pretrain.data.dataset import PretrainingDataset
from pretrain.data.sampler import ROUND
from pretrain.data.schedule import schedule_of
from pretrain.data.text_pairs import PackedPairs, packed_rows
from pretrain.model.architectures import architecture_of, shape_of
from pretrain.objectives.base import Objective
from pretrain.readers.records import listed
from pretrain.reports.terminal import results, show_facts, show_table
from pretrain.tokenization.lost_text import percentage
from pretrain.tokenization.pipelines import has_whole_words

NEVER_PREDICTED_MASKS = "This run never taught the model to predict a [MASK], so"

_NOTABLE_OVERLAP = 0.01
_UNTRAINED = {"new_words": "untrained tokens", "new_head": "an untrained head"}

logger = logging.getLogger(__name__)


def show_corpus(corpus: Corpus, dataset: PretrainingDataset, settings: TrainSettings) -> None:
    train, validation, loop = corpus.train, corpus.validation, settings.train

    def size(split: Split) -> str:
        return (
            f"{split.name}: {split.counts.sum():,} tokens from {split.statistics.documents:,} "
            f"documents in {len(packed_rows(split)):,} rows"
        )

    least, median, long, most = train.statistics.lengths
    skipped = f"{train.tokens.skipped:,} rows with no text"
    skipped += f" and {train.tokens.log.bad:,} broken records" if train.tokens.log.bad else ""
    if validation.tokens is not train.tokens:
        others = validation.tokens.skipped + validation.tokens.log.bad
        skipped += f", and {others:,} of the validation text"
    if isinstance(train.tokens, Distinct):
        duplicates = f"{train.tokens.removed:,} documents removed"
    else:
        count = train.statistics.duplicates
        advice = " (data.deduplicate=true removes repeats)" if count else ""
        repeat = "document repeats" if count == 1 else "documents repeat"
        duplicates = f"{count:,} {repeat} an earlier one{advice}"
    origin = corpus.tokenizer.name_or_path or "trained on this text"
    is_chosen = settings.tokenizer.kind == "auto" and not settings.named_tokenizer
    if is_chosen and has_whole_words(corpus.tokenizer):
        origin += "; the text is all numbers, so each is kept whole (tokenizer.kind=words)"
    read = f"{train.tokens.document_count:,} documents"
    if count := train.tokens.log.files_by_line:
        which = "the file has" if len(train.tokens.text.files) == 1 else f"{count:,} files have"
        read += f", one a line, since {which} almost no blank lines (data.documents)"
    if validation.tokens is train.tokens:
        both = train.statistics.documents + validation.statistics.documents
        if divided := both - train.tokens.document_count:
            read += f", of which {divided:,} are long and have only their ends held out"
    if corpus.overlap > _NOTABLE_OVERLAP * validation.statistics.documents:
        logger.warning("Some validation documents are trained on too, which flatters the loss.")
    facts = [
        ("Read", read),
        *_records(train, dataset, settings),
        ("Training", size(train)),
        ("Lengths", f"{least:,} to {most:,} tokens; half within {median:,}, 95% within {long:,}"),
        ("Skipped", skipped),
        ("Duplicates", duplicates),
        ("Validation", size(validation)),
        ("Overlap", f"{corpus.overlap:,} validation documents are in the training text too"),
        ("Vocabulary", f"{len(corpus.tokenizer):,} tokens, {origin}"),
        *_lost_text(corpus, settings),
    ]
    schedule = schedule_of(loop, len(dataset.train.packed))
    served = schedule.row_range(schedule.steps, loop.batch_size)[1] if schedule.steps else 0

    def epochs(share: float, rows: int) -> str:
        return f" ({served * share / rows:,.2f} epochs)" if served else ""

    length = f"{schedule.steps:,} steps" if schedule.steps else f"{loop.max_time} in steps"
    planned = f"{length} of {loop.batch_size} rows of {settings.data.max_length}"
    planned += epochs(1, len(dataset.train.packed))
    extended = f", extended to {loop.extend_to:,} steps" if loop.extend_to else ""
    facts.append(("Schedule", planned + extended))
    if mixture := dataset.train.mixture:
        shares = zip(train.tokens.text.sources, mixture.quotas / ROUND, mixture.sizes, strict=True)
        facts += [
            ("Source", f"{source.name}: {share:.1%} of the rows{epochs(share, rows)}")
            for source, share, rows in shares
        ]
    show_facts(facts)


def _records(
    split: Split, dataset: PretrainingDataset, settings: TrainSettings
) -> Iterator[tuple[str, str]]:
    if isinstance(rows := dataset.train.packed, PackedPairs):
        yield "Text pairs", rows.account
    unused = split.tokens.log.unused_fields
    if unused := [each for each in unused if each != settings.masking.annotations]:
        advice = "" if split.tokens.has_pairs else " (data.pair_field names a second text)"
        yield "Unused fields", listed(unused) + advice


def _lost_text(corpus: Corpus, settings: TrainSettings) -> Iterator[tuple[str, str]]:
    for tokens in dict.fromkeys([corpus.train.tokens, corpus.validation.tokens]):
        lost, name = tokens.lost, tokens.text.name
        yield "Lost text", f"{percentage(lost.share)} of the characters in {name}"
        for account in lost.accounts(corpus.tokenizer):
            yield "", account
        if lost.html_is_common and not settings.data.strip_html:
            yield (
                "Markup",
                f"{lost.with_html / lost.chunks:.0%} of the documents in {name} have HTML tags or "
                "entities (data.strip_html=true removes them)",
            )


def show_plan(settings: TrainSettings, model: Any, scored_rows: int, hardware: str) -> None:
    config, rate = model.config, settings.train.learning_rate
    facts = {
        "Model": f"{shape_of(config)}, {model.num_parameters():,} parameters; {hardware}",
        "Path": "fast, on packed rows"
        if architecture_of(config).transform
        else "the model's own forward, on each document by itself",
        "Objective": f"{settings.objective.name}, at a learning rate of {rate:g}; scored on "
        f"{scored_rows:,} validation rows",
        "Recipe": f"{settings.recipe.name}, with {settings.train.optimiser}",
        "Run folder": settings.run.dir,
    }
    show_facts(facts.items())


def show_forecast(forecast: dict[str, Any], device: str) -> None:
    whole, training = (
        timedelta(seconds=round(forecast[k])) for k in ("seconds", "training_seconds")
    )
    memory, disk = (forecast[key] / 1e6 for key in ("peak_memory_bytes", "disk_bytes"))
    where = "on each GPU" if device == "cuda" else "for each rank"
    results.print()
    facts = {
        "Forecast": f"{forecast['steps']:,} steps, {forecast['tokens']:,} tokens, "
        f"{forecast['tokens_per_second']:,.0f} tokens/s. No run was written.",
        "Time": f"{whole}, of which {training} is training",
        "Memory": f"{memory:,.0f} MB at the peak, {where}",
        "Disk": f"up to {disk:,.0f} MB in the run folder",
    }
    show_facts(facts.items())


def show_summary(
    summary: dict[str, Any], objective: Objective, samples: list[Any], folder: Path
) -> None:
    model = shlex.quote(f"model.from_pretrained={folder / 'model'}")
    results.print()
    if samples and summary["fills_blanks"]:
        show_table(["Held-out text", "Label", "Predictions"], samples)
        results.print()
    scored = (loss for loss in objective.losses if loss.key("loss") in summary)
    facts = [
        *_scores(summary),
        *filter(None, (loss.summary_line(summary) for loss in scored)),
        ("Mask rate", f"{summary['mask_rate']:.1%} of the text's tokens, as measured"),
        (
            "Trained",
            f"{summary['steps']:,} steps, {summary['tokens']:,} tokens, "
            f"{summary['tokens_per_second']:,.0f} tokens/s",
        ),
        ("Recipe", summary["recipe"]),
        ("Model", str(folder / "model")),
    ]
    if objective.generates:
        facts.append(("Try it", f"pretrain generate {model} 'text=It was late.'"))
    elif summary["fills_blanks"]:
        facts.append(("Try it", f"pretrain fill {model} 'text=one of [MASK] words'"))
    show_facts(facts)


def _scores(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def verdict(loss: float, baseline: float) -> str:
        return f"{abs(baseline - loss):.2f} {'better' if loss <= baseline else 'worse'}"

    loss, unigram = summary["eval_loss"], summary["unigram_loss"]
    yield "Held-out loss", f"{loss:.3f}, accuracy {summary['eval_accuracy']:.1%}"
    if overlap := summary.get("validation_overlap"):
        shared = f"{overlap:,} of the {summary['validation_documents']:,} validation documents"
        yield "Overlap", f"{shared} were trained on, which flatters this loss"
    # With new tokens or a new head, a first loss is not that of the starting model.
    untrained = [what for key, what in _UNTRAINED.items() if summary.get(key)]
    start = f", with {' and '.join(untrained)}" if untrained else ""
    if summary["started_from"]:
        before = summary["initial_eval_loss"]
        yield "Before", f"{before:.3f}{start}; the model is now {verdict(loss, before)}"
    if share := summary.get("start_share"):
        last = f"the last step's weights alone have a loss of {summary['last_step_loss']:.3f}"
        yield "Averaged", f"{share:.0%} of each weight is the starting model's; {last}"
    if "general_loss" in summary:
        before, now = summary["initial_general_loss"], summary["general_loss"]
        yield "General text", f"{now:.3f}, from {before:.3f}{start}: {verdict(now, before)}"
    yield (
        "Unigram loss",
        f"{unigram:.3f} (predicting by frequency); the model is {verdict(loss, unigram)}",
    )
    if not summary["fills_blanks"]:
        yield "Note", f"{NEVER_PREDICTED_MASKS} the masked-LM loss above means little."
    if "objective_loss" in summary:
        loss, unigram = summary["objective_loss"], summary["objective_unigram_loss"]
        yield (
            "Own objective",
            f"{loss:.3f} held out, {verdict(loss, unigram)} than the unigram loss of {unigram:.3f}",
        )


def show_suite(summary: dict[str, Any], path: Path) -> None:
    def cells(scores: dict[str, float], prefix: str) -> list[str]:
        loss, top1, top5 = (scores[prefix + name] for name in ("loss", "top1", "top5"))
        return [f"{loss:.4f}", f"{top1:.1%}", f"{top5:.1%}"]

    show_table(
        ["Masks", "Targets", "Loss", "Top-1", "Top-5", "Unigram loss", "Top-1", "Top-5"],
        (
            [name, f"{scores['targets']:,}", *cells(scores, ""), *cells(scores, "unigram_")]
            for name, scores in summary["masks"].items()
        ),
    )
    results.print()
    facts = [
        ("Model", summary["model"]),
        ("Text", f"{summary['rows']:,} rows of {summary['row_length']} from {summary['text']}"),
        ("Unigram", f"predicting by the frequencies in {summary['frequencies_from']}"),
    ]
    if "pseudo_perplexity" in summary:
        value = f"{summary['pseudo_perplexity']:.2f}, on {summary['pseudo_tokens']:,} tokens"
        facts.append(("Pseudo-perplexity", value))
    if not summary["fills_blanks"]:
        facts.append(("Note", f"{NEVER_PREDICTED_MASKS} these scores mean little. Use finetune."))
    show_facts([*facts, ("Summary", path)])
