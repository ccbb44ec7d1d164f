"""Listing the cache's entries, and removing those that no running job uses."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pretrain.cache.fingerprints import digests_in
from pretrain.cache.leases import cleaning, leased
from pretrain.cache.manifests import SOURCE, is_as_listed
from pretrain.cache.tables import forget_mappings
from pretrain.errors import require
from pretrain.files import remove_folder

KINDS = (
    *(
        "candidates",
        "distinct",
        "embedded",
        "grouped",
        "frequent-words",
        "hashes",
        "held-out",
        "hub",
    ),
    *(
        "layers",
        "lsa",
        "mined",
        "n-grams",
        "outputs",
        "overlaps",
        "pairs",
        "pieces",
        "rows",
        "sentences",
    ),
    *("statistics", "texts", "tags", "thesauri", "tokens", "typed", "vocabularies"),
)
_DOWNLOADED = "hub"  # the kind that cannot be made again, since its source may change or vanish
_ENTRY = re.compile(r"[0-9a-f]{24}")
# An entry's lock, an output's ledger, or what a killed builder has left.
_BESIDE_AN_ENTRY = re.compile(
    r"[0-9a-f]{24}\.(lock|written)|\.+[0-9a-f]{24}(\.(work|written|[0-9a-f]{8}))*\.(work|partial|discarded)"
)


@dataclass
class Entry:
    kind: str
    in_use: bool
    source: str = ""
    size: int = 0  # in bytes
    last_use: float = 0.0
    paths: list[Path] = field(default_factory=list)

    @property
    def is_download(self) -> bool:
        return self.kind == _DOWNLOADED and self.size > 0


def entries_of(root: Path, is_cleaning: bool = False) -> list[Entry]:
    in_use, entries = leased(root, removes_ended=is_cleaning), dict[str, Entry]()
    for path in (path for kind in KINDS for path in root.glob(f"{kind}/*")):
        if (ours := _ENTRY.search(path.name)) and _is_ours(path):
            kind = path.parent.name
            name = f"{kind}/{ours[0]}"
            entry = entries.setdefault(name, Entry(kind, name in in_use))
            entry.paths.append(path)
            with suppress(FileNotFoundError, NotADirectoryError):  # jobs may be at work
                entry.last_use = max(entry.last_use, path.stat().st_mtime)
                entry.size += sum(each.stat().st_size for each in _files_in(path))
                entry.source = os.fsdecode((path / SOURCE).read_bytes())
    return list(entries.values())


def _is_ours(path: Path) -> bool:
    """Return whether pretrain wrote it. The name alone could be that of a user's record."""
    if not _ENTRY.fullmatch(path.name):
        return bool(_BESIDE_AN_ENTRY.fullmatch(path.name))
    if path.is_dir():
        return is_as_listed(path)
    return path.parent.name == "hashes" and bool(digests_in(path))


def _files_in(path: Path) -> Iterator[Path]:
    return filter(Path.is_file, path.rglob("*") if path.is_dir() else [path])


def clean(
    root: Path, older_than: float | None, max_size: int | None, source: str | None = None
) -> tuple[list[Entry], list[Entry]]:
    """Remove entries, the least recently used first. Return the removed and the kept ones.

    With a `source`, only its entries are removed. Without one, streamed text always stays.
    """
    if not root.exists():
        return [], []
    forget_mappings()  # of this process's earlier jobs, which would keep the space
    with cleaning(root):
        entries = sorted(entries_of(root, is_cleaning=True), key=lambda entry: entry.last_use)
        names = {source, str(Path(source).expanduser().absolute())} if source else set()
        require(
            not names or any(entry.source in names for entry in entries),
            f"The cache holds nothing of {source}. pretrain cache lists its sources.",
        )
        left, removed, kept = sum(entry.size for entry in entries), [], []
        for entry in entries:
            is_old = older_than is not None and entry.last_use < time.time() - older_than
            is_over = max_size is not None and left > max_size
            is_due = is_old or is_over or older_than is max_size is None
            may_go = entry.source in names if names else not entry.is_download
            if is_due and may_go and not entry.in_use:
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
