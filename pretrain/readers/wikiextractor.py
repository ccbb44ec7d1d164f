"""The articles in WikiExtractor's output, each as its title and text, without markup."""

import re
from collections.abc import Iterable, Iterator

from pretrain.readers.decoding import InputFile, check_length, is_broken, numbered_lines
from pretrain.readers.markup import unescaped
from pretrain.readers.records import Record

OPENING_TAG = re.compile(r'\s*<doc id="[^"]*"[^\n]*>\s*$', re.IGNORECASE)
# Markup that the extractor leaves. An article can be about code, so other tags and brackets stay.
_TAGS = (
    "big blockquote center div font includeonly noinclude nowiki onlyinclude poem ref references "
    "section small span sub sup templatestyles"
)
_LEFT_OVER = {
    r"</?(?:br|hr)\s*/?>": "\n",
    rf"</?(?:{'|'.join(_TAGS.split())})(?:\s[^<>]{{0,500}}+|/)?>|<a href=[^<>]*+>|</a>": "",
    r'<ref name="(?a:[\w -])*+"?/?': "",  # half a footnote
    r"\[\[(?:Category|File|Image|分类|分類|文件|檔案):[^\[\]\n]*+\]\]?": "",
    r"\[\[(?=[^\W\d])(?:[^\[\]|\n]*+\|)?([^\[\]\n]*+)(?:\]\]|(?=\[\[))": r"\1",  # a link
    r"(?<=[\u4e00-\u9fff])\]\]": "",  # the end of a link that has lost its start
    # Chinese's spellings by region, of which the first stays.
    r"-\{(?:[A-Z]\|)?(?:\s*+zh[a-z-]*+:([^;{}\n]*+)[^{}\n]*+|([^{}\n]*+))\}-": r"\1\2",
}
_REPLACEMENTS = {re.compile(pattern, re.IGNORECASE): kept for pattern, kept in _LEFT_OVER.items()}


def articles(file: InputFile, fragments: Iterable[str], field: str) -> Iterator[Record]:
    path, lines, opened, length, sound = file.path, list[str](), 0, 0, True
    for number, line in numbered_lines(path, fragments):
        if OPENING_TAG.match(line):
            if opened and sound:
                _skip_unclosed(file, opened)
            lines, opened, length, sound = [], number, 0, True
        elif opened and line.strip().lower() == "</doc>":
            if sound:
                yield opened, {field: _plain("".join(lines))}
            opened, sound = 0, True
        elif opened and sound:
            sound = not is_broken(file, number, line)
            lines.append(line)
            check_length(path, opened, length := length + len(line))
        elif sound and line.strip():
            sound = False  # up to the next article
            file.log.skip(
                f"{path}, line {number} lies outside any <doc id=...> and </doc>. For the output "
                "of WikiExtractor's --json, set data.format=jsonl; for plain text, text."
            )
    if opened and sound:
        _skip_unclosed(file, opened)


def _skip_unclosed(file: InputFile, line: int) -> None:
    file.log.skip(f"{file.path}, line {line}: this article has no </doc>. It may be cut short.")


def _plain(article: str) -> str:
    text = unescaped(article)  # the extractor escapes the text, with any tags that it has left
    for pattern, kept in _REPLACEMENTS.items():
        text = pattern.sub(kept, text)
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))
