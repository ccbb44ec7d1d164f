"""Finding the files that `data.train` and `data.validation` name."""

import glob
from pathlib import Path

from pretrain.errors import require


def find_files(setting: str, sources: str | list[str]) -> list[Path]:
    """Each file once: in the order listed, and by name within a folder or a pattern."""
    found: dict[Path, Path] = {}
    for source in [sources] if isinstance(sources, str) else sources:
        named = Path(source).expanduser()
        # A name that exists is taken literally, whatever brackets or stars it holds.
        matches = [named] if named.exists() else _matches(named)
        require(
            matches,
            f"{setting}: nothing matches {source} (looking from {Path.cwd()}). "
            "Give a file, a folder or a pattern such as 'corpus/*.txt'.",
        )
        files = [file for match in matches for file in _files_in(match)]
        require(files, f"{setting}: there are no files in {source}.")
        for file in files:
            require(
                file.is_file(),
                f"{setting}: {file} is a pipe, a device or a broken link. The text is read more "
                "than once, so save it to a file.",
            )
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _matches(pattern: Path) -> list[Path]:
    # Folders that exist are literal too, as in 'books [2024]/*.txt'.
    root = next(parent for parent in pattern.parents if parent.exists())
    names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(root / name for name in names)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    visible = sorted(child for child in path.iterdir() if not child.name.startswith("."))
    return [file for child in visible for file in _files_in(child)]
