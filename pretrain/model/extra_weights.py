"""What a starting model has beyond its masked language model, carried through to the export."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from huggingface_hub import snapshot_download
from torch import Tensor

from pretrain.errors import UserError
from pretrain.model.hf_io import Loaded, classifier_classes
from pretrain.model.saved_files import (
    find_file,
    model_folder,
    read_weights,
    source_of,
    weight_names,
)

_MODULES = "modules.json"
_BESIDE_THE_ENCODER, _BESIDE_THE_MODULES = "sentence_*_config.json", "config_sentence_*.json"
_POOLER = re.compile(r"(^|\.)pooler\.")  # which some classes drop without reporting it


@dataclass
class ExtraWeights:
    weights: dict[str, Tensor] = field(default_factory=dict)  # such as a pooler, or another head
    files: dict[str, bytes] = field(default_factory=dict)  # of a sentence-transformers model

    @classmethod
    def of(cls, name: str, loaded: Loaded) -> Self:
        prefix, own = f"{loaded.model.base_model_prefix}.", loaded.model.state_dict()
        # A bare encoder's weights get the prefix that the rest of them now have.
        added = "" if any(key.startswith(prefix) for key in weight_names(name)) else prefix
        unused = {key.removeprefix(prefix) for key in loaded.unused}

        def is_left_over(key: str) -> bool:
            modern_name = (
                key.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias")
            )
            is_unused = modern_name in unused or bool(_POOLER.search(key))
            return is_unused and added + key not in own and not key.endswith("position_ids")

        weights = {added + key: each for key, each in read_weights(name, is_left_over).items()}
        if classes := classifier_classes(loaded.model.config):
            loaded.model.config.carried_head = classes  # since saving renames the architecture
        return cls(weights, _sentence_transformers_files(name))

    def write_files(self, folder: Path) -> None:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)


def is_sentence_transformer(name: str) -> bool:
    return _list_of_modules(name) is not None


def _list_of_modules(name: str) -> Path | None:
    encoder = model_folder(name)
    root = encoder.parent if encoder.name.startswith("0_") else encoder
    listing = root / _MODULES if encoder.is_dir() else find_file(name, _MODULES)
    return listing if listing and listing.is_file() else None


def _sentence_transformers_files(name: str) -> dict[str, bytes]:
    """Return a sentence-transformers model's files, but for the encoder's, by exported path."""
    if (listing := _list_of_modules(name)) is None:
        return {}
    encoder, root = model_folder(name), listing.parent
    try:
        first, *others = modules = json.loads(listing.read_bytes())
        folders = [module["path"] for module in others]
        if not all(re.fullmatch(r"\w[\w.-]*", folder) for folder in folders):
            raise ValueError("a module lies outside the model's folder")
        first["path"] = ""
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{listing} is not a list of sentence-transformers modules: {error}"
        ) from None
    if not encoder.is_dir():
        patterns = [_BESIDE_THE_ENCODER, _BESIDE_THE_MODULES, *(f"{each}/*" for each in folders)]
        source, revision = source_of(name)
        root = encoder = Path(snapshot_download(source, revision=revision, allow_patterns=patterns))
    inside = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
    paths = {path.relative_to(root).as_posix(): path for path in inside}
    paths |= {
        p.name: p for p in (*encoder.glob(_BESIDE_THE_ENCODER), *root.glob(_BESIDE_THE_MODULES))
    }
    files = {name: path.read_bytes() for name, path in paths.items()}
    as_it_was = listing.read_bytes() if root == encoder else json.dumps(modules, indent=2).encode()
    return files | {_MODULES: as_it_was}
