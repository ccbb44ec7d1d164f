"""Masking reports in the terminal: in full for `inspect`, and in brief at the start of a run."""

from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from pretrain.reports.grid import MARKS, TokenColumn, examples, wrapped
from pretrain.reports.masking import LONGEST_RUN_SHOWN, MaskingReport
from pretrain.reports.terminal import NAME_CELLS, plain, printable, results, show_facts
from pretrain.tokenization.decoder import TokenDecoder

_STYLES = {
    "": "dim",
    "mask": "bold white on dark_red",
    "similar": "bold white on blue",
    "random": "bold black on dark_orange",
    "kept": "bold white on dark_green",
}
_BAR_CELLS = 40
_SMALLEST_SHARE = 0.001


def show_masking(reports: list[MaskingReport], token_decoder: TokenDecoder) -> None:
    legend = Text("Targets:")
    for name, mark in MARKS.items():
        legend += Text("  ") + Text(mark + name, _STYLES[name])
    results.print(legend)
    for line in _lines(reports, token_decoder):
        results.print()
        _show_line(reports, line)
    for report in reports:
        results.print()
        show_facts([*_facts(report), *report.coverage.items(), _runs(report)])
        for length, share in enumerate(report.statistics.run_shares, start=1):
            if share >= _SMALLEST_SHARE:
                label = f"{length}+" if length == LONGEST_RUN_SHOWN else f"{length} "
                bar = plain("#" * round(_BAR_CELLS * share), "cyan")
                results.print(plain(f"  {label:>3} {share:6.1%} ") + bar)


def show_masking_briefly(reports: list[MaskingReport], token_decoder: TokenDecoder) -> None:
    facts = [fact for report in reports for fact in (*_facts(report), _runs(report))]
    show_facts([*facts, *reports[0].coverage.items()])

    def targets(line: list[TokenColumn]) -> int:
        return sum(bool(column.cells[-1].treatment) for column in line)

    _show_line(reports, max(_lines(reports, token_decoder), key=targets))


def _facts(report: MaskingReport) -> list[tuple[str, str]]:
    rate = f"{report.statistics.rate:.1%} of {report.statistics.tokens:,} tokens"
    corruption = ", ".join(
        f"{share.name} {share.measured:.1%} (set to {share.configured:.0%})"
        for share in report.corruption
    )
    return [
        ("Masking", f"{report.name}: {report.description}"),
        ("Rate", f"{rate} (set to {report.configured_rate})"),
        ("Corruption", corruption),
    ]


def _runs(report: MaskingReport) -> tuple[str, str]:
    return "Runs", f"of {report.mean_run} on average"


def _names(reports: list[MaskingReport]) -> list[str]:
    names = ["text", *(printable(report.name) for report in reports)]
    return [set_cell_size(name, max(NAME_CELLS, *map(cell_len, names)) + 2) for name in names]


def _lines(
    reports: list[MaskingReport], token_decoder: TokenDecoder
) -> Iterator[list[TokenColumn]]:
    room = results.width - cell_len(_names(reports)[0])
    return (line for columns in examples(reports, token_decoder) for line in wrapped(columns, room))


def _show_line(reports: list[MaskingReport], line: list[TokenColumn]) -> None:
    for row, name in enumerate(_names(reports)):
        text = Text.assemble((name, "bold"))
        for place, column in enumerate(line):
            cell = column.cells[row]
            text.append(" " if place and not column.joined else "")
            text.append(cell.text, _STYLES[cell.treatment] if row else "")
            text.append(" " * (column.width - cell_len(cell.text)))
        text.rstrip()
        results.print(text, soft_wrap=True)
