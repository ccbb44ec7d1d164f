"""Reading a user's lexicon, synonym file or segmenter dictionary."""

import csv
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pretrain.errors import UserError, require

LARGEST_LIST_BYTES = 200_000_000
_OTHER_SEPARATORS = {
    "commas": "[,，]",
    "semicolons": "[;；]",
    "bars": r"\|",
    "spaces before a number": r"[^\x00-\u2e7f] +\d+( +[a-z]+)?$",
}
_DICTIONARY_LINE = re.compile(r"(\S+)(?:\s+(\d{1,12}))?(?:\s+([A-Za-z]+))?")
_CHINESE = re.compile("[\u3400-\u9fff]")


class DictionaryEntry(NamedTuple):
    word: str
    frequency: int | None
    tag: str | None


def list_file(setting: str, name: str) -> Path:
    path = Path(name).expanduser()
    require(path.is_file(), f"{setting}: there is no file {name} (looking from {Path.cwd()}).")
    require(
        path.stat().st_size <= LARGEST_LIST_BYTES,
        f"{setting}: {name} is over the limit of {LARGEST_LIST_BYTES // 10**6} MB. Shorten it.",
    )
    return path


def read_lexicon(path: Path, setting: str = "masking.lexicon") -> list[str]:
    """Read one phrase a line. Further tab-separated columns are ignored."""
    rows = _rows(setting, path)
    for number, cells in rows.items():
        require(cells[0], f"{setting}: {path}, line {number}: the first column is empty.")
    require(
        sum(cells[0].isdigit() and len(cells) > 1 for cells in rows.values()) <= len(rows) / 2,
        f"{setting}: in {path}, the first column holds numbers. Put the phrases first.",
    )
    return [cells[0] for cells in rows.values()]


def read_synonyms(path: Path) -> list[list[str]]:
    """Read one tab-separated group a line."""
    groups = [list(filter(None, cells)) for cells in _rows("masking.synonyms", path).values()]
    require(
        any(len(group) > 1 for group in groups),
        f"masking.synonyms: no line of {path} has two words. Put each group of synonyms on one "
        "line, with tabs between them.",
    )
    return groups


def read_dictionary(path: Path) -> list[DictionaryEntry]:
    """Read jieba's format: a word, then optionally its frequency and its part of speech."""
    entries = []
    for number, cells in _rows("masking.dictionary", path, spaced=True).items():
        # Titles and headers have no Chinese in them, and nothing without it reaches jieba.
        if not any(map(_CHINESE.search, cells)):
            continue
        tabbed = [cells[0], *(cell for cell in cells[1:] if cell.isascii())]
        match = _DICTIONARY_LINE.fullmatch(" ".join(filter(None, tabbed)))
        if match is None or not _CHINESE.search(match[1]):
            raise UserError(
                f"masking.dictionary: {path}, line {number}: expected one Chinese word, then "
                f"optionally its frequency and its part of speech, but found {cells}."
            )
        entries.append(DictionaryEntry(match[1], int(match[2]) if match[2] else None, match[3]))
    require(entries, f"masking.dictionary: {path} holds no Chinese word.")
    return entries


def _rows(setting: str, path: Path, spaced: bool = False) -> dict[int, list[str]]:
    """Return the cells of each line that has any, by line number."""
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if unreadable := re.search("[\x00\udc80-\udcff]", text):
        line = text.count("\n", 0, unreadable.start()) + 1
        raise UserError(
            f"{setting}: {path}, line {line}: this is not UTF-8 text, or holds a NUL. Save it as "
            "plain UTF-8."
        )
    lines = enumerate(text.split("\n"), start=1)
    rows = {number: _cells(line) for number, line in lines if line.strip(' \t",;')}
    rows = {number: cells for number, cells in rows.items() if any(cells)}
    require(rows, f"{setting}: {path} is empty.")
    undivided = [cells[0] for cells in rows.values() if len(cells) == 1]
    for name, pattern in list(_OTHER_SEPARATORS.items())[: -1 if spaced else None]:
        require(
            sum(map(bool, map(re.compile(pattern).search, undivided))) <= len(rows) / 2,
            f"{setting}: most lines of {path} have {name}, which look like column separators. "
            "Separate columns with tabs. If these belong to the entries, end each line with a tab.",
        )
    return rows


def _cells(line: str) -> list[str]:
    cells = line.split("\t")
    if '"' in line:
        with suppress(csv.Error):  # then the quotes are the entry's own, and not a spreadsheet's
            cells = next(csv.reader([line], delimiter="\t", strict=True))
    return [cell.strip().removeprefix("\ufeff") for cell in cells]
