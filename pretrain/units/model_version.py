"""The fingerprint of a saved model, so that other weights are not taken for the old ones."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from transformers.utils import cached_file

from pretrain.corpus.fingerprints import FileVersion
from pretrain.files import digest, read_json
from pretrain.model.hf_io import HEADS_FILE, load_config, model_folder

_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model")  # and not its README
# In the order in which transformers looks for them.
_WEIGHTS = [
    name + index
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
]


class ModelVersion:
    """A folder or a Hub id, as it is now."""

    def __init__(self, name: str) -> None:
        load_config(name)  # whose message says why there is no such model
        self._name, self._folder = name, model_folder(name)
        paths = sorted(self._folder.glob("*"))
        self.files = [FileVersion(p) for p in paths if p.is_file() and p.suffix in _SUFFIXES]

    @property
    def identity(self) -> object:
        """A folder by all its files, and a Hub id by its name. Stored jobs are named by this."""
        return [file.digest for file in self.files] or self._name

    @cached_property
    def fingerprint(self) -> str:
        """Of its config and its weights, wherever they lie and whatever lies beside them."""
        known = {file.path: file for file in self.files}
        return digest([(known.get(path) or FileVersion(path)).digest for path in self._loaded()])

    def _loaded(self) -> Iterator[Path]:
        names = ["config.json"]
        if weights := next(filter(None, map(self._find, _WEIGHTS)), None):
            names.append(weights.name)
            with suppress(ValueError, KeyError):  # the loader reports a broken index
                if weights.suffix == ".json":
                    names += sorted(set(read_json(weights)["weight_map"].values()))
        yield from filter(None, map(self._find, names + [HEADS_FILE] * self._folder.is_dir()))

    def _find(self, name: str) -> Path | None:
        if self._folder.is_dir():
            return self._folder / name if (self._folder / name).is_file() else None
        try:
            return Path(cached_file(self._name, name))
        except OSError:
            return None
