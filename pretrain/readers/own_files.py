"""Recognising what pretrain itself has written, so that a corpus folder can leave it out."""

import re
from pathlib import Path

_PAGE_OF_MASKS = re.compile(
    rb"<!doctype html>.*default-src 'none'; style-src 'unsafe-inline'.*<title>Masks of ", re.DOTALL
)


def is_masking_page(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_PAGE_OF_MASKS.match(file.read(1000)))
