"""Listing the cache's entries, and removing those that no running job uses."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pretrain.cache.leases import cleaning, leased
from pretrain.cache.manifests import SOURCE
from pretrain.cache.tables import forget_mappings
from pretrain.files import remove_folder

KINDS = (
    *("candidates", "distinct", "embedded", "grouped", "frequent-words", "hashes", "hub", "layers"),
    *("lsa", "mined", "n-grams", "overlaps", "pieces", "rows", "sentences", "statistics", "texts"),
    *("tags", "thesauri", "tokens", "typed", "vocabularies"),
)
# An entry, its lock, or what a killed builder has left. Nothing else in the folder is ours.
_OURS = re.compile(r"\.*([0-9a-f]{24})(\.(lock|work|partial|discarded|[0-9a-f]{8}))*")


@dataclass
class Entry:
    kind: str
    in_use: bool
    source: str = ""
    size: int = 0  # in bytes
    last_use: float = 0.0
    paths: list[Path] = field(default_factory=list)


def entries_of(root: Path) -> list[Entry]:
    in_use, entries = leased(root), dict[str, Entry]()
    for path in (path for kind in KINDS for path in root.glob(f"{kind}/*")):
        if ours := _OURS.fullmatch(path.name):
            kind = path.parent.name
            name = f"{kind}/{ours[1]}"
            entry = entries.setdefault(name, Entry(kind, name in in_use))
            entry.paths.append(path)
            with suppress(FileNotFoundError, NotADirectoryError):  # jobs may be at work
                entry.last_use = max(entry.last_use, path.stat().st_mtime)
                entry.size += sum(each.stat().st_size for each in _files_in(path))
                entry.source = os.fsdecode((path / SOURCE).read_bytes())
    return list(entries.values())


def _files_in(path: Path) -> Iterator[Path]:
    return filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])


def clean(
    root: Path, older_than: float | None, max_size: int | None
) -> tuple[list[Entry], list[Entry]]:
    """Remove entries, the least recently used first. Return the removed and the kept ones."""
    if not root.exists():
        return [], []
    forget_mappings()  # of this process's earlier jobs, which would keep the space
    with cleaning(root):
        entries = sorted(entries_of(root), key=lambda entry: entry.last_use)
        left, removed, kept = sum(entry.size for entry in entries), [], []
        for entry in entries:
            is_old = older_than is not None and entry.last_use < time.time() - older_than
            is_over = max_size is not None and left > max_size
            if not entry.in_use and (is_old or is_over or older_than is max_size is None):
                for path in entry.paths:
                    _remove(path)
                left -= entry.size
                removed.append(entry)
            else:
                kept.append(entry)
    return removed, kept


def _remove(path: Path) -> None:
    if not path.is_dir() or path.is_symlink():
        path.unlink(missing_ok=True)
    elif path.name.startswith("."):
        shutil.rmtree(path)
    else:
        remove_folder(path)
