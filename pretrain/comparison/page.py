"""`report.html`."""

import base64
import io
from itertools import islice
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from pretrain.comparison.answer import answer
from pretrain.comparison.report import Comparison
from pretrain.comparison.significance import Finding
from pretrain.reports.grid import MARKS, examples, wrapped
from pretrain.reports.html import LINE_CELLS, render
from pretrain.reports.masking import MaskingReport
from pretrain.tokenization.decoder import TokenDecoder

_SAMPLE_LINES = 2

History = list[dict[str, float]]  # a run's metrics.jsonl


class Bar(NamedTuple):
    """A difference and its interval, in hundredths of a track with no difference at its middle."""

    low: float
    mean: float
    high: float


class Panel(NamedTuple):
    name: str
    predicts_masks: bool
    image: str  # in base 64


def comparison_page(
    comparison: Comparison,
    facts: list[tuple[str, str]],
    histories: dict[str, list[History]],
    reports: list[MaskingReport],
    token_decoder: TokenDecoder,
) -> str:
    longest = max(examples(reports, token_decoder), key=len) if reports else []
    return render(
        "comparison.html",
        comparison=comparison,
        facts=facts,
        answer=answer(comparison),
        bars={ranking.measure: _bars(ranking.findings) for ranking in comparison.rankings},
        panels=_panels(comparison, histories),
        reports=reports,
        marks=MARKS,
        examples=[list(islice(wrapped(longest, LINE_CELLS), _SAMPLE_LINES))] if reports else [],
    )


def _bars(found: dict[str, Finding]) -> dict[str, Bar]:
    ends = {
        name: [each.difference.mean + side * (each.difference.margin or 0) for side in (-1, 0, 1)]
        for name, each in found.items()
        if each.difference
    }
    reach = max((abs(end) for three in ends.values() for end in three), default=0) or 1
    return {name: Bar(*(50 + 48 * end / reach for end in three)) for name, three in ends.items()}


def _panels(comparison: Comparison, histories: dict[str, list[History]]) -> list[Panel]:
    """Plot each experiment alone, since a dozen curves in one plot cannot be told apart."""
    fills = {
        name: any(r.get("fills_blanks") for r in comparison.experiments[name]) for name in histories
    }
    comparable = [histories[name] for name in histories if fills[name]]
    losses = [
        row[name]
        for runs in comparable
        for history in runs
        for row in history
        for name in ("eval/loss", "eval/unigram_loss")
        if name in row
    ]
    return [
        Panel(name, True, _plot(runs, comparable[0], "eval/", losses))
        if fills[name]
        else Panel(name, False, _plot(runs, [], "eval/objective_", []))
        for name, runs in histories.items()
    ]


def _plot(runs: list[History], baseline: list[History], prefix: str, span: list[float]) -> str:
    figure = Figure(figsize=(3.4, 2.2), layout="constrained")
    axes = figure.subplots()
    for histories, name, style in (
        (runs[:1], "unigram_loss", {"color": "#1c2330", "linestyle": "--", "linewidth": 0.8}),
        (baseline, "loss", {"color": "#b9c1cf"}),
        (runs, "loss", {"color": "#1f5fbf", "marker": ".", "linewidth": 1}),
    ):
        for history in histories:
            last = history[-1]
            tokens_a_step = last["train/tokens"] / last["step"]
            points = {
                r["step"] * tokens_a_step: r[prefix + name] for r in history if prefix + name in r
            }
            axes.plot(list(points), list(points.values()), **style)
    if span:  # the same for every panel that can be compared
        axes.set_ylim(min(span) - 0.05, max(span) + 0.05)
    axes.set(xlabel="Tokens", ylabel="Loss (nats)")
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(4))
    axes.grid(alpha=0.3)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=160, metadata={"Software": None})
    return base64.b64encode(image.getvalue()).decode()
