"""Turning what users type into Hydra's override grammar.

Hydra refuses Chinese, brackets and commas unless they are quoted a second time, inside the shell's
quotes, and reads `007` as a number. Values that are paths or text are quoted here instead.
"""

import re
from pathlib import Path
from types import UnionType
from typing import get_args

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from pretrain.config.commands import SCHEMAS
from pretrain.config.presets import CONFIG_FOLDER, DISPLACES
from pretrain.config.train import BUDGETS, ONE_BUDGET
from pretrain.errors import require
from pretrain.settings import declarations

_HYDRAS_FLAGS = ("cfg", "info", "package")  # the others have a hyphen, or take no value
_GROUPED = r"""\[[^\]]*\]|'[^']*'|"[^"]*\""""
_ENTRY, _WORD = (re.compile(f"(?:{_GROUPED}|[^{between}])+") for between in (",", r"\s"))
_OVERRIDE = re.compile(r"(\+{0,2})([\w.]+)=(.*)", re.DOTALL)


def for_hydra(command: str, arguments: list[str]) -> list[str]:
    """Rewrite the arguments in Hydra's grammar.

    The overrides come out together, before the flags, since Hydra's parser needs them so.
    """
    arguments = list(map(_from_an_agent, arguments))
    if command == "cache":
        arguments = [f"action={each}" if each.isalpha() else each for each in arguments]
    sweeping = any(re.fullmatch(r"-m|--multirun|\+?sweep=.+", each) for each in arguments)
    flags = [argument for argument in arguments if not _OVERRIDE.fullmatch(argument)]
    typed = [match.groups() for match in map(_OVERRIDE.fullmatch, arguments) if match]
    if command == "inspect" and not sweeping:
        typed = [_side_by_side(*override) for override in typed]
    overrides = [_rewrite(command, prefix, key, value, sweeping) for prefix, key, value in typed]
    values = {key: value for _, key, value in typed}
    for one, other in DISPLACES.items():
        if values.get(f"masking.{one}", "null") != "null" and f"masking.{other}" not in values:
            overrides.append(f"masking.{other}=null")
    if command in ("train", "prepare", "inspect", "compare"):  # in finetune, steps outrank epochs
        overrides += _other_budgets_unset(values)
    deletions = [flag for flag in flags if re.match(r"~[\w.]+(=|$)|\+{0,2}[\w./@]+=", flag)]
    return [*overrides, *deletions, *(flag for flag in flags if flag not in deletions)]


def _from_an_agent(argument: str) -> str:
    """Accept `--key=value` and Python's `None`, which `wandb agent` writes."""
    match = _OVERRIDE.fullmatch(argument.removeprefix("--"))
    if not match or not argument.startswith("--") or match[2] in _HYDRAS_FLAGS:
        return argument
    return f"{match[1]}{match[2]}={'null' if match[3] == 'None' else match[3]}"


def _other_budgets_unset(values: dict[str, str]) -> list[str]:
    """Return the overrides with which a typed budget replaces a preset's."""
    typed = [key for key in BUDGETS if values.get(key, "null") != "null"]
    require(len(typed) < 2, f"{' and '.join(typed)} each say how long to train. {ONE_BUDGET}")
    return [f"{key}=null" for key in BUDGETS[1:] if typed and key not in values]


def _side_by_side(prefix: str, key: str, value: str) -> tuple[str, str, str]:
    """Turn `masking=a,b` into a list of strategies. Hydra would take it for a sweep."""
    if key == "strategies" or (key == "masking" and set(value) & set(",[")):
        return prefix, "strategies", f"[{value.strip('[]')}]"
    return prefix, key, value


def key_of(override: str) -> str:
    return override.lstrip("+~").partition("=")[0]


def _rewrite(command: str, prefix: str, key: str, value: str, sweeping: bool) -> str:
    require(key != "recipe.name", f"recipe.name is only a label. Type recipe={value}.")
    require(
        value != "null" or not (CONFIG_FOLDER / key).is_dir(),
        f"{key}=null chooses nothing. Name a preset, or leave it out for the default.",
    )
    declared = declarations(SCHEMAS[command]).get(key)
    kind = declared and declared.type
    kinds = get_args(kind) if isinstance(kind, UnionType) else (kind,)
    is_text = str in kinds or list[str] in kinds
    require(  # Hydra would fail on it before any range is checked
        is_text or not re.search(r"\d{300}", value.replace("_", "")),
        f"{key} is a number of over 300 digits, which is beyond every setting's range.",
    )
    if key in ("experiment", "data", "hardware", "sweep"):
        prefix = "+"
    elif key.startswith(("objective.auxiliary", "objective.options")):
        require(
            bool(value.strip("{ }")),
            f"{key}={value} changes no loss. To turn one off, give it a weight of 0, as in "
            "objective.auxiliary.bag_of_words=0.",
        )
        prefix = "++"  # whether or not the recipe has this loss
        value = value if value == "null" or _parsed(value) is not None else quoted(value)
    elif key == "experiments":
        value = f"[{','.join(quoted(_unquoted(entry)) for entry in _entries(value))}]"
    elif key == "text":
        # OmegaConf reads `${` as an interpolation, and halves the backslashes before it.
        value = quoted(re.sub(r"(\\*)\$\{", r"\1\1\\${", _unquoted(value)))
    elif value != "null":
        is_only_a_list = str not in kinds and (list[str] in kinds or list[int] in kinds)
        if is_only_a_list and not (sweeping or value.startswith("[")):
            value = f"[{value}]"
        if is_text and _unquoted(value) == value:
            value = _as_text(value, list[str] in kinds, sweeping)
    return f"{prefix}{key}={value}"


def _as_text(value: str, may_be_a_list: bool, sweeping: bool) -> str:
    if sweeping and (choice := re.fullmatch(r"choice\(([^\[].*)\)", value)):
        return _each_quoted(choice[1])
    if sweeping and ("],[" in value or value.startswith("choice([")):
        return value
    if may_be_a_list and re.fullmatch(r"\[.*\]", value) and not Path(value).exists():
        return f"[{_each_quoted(value[1:-1])}]" if value[1:-1].strip() else "[]"
    return _each_quoted(value) if sweeping else quoted(value)


def _entries(value: str) -> list[str]:
    """Split `experiments` into its entries, which have spaces, lists and quotes of their own."""
    inside = value.strip()[1:-1] if value.strip().startswith("[") else value
    return [entry.strip() for entry in _ENTRY.findall(inside) if entry.strip()]


def words_of(entry: str) -> list[str]:
    return _WORD.findall(entry)


def _each_quoted(values: str) -> str:
    return ",".join(_name(_unquoted(value.strip())) for value in values.split(","))


def _name(value: str) -> str:
    return value if value == "null" else quoted(value)


def quoted(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _unquoted(value: str) -> str:
    """Return the value inside the quotes, if the user has quoted it for Hydra already."""
    parsed = _parsed(value) if value.startswith(("'", '"')) else None
    return parsed if isinstance(parsed, str) else value


def _parsed(value: str) -> object:
    """Return what Hydra makes of a value, or None if it cannot read it."""
    try:
        return OverridesParser.create().parse_override(f"key={value}").value()
    except HydraException:
        return None
