"""The bundled presets."""

from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from pretrain.errors import require, require_choice
from pretrain.masking.strategy import Strategy

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# Either says how much a walk masks, so setting one sets aside the preset's other.
DISPLACES = {"rate": "start_probability", "start_probability": "rate"}


def masking_presets() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in CONFIG_FOLDER.glob("masking/*.yaml")))


def load_strategy(name: str, **changes: Any) -> Strategy:
    """`masking=name` without Hydra, which is why these files have no defaults lists."""
    require_choice("The strategy", name, masking_presets())
    known = [setting.name for setting in fields(Strategy)]
    for setting in changes:
        close = get_close_matches(setting, known, n=1) or known
        require(setting in known, f"There is no setting {setting}. Try {', '.join(close)}.")
    preset = yaml.safe_load((CONFIG_FOLDER / "masking" / f"{name}.yaml").read_text("utf-8"))
    displaced = {other: None for one, other in DISPLACES.items() if changes.get(one) is not None}
    named = {key: str(value) for key, value in changes.items() if isinstance(value, Path)}
    return Strategy(**preset | displaced | changes | named)
