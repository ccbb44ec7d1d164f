"""The fingerprint of a saved model, so that other weights are not taken for the old ones."""

from functools import cached_property
from pathlib import Path

from pretrain.cache.fingerprints import FileVersion
from pretrain.files import digest
from pretrain.model.hf_io import HEADS_FILE, load_config
from pretrain.model.saved_files import find_file, model_folder, weight_files
from pretrain.runs.record import model_fingerprint_name

_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model")  # and not its README


class ModelVersion:
    """A folder or a Hub id, as it is now."""

    def __init__(self, name: str) -> None:
        load_config(name)  # whose message says why there is no such model
        self._name, self._folder = name, model_folder(name)
        paths = sorted(self._folder.glob("*"))
        self.files = [FileVersion(p) for p in paths if p.is_file() and p.suffix in _SUFFIXES]

    @property
    def identity(self) -> object:
        """A folder's identity is the digests of all its files, and a Hub model's is its name."""
        return [file.digest for file in self.files] or self._name

    @cached_property
    def fingerprint(self) -> str:
        """The digest of its config and its weights, wherever they lie and whatever lies beside
        them.
        """
        known = {file.path: file for file in self.files}
        return digest([(known.get(path) or FileVersion(path)).digest for path in self._loaded()])

    @property
    def fingerprints(self) -> dict[str, object]:
        """The entries for the record of a job that reads it as `model.from_pretrained`."""
        setting = "model.from_pretrained"
        on_the_hub = {} if self.files else {model_fingerprint_name(setting): self.fingerprint}
        return {setting: self.identity, **on_the_hub}

    def _loaded(self) -> list[Path]:
        config, name = find_file(self._name, "config.json"), self._name
        heads = find_file(name, HEADS_FILE) if self._folder.is_dir() else None
        return list(filter(None, [config, *weight_files(name), heads]))
