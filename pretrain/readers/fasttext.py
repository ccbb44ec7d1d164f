"""The records of a fastText file: a text a line, with labels such as __label__x in it."""

import re
from collections.abc import Iterator

from pretrain.readers.decoding import InputFile, fragments_of, is_broken, numbered_lines
from pretrain.readers.records import Record

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*", re.IGNORECASE)


def looks_like_fasttext(head: list[str]) -> bool:
    """Return whether most of a file's first lines begin or end with a label."""
    lines = [line.split() for line in head if line.strip()]
    labelled = sum(bool(_LABEL.match(words[0]) or _LABEL.match(words[-1])) for words in lines)
    return labelled > len(lines) / 2


def fasttext_records(file: InputFile, field: str) -> Iterator[Record]:
    """Yield each line's text as `field`, and as `label` its one label or a list of them."""
    for number, line in numbered_lines(file.path, fragments_of(file)):
        if line.strip() and not is_broken(file, number, line):
            labels = _LABEL.findall(line)
            record = {field: _LABEL.sub("", line).strip()}
            is_single = len(labels) == 1
            yield number, record | ({"label": labels[0] if is_single else labels} if labels else {})
