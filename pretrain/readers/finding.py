"""Finding the files that `data.train` and `data.validation` name."""

import glob
import logging
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache
from itertools import combinations
from pathlib import Path

from pretrain.errors import require
from pretrain.files import read_json
from pretrain.readers.own_files import own_file_finder

# What lies beside the text in a downloaded or unpacked folder.
_NOT_TEXT = re.compile(
    r"(readme|licen[cs]e)(\.\w+)?|dataset_infos?\.json|thumbs\.db|desktop\.ini|__macosx|_success",
    re.IGNORECASE,
)

logger = logging.getLogger(__name__)


class Exclusions:
    """The patterns of `data.exclude`. Each matches a name, or a path below the source."""

    def __init__(self, setting: str, patterns: str | list[str] | None = None) -> None:
        self._setting, self._left_out = setting, 0
        self._patterns = [patterns] if isinstance(patterns, str) else patterns or []
        self._unused = set(self._patterns)

    def covers(self, path: Path, root: Path) -> bool:
        """Return whether a pattern leaves the file out. `root` is the folder that was named."""
        if not self._patterns or (path == root and self._setting == "data.validation"):
            return False  # so that a file can be left out of a folder in order to be held out
        parts = path.relative_to(root).parts or (path.name,)
        spans = combinations(range(len(parts) + 1), 2)
        names = ["/".join(parts[start:stop]) for start, stop in spans]
        below = [path, *path.parents[: len(parts) - 1]]
        names += (each.as_posix() for folder in below for each in (folder, folder.absolute()))
        matching = {
            pattern
            for pattern in self._patterns
            for spelling in _spellings(pattern)
            if any(name == spelling or fnmatchcase(name, spelling) for name in names)
        }
        self._unused -= matching
        self._left_out += bool(matching)
        return bool(matching)

    def report(self) -> None:
        if self._left_out:
            logger.info("data.exclude leaves out %s of the files", f"{self._left_out:,}")
        if self._unused and self._setting == "data.train":
            logger.warning("data.exclude: no file matches %s.", ", ".join(sorted(self._unused)))


@cache
def _spellings(pattern: str) -> set[str]:
    plain = Path(pattern).expanduser().as_posix()
    return {plain, plain.replace("**/", "")}  # which stands for no folder too


def find_files(setting: str, source: str, exclusions: Exclusions | None = None) -> list[Path]:
    """List the files of a source, sorted by name within a folder or a pattern."""
    named = Path(source).expanduser()
    # A name that exists is taken literally, whatever brackets or stars it holds.
    matches = [named] if named.exists() else _matches(named)
    require(
        matches,
        f"{setting}: nothing matches {source} (looking from {Path.cwd()}). Give a file, a folder, "
        "a pattern such as 'corpus/*.txt', or a Hub data set as hf:NAME.",
    )
    root = next(path for path in (named, *named.parents) if path.exists())
    is_own = own_file_finder(root)
    files = [file for match in matches for file in _files_in(match, setting, is_own)]
    require(files, f"{setting}: there are no files in {source}.")
    if exclusions:
        files = [file for file in files if not exclusions.covers(file, root)]
        require(files or root.is_file(), f"{setting}: data.exclude leaves no file of {source}.")
    for file in files:
        require(
            file.is_file(),
            f"{setting}: {file} is a pipe, a device or a broken link. The text is read more "
            "than once, so save it to a file.",
        )
    return files


def split_for(setting: str) -> str:
    """Return the split of a data set that a setting reads."""
    name = setting.rpartition(".")[2]
    return {"validation": "validation", "test": "test", "input": "test"}.get(name, "train")


def _matches(pattern: Path) -> list[Path]:
    # Folders that exist are literal too, as in 'books [2024]/*.txt'.
    root = next(parent for parent in pattern.parents if parent.exists())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(root / name for name in names)


def _files_in(path: Path, setting: str, is_own: Callable[[Path], bool]) -> list[Path]:
    if is_own(path):
        return []
    if not path.is_dir():
        return [path]
    if (path / "dataset_dict.json").exists():
        splits, split = read_json(path / "dataset_dict.json")["splits"], split_for(setting)
        require(
            split in splits,
            f"{setting}: {path} has no {split} split, only {', '.join(splits)}. Name one's folder.",
        )
        path /= split
    if (path / "state.json").exists() and (path / "dataset_info.json").exists():
        return [path / file["filename"] for file in read_json(path / "state.json")["_data_files"]]
    files = []
    for child in sorted(path.iterdir()):
        if _NOT_TEXT.fullmatch(child.name):
            logger.info("Leaving out %s", child)
        elif not child.name.startswith((".", "~$")):
            files += _files_in(child, setting, is_own)
    return files
