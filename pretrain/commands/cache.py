"""`cache`: list what the cache holds, or clean it."""

import shlex
import time
from collections import defaultdict
from typing import Any

from rich.filesize import decimal

from pretrain.cache.cleaning import Entry, clean, entries_of
from pretrain.cache.entries import cache_root
from pretrain.config.commands import CacheSettings
from pretrain.config.job import Job
from pretrain.reports.terminal import show_facts, show_table


def run(job: Job[CacheSettings]) -> dict[str, Any]:
    settings = job.settings
    root = cache_root().absolute()
    if settings.action == "clean":
        removed, kept = clean(root, settings.seconds, settings.bytes, settings.source)
        freed, left = (sum(each.size for each in group) for group in (removed, kept))
        show_facts([("Removed", f"{len(removed):,} entries, {decimal(freed)}")])
        show_facts([("Left", f"{decimal(left)} in {root}{_in_use(kept)}")])
        for source in sorted({entry.source for entry in kept if entry.is_download}):
            command = shlex.join(["pretrain", "cache", "clean", f"source={source}"])
            show_facts([("Kept", f"the text that was streamed. To remove it: {command}")])
        return {"removed": len(removed), "removed_bytes": freed, "bytes": left}
    entries, alike = entries_of(root), defaultdict(list)
    for entry in entries:
        alike[entry.source, entry.kind].append(entry)
    rows: list[dict[str, Any]] = [
        {
            "source": source,
            "kind": kind,
            "entries": len(group),
            "bytes": sum(each.size for each in group),
            "last_use": _date(max(each.last_use for each in group)),
        }
        for (source, kind), group in sorted(alike.items())
    ]
    if rows:
        cells = ((row | {"bytes": decimal(row["bytes"])}).values() for row in rows)
        show_table(["Source", "Kind", "Entries", "Size", "Last use"], cells)
    total = sum(each.size for each in entries)
    show_facts([("Cache", f"{decimal(total)} in {root}{_in_use(entries)}")])
    return {"entries": rows, "bytes": total}


def _in_use(entries: list[Entry]) -> str:
    size = sum(each.size for each in entries if each.in_use)
    return f", of which running jobs use {decimal(size)}" if size else ""


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
