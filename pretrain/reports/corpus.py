"""The corpus report, from `prepare` and at the start of `train`."""

from pretrain.corpus.splits import Corpus, Split
from pretrain.corpus.statistics import Distinct
from pretrain.data.dataset import PretrainingDataset
from pretrain.data.packing import PackedRows
from pretrain.data.sampler import ROUND
from pretrain.reports.terminal import show_facts
from pretrain.settings.train import TrainSettings


def show_corpus(corpus: Corpus, dataset: PretrainingDataset, settings: TrainSettings) -> None:
    train, validation, loop = corpus.train, corpus.validation, settings.train

    def size(split: Split) -> str:
        return (
            f"{split.name}: {split.counts.sum():,} tokens from {split.statistics.documents:,} "
            f"documents in {len(PackedRows(split)):,} rows, "
            f"{split.unknown_share(corpus.tokenizer):.2%} unknown"
        )

    least, median, long, most = train.statistics.lengths
    skipped = f"{train.tokens.skipped:,} rows with no text"
    if validation.tokens is not train.tokens:
        skipped += f", and {validation.tokens.skipped:,} of the validation text"
    if isinstance(train.tokens, Distinct):
        duplicates = f"{train.tokens.removed:,} documents removed"
    else:
        advice = " (data.deduplicate=true removes them)" if train.statistics.duplicates else ""
        duplicates = f"{train.statistics.duplicates:,} documents repeat an earlier one{advice}"
    origin = corpus.tokenizer.name_or_path or "trained on this text"
    served = loop.steps * loop.batch_size
    facts = [
        ("Training", size(train)),
        ("Lengths", f"{least:,} to {most:,} tokens; half within {median:,}, 95% within {long:,}"),
        ("Skipped", skipped),
        ("Duplicates", duplicates),
        ("Validation", size(validation)),
        ("Overlap", f"{corpus.overlap:,} validation documents are in the training text too"),
        ("Vocabulary", f"{len(corpus.tokenizer):,} tokens, {origin}"),
        (
            "Schedule",
            f"{loop.steps:,} steps of {loop.batch_size} rows of {settings.data.max_length} "
            f"({served / len(dataset.train.packed):,.2f} epochs)",
        ),
    ]
    if mixture := dataset.train.mixture:
        shares = zip(train.tokens.text.sources, mixture.quotas / ROUND, mixture.sizes, strict=True)
        facts += [
            (
                "Source",
                f"{source.name}: {share:.1%} of the rows ({served * share / rows:,.2f} epochs)",
            )
            for source, share, rows in shares
        ]
    show_facts(facts)
