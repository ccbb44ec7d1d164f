"""Surveys in the terminal: in full for `inspect`, and in brief at the start of a run."""

from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from pretrain.masking.statistics import LONGEST_RUN_SHOWN
from pretrain.reports.grid import MARKS, Column, examples, wrapped
from pretrain.reports.masking import Survey
from pretrain.reports.terminal import NAME_CELLS, plain, printable, results, show_facts
from pretrain.units.spelling import Spelling

_STYLES = {
    "": "dim",
    "mask": "bold white on dark_red",
    "similar": "bold white on blue",
    "random": "bold black on dark_orange",
    "kept": "bold white on dark_green",
}
_BAR_CELLS = 40
_SMALLEST_SHARE = 0.001


def show_surveys(surveys: list[Survey], spelling: Spelling) -> None:
    legend = Text("Targets:")
    for name, mark in MARKS.items():
        legend += Text("  ") + Text(mark + name, _STYLES[name])
    results.print(legend)
    for line in _lines(surveys, spelling):
        results.print()
        _show_line(surveys, line)
    for survey in surveys:
        results.print()
        show_facts([*_facts(survey), *survey.coverage.items(), _runs(survey)])
        for length, share in enumerate(survey.statistics.run_shares, start=1):
            if share >= _SMALLEST_SHARE:
                label = f"{length}+" if length == LONGEST_RUN_SHOWN else f"{length} "
                bar = plain("#" * round(_BAR_CELLS * share), "cyan")
                results.print(plain(f"  {label:>3} {share:6.1%} ") + bar)


def show_surveys_briefly(surveys: list[Survey], spelling: Spelling) -> None:
    facts = [fact for survey in surveys for fact in (*_facts(survey), _runs(survey))]
    show_facts([*facts, *surveys[0].coverage.items()])

    def targets(line: list[Column]) -> int:
        return sum(bool(column.cells[-1].treatment) for column in line)

    _show_line(surveys, max(_lines(surveys, spelling), key=targets))


def _facts(survey: Survey) -> list[tuple[str, str]]:
    rate = f"{survey.statistics.rate:.1%} of {survey.statistics.tokens:,} tokens"
    corruption = ", ".join(
        f"{share.name} {share.measured:.1%} (set to {share.configured:.0%})"
        for share in survey.corruption
    )
    return [
        ("Masking", f"{survey.name}: {survey.description}"),
        ("Rate", f"{rate} (set to {survey.configured_rate})"),
        ("Corruption", corruption),
    ]


def _runs(survey: Survey) -> tuple[str, str]:
    return "Runs", f"of {survey.mean_run} on average"


def _names(surveys: list[Survey]) -> list[str]:
    names = ["text", *(printable(survey.name) for survey in surveys)]
    return [set_cell_size(name, max(NAME_CELLS, *map(cell_len, names)) + 2) for name in names]


def _lines(surveys: list[Survey], spelling: Spelling) -> Iterator[list[Column]]:
    room = results.width - cell_len(_names(surveys)[0])
    return (line for columns in examples(surveys, spelling) for line in wrapped(columns, room))


def _show_line(surveys: list[Survey], line: list[Column]) -> None:
    for row, name in enumerate(_names(surveys)):
        text = Text.assemble((name, "bold"))
        for place, column in enumerate(line):
            cell = column.cells[row]
            text.append(" " if place and not column.joined else "")
            text.append(cell.text, _STYLES[cell.treatment] if row else "")
            text.append(" " * (column.width - cell_len(cell.text)))
        text.rstrip()
        results.print(text, soft_wrap=True)
