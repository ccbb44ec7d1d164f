"""Saving a model so that it behaves the same everywhere, under transformers 4 too."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from pretrain.files import read_json
from pretrain.model.architectures import architecture_of
from pretrain.model.hf_io import load_config
from pretrain.model.saved_files import find_file

_USUAL_DROPOUT = 0.1
_ALWAYS_STATED = ("model_type", "architectures", "dtype", "legacy")
# These would name a folder, or contradict what is saved now.
_OUTDATED = ("_name_or_path", "name_or_path", "num_labels", "_num_labels")
# transformers 4 reads ModernBERT's two rotary bases only from these keys.
_FLAT_ROPE_KEYS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}


@dataclass(frozen=True)
class ConfigSource:
    """The config that a model began with. An export differs from it only where the job had to."""

    stated: dict[str, Any] = field(default_factory=dict)  # as its file has it
    understood: dict[str, Any] = field(default_factory=dict)  # as transformers would write it
    dropouts: dict[str, float] = field(default_factory=dict)  # to export, whatever training used

    @classmethod
    def of_saved_model(cls, name: str) -> Self:
        config, path = load_config(name), find_file(name, "config.json")
        stated = read_json(path) if path else {}
        if stated.get("model_type", config.model_type) != config.model_type:
            stated = {}  # it describes another family
        dropouts = {rate: getattr(config, rate) for rate in architecture_of(config).dropouts}
        return cls(stated, json.loads(config.to_json_string()), dropouts)

    @classmethod
    def of_new_model(cls, config: Any) -> Self:
        """Pretraining does best without dropout, and whoever fine-tunes the model needs some."""
        rates = architecture_of(config).dropouts
        return cls(dropouts={rate: getattr(config, rate) or _USUAL_DROPOUT for rate in rates})

    def save(self, hf_model: Any, folder: Path, weights: dict[str, Tensor] | None = None) -> None:
        """Save the model's weights, or the given ones, with the config to export."""
        hf_model.save_pretrained(folder, state_dict=weights)
        saved = read_json(path := folder / "config.json") | self.dropouts
        config = self._changed_to(saved) if self.stated else saved
        for layers, key in _FLAT_ROPE_KEYS.items():
            if rope := (saved.get("rope_parameters") or {}).get(layers):
                config.setdefault(key, rope["rope_theta"])
        if "torch_dtype" in config:
            config["torch_dtype"] = saved["dtype"]
        path.write_text(json.dumps(config, indent=2, sort_keys=True) + "\n", encoding="utf-8")

    def _changed_to(self, saved: dict[str, Any]) -> dict[str, Any]:
        before = self.understood | self.dropouts
        dropped = {*_OUTDATED, *(before.keys() - saved.keys())}
        changed = {
            key: value
            for key, value in saved.items()
            if key in _ALWAYS_STATED or key not in before or before[key] != value
        }
        return {key: each for key, each in self.stated.items() if key not in dropped} | changed
