"""Taking folders out of what leaves the machine: a W&B record, or an exported model."""

import re
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from markupsafe import escape

from pretrain.settings import leaves

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")
_NAMES_A_MODEL = re.compile(
    r"from_pretrained|embeddings|tagger|tokenizer\.name|objective\.options|experiments|run\.name"
)
# An entry of a comparison, such as `ngram masking.lexicon=FILE`, has settings of its own.
_INNER_SETTING = re.compile(r"([\w.]+)=(.*?)(?=\s+\+*[\w.]+=|$)")


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and not Path(name).exists()


def file_name(path: str) -> str:
    """Return a path's last part, with either kind of separator."""
    return PureWindowsPath(path).name or "."


class FileNames:
    """A filter that replaces each path in a job's settings, wherever it turns up, by its name."""

    def __init__(self, settings: dict[str, Any]) -> None:
        paths = {path for key, value in leaves(settings) for path in _paths_in(key, value)}
        self._names = {
            spell(str(each)): spell(file_name(path))
            for path in paths
            for each in (path, Path(path), Path(path).expanduser(), Path(path).absolute())
            for spell in (str, lambda text: str(escape(text)))
            if re.search(r"[^/\\.~][/\\]|[/\\][^/\\]", str(each))
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._paths = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, value: Any) -> Any:
        """Return a text, or any nesting of lists and mappings, with names in place of paths."""
        if isinstance(value, dict):
            return {self(key): self(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        if isinstance(value, str):
            return self._paths.sub(lambda found: self._names[found[0]], value)
        return value


def _paths_in(key: str, value: object) -> Iterator[str]:
    for each in value if isinstance(value, list) else [value]:
        if not isinstance(each, str) or key.endswith("_field"):
            continue
        if key in ("experiments", "run.name") and (first := _INNER_SETTING.search(each)):
            yield from _paths_in(key, each[: first.start()].strip())
            for inner, typed in _INNER_SETTING.findall(each):
                yield from _paths_in(inner, typed)
            continue
        name = each.strip("'\"")
        is_dataset = name.startswith("hf:")
        name = name.split(":")[1] if is_dataset else name
        may_be_on_the_hub = is_dataset or _NAMES_A_MODEL.search(key)
        if re.search(r"[/\\]", name) and not (may_be_on_the_hub and is_hub_id(name)):
            yield name
