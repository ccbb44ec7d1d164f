"""Recognising what pretrain itself has written, so that a corpus folder can leave it out."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from pretrain.cache.cleaning import KINDS
from pretrain.cache.entries import cache_root
from pretrain.runs.folder import OWN_NAMES, has_a_record

_PAGE_OF_MASKS = re.compile(
    rb"<!doctype html>.*default-src 'none'; style-src 'unsafe-inline'.*<title>Masks of ", re.DOTALL
)


def is_masking_page(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_PAGE_OF_MASKS.match(file.read(1000)))


def own_file_finder(root: Path) -> Callable[[Path], bool]:
    """Return a test of whether a path below `root` is a job's, the cache's or `inspect`'s."""
    cached, is_a_job = cache_root().resolve(), cache(has_a_record)

    @cache
    def is_own_folder(folder: Path) -> bool:
        if folder == root or folder == folder.parent:
            return False
        if folder.parent == root and is_a_job(root) and re.fullmatch(OWN_NAMES, folder.name):
            return True
        real = folder.resolve()
        in_the_cache = real == cached or (real.parent == cached and real.name in (*KINDS, "leases"))
        is_a_sweep = (folder / "multirun.yaml").exists()
        return in_the_cache or is_a_sweep or is_a_job(folder) or is_own_folder(folder.parent)

    def is_own(path: Path) -> bool:
        if path.is_dir():
            return is_own_folder(path)
        if path.parent == root and is_a_job(root) and re.fullmatch(OWN_NAMES, path.name):
            return True
        is_a_page = path.suffix == ".html" and path.is_file() and is_masking_page(path)
        return path != root and (is_a_page or is_own_folder(path.parent))

    return is_own
