"""What `compare` prints at its end: the answer, and then the figures behind it."""

from pretrain.comparison.answer import answer
from pretrain.comparison.report import Comparison
from pretrain.comparison.significance import Ranking
from pretrain.reports.terminal import plain, results, show_table

_STYLES = {"better": "bold green", "worse": "bold red"}


def show_comparison(comparison: Comparison) -> None:
    for question, words in answer(comparison):
        _heading(question)
        results.print(plain(words))
    for note in comparison.notes:
        results.print()
        results.print(plain(note, "yellow"))
    if primary := comparison.primary:
        _heading(f"{primary.measure.title}, in %, which decides the answer")
        show_table(
            ["Entry", "Mean", "Difference ± 95%", "Verdict"],
            ([*row, plain(last, _STYLES.get(last, ""))] for *row, last in comparison.rows(primary)),
        )
    for title, rankings in comparison.tables.items():
        constant = comparison.constant_baseline(rankings[0].measure)
        _heading(f"{title}, in {_unit(rankings[0])}; {constant}")
        cells: dict[str, list[str]] = {}
        for column, ranking in enumerate(rankings):
            for name, mean, difference, _ in comparison.rows(ranking):
                row = cells.setdefault(name, [""] * len(rankings))
                if ranking.measure.is_loss:  # three with their intervals overflow 80 columns
                    difference = difference.partition(" ")[0]
                row[column] = f"{mean} ({difference})" if difference else mean
        show_table(
            ["Entry", *(each.measure.column for each in rankings)],
            ([name, *row] for name, row in cells.items()),
        )
    results.print()
    show_table(["Cost of a run", "Steps", "Tokens", "Masked", "Seconds"], comparison.cost_rows)
    results.print()


def _heading(words: str) -> None:
    results.print()
    results.print(plain(words, "bold"))


def _unit(ranking: Ranking) -> str:
    return "nats" if ranking.measure.is_loss else "%"
