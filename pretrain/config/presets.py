"""The bundled presets."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from pretrain.errors import require, require_choice
from pretrain.masking.strategy import Strategy
from pretrain.settings import declarations, validated

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries conf/ inside the package; a checkout has it alongside.
CONFIG_FOLDER = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

# Either says how much a walk masks, so setting one sets aside the preset's other.
DISPLACES = {"rate": "start_probability", "start_probability": "rate"}


def masking_presets() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in CONFIG_FOLDER.glob("masking/*.yaml")))


def load_strategy(name: str, **changes: Any) -> Strategy:
    """Load `masking=name` without Hydra, which is why these presets have no defaults lists."""
    require_choice("The strategy", name, masking_presets())
    known = list(declarations(Strategy))
    for key in changes:
        close = get_close_matches(key, known, n=1) or known
        require(key in known, f"There is no setting {key}. Try {', '.join(close)}.")
    preset = yaml.safe_load((CONFIG_FOLDER / "masking" / f"{name}.yaml").read_text("utf-8"))
    displaced = {other: None for one, other in DISPLACES.items() if changes.get(one) is not None}
    paths = {key: str(value) for key, value in changes.items() if isinstance(value, Path)}
    return validated(Strategy, preset | displaced | changes | paths, "masking.")
