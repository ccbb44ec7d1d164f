"""The sentences of a CoNLL file: a word a line, in columns, with a blank line after each."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

import regex

from pretrain.errors import require
from pretrain.readers.decoding import (
    InputFile,
    check_length,
    fragments_of,
    is_broken,
    numbered_lines,
)
from pretrain.readers.fields import folded
from pretrain.readers.records import Record

_FIRST_LINES = 200
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]")
_NO_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's id of a contraction, or of an empty node
# A comment can have as many cells as a word's line, as in KLUE and MultiCoNER. The key says whether
# tabs divide the columns.
_COMMENTS = {
    True: re.compile(r"#[^\t]* [^\t ]|.* = "),
    False: re.compile(r"#+ id |#+ .*\t|.* = "),
}
_CONLL_U = ("id", "{words}", "lemma", "{tags}", "xpos", "feats", "head", "deprel", "deps", "misc")


def conll_records(file: InputFile, words: str, tags: str) -> Iterator[Record]:
    """Yield each sentence as a list for each column. Unnamed, words come first and tags last."""
    lines = ((n, line.strip(" \n")) for n, line in numbered_lines(file.path, fragments_of(file)))
    head = list(islice(lines, _FIRST_LINES))
    sample = [line for _, line in head if _is_filled(line) and not line.startswith("#")]
    if not sample:
        return
    tabbed = sum("\t" in line.strip() for line in sample) > len(sample) / 2
    names = _names(file, [_cells(line, tabbed) for line in sample], words, tags)
    rows: list[list[str]] = []
    first, length, sound = 0, 0, True
    for number, line in chain(head, lines, [(0, "")]):
        if not _is_filled(line):
            if rows and sound:
                yield first, dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
            rows, length, sound = [], 0, True
            continue
        cells = _cells(line, tabbed)
        is_comment = line.startswith("#") and (
            len(cells) != len(names) or _COMMENTS[tabbed].match(line)
        )
        if (is_comment and not rows) or (folded(names[0]) == "id" and _NO_WORD.fullmatch(cells[0])):
            continue
        first = first if rows else number
        check_length(file.path, first, length := length + len(line))
        rows.append(cells)
        sound = sound and not is_broken(file, number, line)
        if sound and len(cells) != len(names):
            sound = False
            file.log.skip(
                f"{file.path}, line {number} has {len(cells)} columns, and most lines "
                f"{len(names)}. Give each line one word, and remove any title."
            )


def spaces_before(words: Sequence[str]) -> Iterator[str | None]:
    """Yield the space before each word in running text. Chinese and the first word have none."""
    yield None
    for before, word in pairwise(words):
        yield "" if _UNSPACED.search(before[-1:] + word[:1]) else " "


def conll_texts(file: InputFile, field: str) -> Iterator[Record]:
    """Yield each sentence as running text, for a corpus."""
    words = "tokens" if "tokens" in file.columns and field not in file.columns else field
    for number, record in conll_records(file, words, "tags"):
        (own,) = (each for name, each in record.items() if folded(name) == folded(words))
        spaced = zip(spaces_before(own), own, strict=True)
        yield number, {field: "".join((space or "") + word for space, word in spaced)}


def _is_filled(line: str) -> bool:
    return bool(line.strip(" \t")) and not line.startswith("-DOCSTART-")


def _cells(line: str, tabbed: bool) -> list[str]:
    """Split a line into cells, but not at a no-break or ideographic space, which can be a word."""
    if tabbed:
        return [cell.strip(" ") for cell in line.rstrip("\t").split("\t")]
    return re.split("[ \t]+", line.strip("\t"))


def _names(file: InputFile, rows: list[list[str]], words: str, tags: str) -> list[str]:
    width, setting = Counter(map(len, rows)).most_common(1)[0][0], f"{file.group}.columns"
    require(
        width > 1 or sum(bool(re.search(r".[,;|].", row[0])) for row in rows) <= len(rows) / 2,
        f"{file.path} has commas, semicolons or bars between its columns. Use tabs or spaces.",
    )
    if names := list(file.columns):
        require(
            len(set(names)) == len(names) == width,
            f"{file.path} has {width} columns. Give each a name of its own in {setting}.",
        )
        # A table's usual names serve too.
        usual = {
            alias: own for alias, own in (("text", words), ("label", tags)) if own not in names
        }
        names = [usual.get(name, name) for name in names]
        require(
            folded(words) in map(folded, names),
            f"{setting} must call the column of words {words!r}, and that of any tags {tags!r}.",
        )
        return names
    ids = [row[0] for row in rows if not _NO_WORD.fullmatch(row[0])]
    if width > 2 and sum(map(str.isdigit, ids)) > 0.8 * len(ids):
        require(
            width == len(_CONLL_U),
            f"The first column of {file.path} numbers the words. Name all {width} columns, as in "
            f"'{setting}=[id,{words},{tags}]'.",
        )
        return [
            name.format(words=words, tags="upos" if tags in _CONLL_U else tags) for name in _CONLL_U
        ]
    require(
        tags == "tags" or width <= 2,
        f"The columns of {file.path} have no names, so none is {tags!r}. Name them in {setting}.",
    )
    return [words, *(f"column_{number}" for number in range(2, width)), tags][:width]
