"""What is printed before and after a run."""

import shlex
from pathlib import Path
from typing import Any

from pretrain.data.corpus import Corpus, Split
from pretrain.reports.blanks import FilledBlank
from pretrain.reports.terminal import results, show_facts, show_table
from pretrain.settings import TrainSettings


def show_corpus(corpus: Corpus) -> None:
    def size(split: Split) -> str:
        return (
            f"{split.name}: {split.counts.sum():,} tokens from {split.documents:,} documents "
            f"in {len(split.rows):,} rows, {split.unknown_share(corpus.tokenizer):.2%} unknown"
        )

    origin = corpus.tokenizer.name_or_path or "trained on this text"
    show_facts(
        [
            ("Training", size(corpus.train)),
            ("Validation", size(corpus.validation)),
            ("Vocabulary", f"{len(corpus.tokenizer):,} tokens, {origin}"),
        ]
    )


def show_plan(
    settings: TrainSettings, corpus: Corpus, model: Any, scored_rows: int, hardware: str
) -> None:
    loop, config = settings.train, model.config
    epochs = loop.steps * loop.batch_size / len(corpus.train.rows)
    show_corpus(corpus)
    show_facts(
        [
            (
                "Model",
                f"BERT, {config.num_hidden_layers} layers, {config.hidden_size} wide, "
                f"{model.num_parameters():,} parameters; {hardware}",
            ),
            (
                "Schedule",
                f"{loop.steps:,} steps of {loop.batch_size} rows of {settings.data.max_length} "
                f"({epochs:,.2f} epochs), scored on {scored_rows:,} validation rows",
            ),
            ("Run folder", settings.run.dir),
        ]
    )


def show_summary(summary: dict[str, Any], blanks: list[FilledBlank], folder: Path) -> None:
    gain = summary["unigram_loss"] - summary["eval_loss"]
    verdict = f"{gain:.2f} better" if gain >= 0 else f"{-gain:.2f} worse"
    model = shlex.quote(f"model.from_pretrained={folder / 'model'}")
    results.print()
    if blanks:
        rows = ([blank.text, blank.answer, blank.guesses] for blank in blanks)
        show_table(["Held-out text", "Answer", "Guesses"], rows)
        results.print()
    show_facts(
        [
            (
                "Held-out loss",
                f"{summary['eval_loss']:.3f}, accuracy {summary['eval_accuracy']:.1%}",
            ),
            (
                "Unigram loss",
                f"{summary['unigram_loss']:.3f} (guessing by frequency); the model is {verdict}",
            ),
            ("Mask rate", f"{summary['mask_rate']:.1%} of the text's tokens, as measured"),
            (
                "Trained",
                f"{summary['steps']:,} steps, {summary['tokens']:,} tokens, "
                f"{summary['tokens_per_second']:,.0f} tokens/s",
            ),
            ("Model", folder / "model"),
            ("Try it", f"pretrain fill {model} 'text=one of [MASK] words'"),
        ]
    )
