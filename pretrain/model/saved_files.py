"""The files of a saved model, in a folder or on the Hub, read without building the model."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from transformers.utils import cached_file

from pretrain.errors import UserError, require
from pretrain.files import read_json

FOLD_NAME = "fold-{}"
# In the order in which transformers looks for them.
_WEIGHTS = [
    name + index
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
]


def model_folder(name: str) -> Path:
    """Return a model's folder, which may lie inside a run's or a sentence-transformers folder."""
    path = Path(name).expanduser()
    if not (path / "config.json").exists():
        for inner in (path / "model", *sorted(path.glob("0_*"))):
            if inner.is_dir():
                return inner
    return path


def fold_models(name: str) -> list[str]:
    """Return the models of a cross-validated classifier, or else the one that is named."""
    folder = model_folder(name)
    folds = takewhile(Path.is_dir, (folder / FOLD_NAME.format(number) for number in count(1)))
    return [name] if (folder / "config.json").exists() else list(map(str, folds)) or [name]


def source_of(name: str) -> tuple[str, str | None]:
    """Return what to give `from_pretrained`, and the revision that follows a Hub id's `@`."""
    if (path := model_folder(name)).is_dir():
        return str(path), None
    repository, _, revision = name.partition("@")
    return repository, revision or None


def find_file(name: str, file: str) -> Path | None:
    """Return the path of one of a model's files. A file on the Hub is downloaded."""
    if (folder := model_folder(name)).is_dir():
        return folder / file if (folder / file).is_file() else None
    source, revision = source_of(name)
    try:
        return Path(cached_file(source, file, revision=revision))
    except OSError:
        return None


def weight_files(name: str) -> list[Path]:
    """Return the weight files that transformers will load. Shards come after their index."""
    first = next(filter(None, (find_file(name, file) for file in _WEIGHTS)), None)
    shards = []
    if first and first.suffix == ".json":
        with suppress(ValueError, KeyError):  # the loader reports a broken index
            shards = sorted(set(read_json(first)["weight_map"].values()))
    return list(filter(None, [first, *(find_file(name, shard) for shard in shards)]))


def weight_names(name: str) -> list[str]:
    return list(_weights(name))


def read_weights(name: str, wanted: Callable[[str], object]) -> dict[str, Tensor]:
    return {key: read().clone() for key, read in _weights(name).items() if wanted(key)}


def _weights(name: str) -> dict[str, Callable[[], Tensor]]:
    found: dict[str, Any] = {}
    for path in weight_files(name):
        with path.open("rb") as file:
            opening = file.read(24)
        require(
            not opening.startswith(b"version https://git-lfs"),
            f"{path} is a Git LFS pointer, and not the weights. Run `git lfs pull` in its folder.",
        )
        try:
            if path.suffix == ".safetensors":
                opened: Any = safe_open(path, "pt")
                found |= {key: lambda o=opened, k=key: o.get_tensor(k) for key in opened.keys()}  # noqa: SIM118
            elif path.suffix == ".bin":  # only the newer layout, a zip file, can be mapped
                tensors = torch.load(path, "cpu", weights_only=True, mmap=opening[:2] == b"PK")
                found |= {key: lambda t=tensor: t for key, tensor in tensors.items()}
        except Exception as error:  # each file format fails with an exception class of its own
            reason = str(error).strip().partition("\n")[0]
            raise UserError(f"{path} is damaged, or holds no weights: {reason}") from error
    return found
