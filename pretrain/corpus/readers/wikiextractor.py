"""The articles in WikiExtractor's output, each as its title and text, without markup."""

import html
import re
from collections.abc import Iterable, Iterator

from pretrain.corpus.readers.decoding import InputFile, check_length, is_broken, numbered_lines
from pretrain.corpus.readers.markup import without_html
from pretrain.corpus.readers.records import Record

OPENING_TAG = re.compile(r'\s*<doc id="[^"]*"[^\n]*>\s*$', re.IGNORECASE)
# Wikitext that the extractor leaves: a category or half a footnote; a link; Chinese's variants.
_UNSEEN = re.compile(
    r"\[\[(?:Category|分类|分類):[^\[\]\n]*\]\]" + r'|<ref name="[\w -]*"?/?',
    re.IGNORECASE | re.ASCII,
)
_LINK = re.compile(r"\[\[(?:[^\[\]|\n]*\|)?([^\[\]\n]*)\]\]|\[\[|\]\]")
_VARIANTS = re.compile(r"-\{(?:[A-Z]\|)?(?:\s*zh[a-z-]*:([^;{}\n]*)[^{}\n]*|([^{}\n]*))\}-")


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
    # The extractor escapes the text once more, with any tags that it has left in it.
    text = without_html(re.sub("&(lt|gt|amp|quot);", lambda m: html.unescape(m[0]), article))
    text = _LINK.sub(r"\1", _UNSEEN.sub("", _VARIANTS.sub(r"\1\2", text)))
    return "\n".join(filter(None, map(str.strip, text.split("\n"))))
