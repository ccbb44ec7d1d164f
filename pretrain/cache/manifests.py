"""A manifest of a cache folder's files, by which a cut, zeroed or missing one is found."""

import os
import zlib
from contextlib import suppress
from pathlib import Path

from pretrain.files import digest, file_digest, read_json, stamp_of, write_json

_MANIFEST, SOURCE = "manifest.json", "source.txt"
_SAMPLED_BLOCKS, _BLOCK_BYTES = 16, 4096


def write_manifest(folder: Path, source: str = "") -> None:
    if source:
        (folder / SOURCE).write_bytes(os.fsencode(source))
    paths = (path for path in sorted(folder.iterdir()) if path.name != _MANIFEST)
    files = {path.name: [stamp_of(path), _sample(path), file_digest(path)] for path in paths}
    _write(folder, files)


def damage_in(folder: Path) -> str | None:
    """Describe any damage. A file is read whole only if it was written to or copied."""
    try:
        checksum, files = read_json(folder / _MANIFEST)
        if checksum != digest(files):
            return f"{_MANIFEST} has changed"
    except (FileNotFoundError, ValueError, TypeError):
        return f"{_MANIFEST} cannot be read"
    for name, (stamp, sample, content) in files.items():
        path = folder / name
        if (now := stamp_of(path)) is None:
            return f"{name} is missing"
        # A crash can zero a file and leave its timestamps, which is what the sample is for.
        if _sample(path) != sample or (list(now) != stamp and file_digest(path) != content):
            return f"{name} has changed"
        files[name][0] = now
    if checksum != digest(files):
        with suppress(OSError):  # a cache that is read-only is merely slower to check
            _write(folder, files)
    return None


def is_as_listed(folder: Path) -> bool:
    """Return whether the folder has a manifest of ours, and no file that the manifest lacks."""
    try:
        checksum, files = read_json(folder / _MANIFEST)
        names = {path.name for path in folder.iterdir()}
        return checksum == digest(files) and names <= {*files, _MANIFEST}
    except (OSError, ValueError, TypeError):
        return False


def _write(folder: Path, files: object) -> None:
    write_json(folder / _MANIFEST, [digest(files), files])


def _sample(path: Path) -> int:
    """Return a checksum of evenly spaced blocks, from the first to the last."""
    checksum, last = 0, max(path.stat().st_size - _BLOCK_BYTES, 0)
    with path.open("rb", buffering=0) as file:
        for start in sorted({last * n // _SAMPLED_BLOCKS for n in range(_SAMPLED_BLOCKS + 1)}):
            file.seek(start)
            checksum = zlib.crc32(file.read(_BLOCK_BYTES), checksum)
    return checksum
