"""The rule for deleting and replacing: pretrain does either only to what it wrote itself.

A ledger lists the digests of what was written. A file that is not listed, or no longer has a listed
digest, is the user's, and is replaced only under `overwrite=true`.
"""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pretrain.errors import UserError, require
from pretrain.files import (
    atomic_file,
    file_digest,
    flush,
    partial_folder,
    read_json,
    remove_leftovers,
    set_mode,
    settle,
    write_json,
)

# By relative path. While a file is being replaced, it has both its old digest and its new one.
Ledger = dict[str, list[str]]

MODEL_CARD, _SPARE_CARD = "README.md", "README.new.md"

logger = logging.getLogger(__name__)


def ledger_of(folder: Path) -> Ledger:
    """List a folder's files as they are now."""
    return {name: [file_digest(folder / name)] for name in _names_in(folder)}


def holds_users_files(folder: Path, written: Ledger) -> bool:
    """Return whether the user has added or edited a file in a folder that pretrain wrote."""
    names = _names_in(folder)
    return bool(set(names) - written.keys()) or any(_is_users(folder, n, written) for n in names)


def _names_in(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _is_users(folder: Path, name: str, written: Ledger) -> bool:
    path = folder / name
    if not path.is_file() or name not in written:
        return path.exists() or path.is_symlink()
    return file_digest(path) not in written[name]


def _read_ledger(path: Path) -> Ledger:
    try:
        return dict(read_json(path))
    except (OSError, ValueError, TypeError):
        return {}


@dataclass(frozen=True)
class ModelFolder:
    """The folder of an exported model, in which users keep files of their own too."""

    path: Path
    overwrite: bool = False

    @property
    def ledger(self) -> Path:
        """The ledger's file. It lies outside the folder, which is made to be published."""
        return self.path.with_name(f".{self.path.name}.written")

    def refuse_edits(self) -> None:
        """Refuse at once a job whose export would have to replace a file that was edited."""
        written = _read_ledger(self.ledger)
        self._refuse(written, written)

    @contextmanager
    def export(self) -> Iterator[Path]:
        """Yield a folder to fill. Its files then replace those of the earlier export."""
        folder, earlier = self.path.resolve(), _read_ledger(self.ledger)
        with partial_folder(folder) as partial:
            yield partial
            settle(partial)
            new = ledger_of(partial)
            known = {name: earlier.get(name, []) + new.get(name, []) for name in earlier | new}
            if MODEL_CARD in new and not self.overwrite and _is_users(folder, MODEL_CARD, known):
                logger.info("%s is kept. The new card is %s.", self.path / MODEL_CARD, _SPARE_CARD)
                (partial / MODEL_CARD).rename(partial / _SPARE_CARD)
                new[_SPARE_CARD] = new.pop(MODEL_CARD)
                known[_SPARE_CARD] = earlier.get(_SPARE_CARD, []) + new[_SPARE_CARD]
            self._refuse(new, known)
            write_json(self.ledger, known)
            if folder.exists():
                _move_files(partial, folder, new)
            else:
                partial.rename(folder)
        for name in known.keys() - new.keys():
            if not _is_users(folder, name, known):
                (folder / name).unlink(missing_ok=True)
        for changed in (folder, folder.parent):
            flush(changed)
        write_json(self.ledger, new)

    def _refuse(self, replaced: Iterable[str], written: Ledger) -> None:
        if self.overwrite:
            return
        edited = [n for n in replaced if n != MODEL_CARD and _is_users(self.path, n, written)]
        require(
            not edited,
            f"The export would replace {', '.join(edited)} in {self.path}, which pretrain did not "
            "leave in this state. Move each file away, or add overwrite=true.",
        )


def _move_files(source: Path, target: Path, names: Iterable[str]) -> None:
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if (target / name).exists():
            set_mode(source / name, (target / name).stat().st_mode & 0o777)
        (source / name).replace(target / name)


@dataclass(frozen=True)
class OutputFile:
    """A file that the user has named for a command to write."""

    path: Path
    ledger: Path
    # Whether a file looks like this command's output, which decides where the ledger is silent.
    looks_like_an_output: Callable[[Path], bool]
    overwrite: bool

    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Refuse to replace an input, or without `overwrite` anything but an earlier output."""
        path = self.path
        if not path.exists():
            return
        require(path.is_file(), f"output is {path}, which is not a file. Name a file to write.")
        require(
            not any(each.exists() and path.samefile(each) for each in inputs),
            f"output names the input {path}. Write to another file.",
        )
        if self.overwrite:
            return
        advice = "Name another output, or add overwrite=true to replace it."
        require(path.stat().st_mode & 0o222, f"{path} is read-only. {advice}")
        if path.stat().st_size == 0:  # as `mktemp` leaves it
            return
        written, target = _read_ledger(self.ledger), path.resolve()
        if _is_users(target.parent, target.name, written):
            require(
                self.looks_like_an_output(path),
                f"{path} exists, and is not an earlier output of this command. {advice}",
            )
            require(not written, f"{path} has been changed since pretrain wrote it. {advice}")

    @contextmanager
    def write(self) -> Iterator[Path]:
        """Yield a file to fill, which then takes the output's place."""
        target = self.path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(target.parent, re.escape(target.name))
        with atomic_file(target) as partial:
            yield partial
            self.check()  # again, since a long job gives the user time to save a file there
            written = {target.name: [file_digest(partial)]}
            with suppress(OSError):  # without a ledger, an output is known by its looks
                self.ledger.unlink(missing_ok=True)
        with suppress(OSError):
            self.ledger.parent.mkdir(parents=True, exist_ok=True)
            write_json(self.ledger, written)


def file_in_a_job(path: Path) -> OutputFile:
    """Return a file of a job's folder, or its `NAME.new.SUFFIX` if that is the user's by now."""
    for each in (path, path.with_suffix(f".new{path.suffix}")):
        file = OutputFile(each, each.with_name(f".{each.name}.written"), lambda _: False, False)
        with suppress(UserError):
            file.check()
            break
    return file
