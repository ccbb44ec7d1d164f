"""Finding the records that a task's setting names: a file, a folder or a Hub data set."""

from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pretrain.cache.fingerprints import FileVersion, FolderVersion
from pretrain.config.data import TaskSettings
from pretrain.corpus.hub import HUB_PREFIX, hub_table
from pretrain.errors import require
from pretrain.readers.decoding import InputFile, fragments_of
from pretrain.readers.fasttext import looks_like_fasttext
from pretrain.readers.finding import find_files
from pretrain.readers.formats import format_of, has_records, input_file
from pretrain.readers.log import ReadingLog
from pretrain.readers.records import listed

MOST_EXAMPLES = 2_000_000

_FIRST_LINES = 20
_SPLIT_NAMES = {"train": ("train",), "validation": ("validation", "valid", "val", "dev")}
_SPLITS = {*_SPLIT_NAMES["train"], *_SPLIT_NAMES["validation"], "test"}


def task_file(setting: str, name: str, settings: TaskSettings) -> tuple[InputFile, FileVersion]:
    """Return what to read, and its version now."""
    log = ReadingLog(settings.skip_bad_records, "task.skip_bad_records")
    path = Path(name).expanduser()
    if name.startswith(HUB_PREFIX):
        table = hub_table(setting, name, MOST_EXAMPLES)
        file = InputFile(path, "parquet", "utf-8", "task", log, parts=(table,))
        version = FileVersion(table)
    elif path.is_dir():
        file = _folder(setting, InputFile(path, "folder", settings.encoding, "task", log), settings)
        version = FolderVersion(path, file.parts)
    else:
        require(path.is_file(), f"{setting}: there is no file {name} (looking from {Path.cwd()}).")
        file, version = input_file(path, settings, "task", log), FileVersion(path)
        if file.format == "text" and settings.format == "auto":
            head = list(islice(fragments_of(file.for_another_pass()), _FIRST_LINES))
            file = file._replace(format="fasttext") if looks_like_fasttext(head) else file
    names_classes = settings.label_names and settings.kind != "regression"
    return file._replace(names_classes=names_classes), version


def _folder(setting: str, folder: InputFile, settings: TaskSettings) -> InputFile:
    """Return the folder as a saved data set, or as texts in a subfolder for each class."""
    path, files = folder.path, find_files(setting, str(folder.path))
    if any((path / name).exists() for name in ("dataset_dict.json", "state.json")):
        return folder._replace(format="arrow", parts=tuple(files))
    for each in sorted(path.iterdir()):  # a class may have a name that a corpus leaves out
        if each.is_dir() and each.name.lower() in ("license", "licence", "readme"):
            files += find_files(setting, str(each))
    inner = [file for file in files if file.parent != path] if setting != "input" else []
    _refuse_splits(setting, path, [file.relative_to(path).parts for file in inner])
    if inner and (loose := [file.name for file in files if file.parent == path]):
        folder.log.note(f"These files of {path} are in no class's folder: {listed(loose)}.")
    tables = [file for file in inner or files if has_records(format_of(file, settings))]
    require(
        not tables,
        f"{setting}: in a folder, each file is one text, and {next(iter(tables), '')} holds "
        "records. Name one such file.",
    )
    return folder._replace(parts=tuple(inner or files))


def _refuse_splits(setting: str, folder: Path, paths: list[tuple[str, ...]]) -> None:
    """Refuse subfolders that are named as splits are, or that hold the same folders in turn."""
    tops = {parts[0] for parts in paths}
    below = Counter(second for _, second in {parts[:2] for parts in paths if len(parts) > 2})
    named = sum(top.lower() in _SPLITS for top in tops)
    require(
        not (named > 1 or 0 < named == len(tops) or max(below.values(), default=0) > 1),
        f"{setting}: {folder} holds {listed(sorted(tops))}, which seem to be splits and not "
        "classes. Name one's folder. If they are classes, put their texts directly in them.",
    )


def in_folder(name: str, settings: TaskSettings) -> TaskSettings:
    """Find the task in a folder that holds `train.*`, and perhaps `validation.*` or `dev.*`."""
    folder = Path(name).expanduser()
    require(folder.is_dir(), f"tasks: there is no folder {name}. For files, use task.train.")
    found: dict[str, str | None] = {}
    for split, stems in _SPLIT_NAMES.items():
        paths = [p for p in sorted(folder.iterdir()) if p.name.lower().split(".")[0] in stems]
        require(
            len(paths) == 1 or (not paths and split == "validation"),
            f"tasks: {name} must hold one {split} file, such as {split}.jsonl, and has "
            f"{listed(path.name for path in paths) or 'none'}.",
        )
        found[split] = str(paths[0]) if paths else None
    return replace(settings, train=found["train"], validation=found["validation"], test=None)
