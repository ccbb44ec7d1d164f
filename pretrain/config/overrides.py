"""Turning what users type into Hydra's override grammar.

Hydra refuses Chinese, brackets and commas unless they are quoted a second time, inside the shell's
quotes, and reads `007` as a number. Values that are paths or text are quoted here instead.
"""

import re
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from pretrain.config.presets import CONFIG_FOLDER, DISPLACES
from pretrain.config.train import BUDGETS, ONE_BUDGET
from pretrain.errors import require
from pretrain.masking.strategy import SOURCES

_TEXT = "text"
_COLUMNS = ("data.columns", "task.columns")
_PATH_LISTS = (
    "data.train",
    "data.validation",
    "data.exclude",
    "data.mine_from",
    "tasks",
    *_COLUMNS,
)
_NAMES = (
    *(f"masking.{source}" for source in SOURCES),
    "data.encoding",
    "data.text_field",
    "input",
    "max_size",
    "model.embeddings_from",
    "model.from_pretrained",
    "older_than",
    "output",
    "output_prefix",
    "run.dir",
    "run.metric",
    "run.name",
    *(f"task.{field}_field" for field in ("text", "pair", "label", "tokens", "tags")),
    "task.encoding",
    "task.test",
    "task.train",
    "task.validation",
    "tokenizer.name",
    "tokenizer.new_words",
    "train.max_time",
    "train.schedule_from",
    "wandb.entity",
    "wandb.group",
    "wandb.project",
)
_HYDRAS_FLAGS = ("cfg", "info", "package")  # the others have a hyphen, or take no value
_GROUPED = r"""\[[^\]]*\]|'[^']*'|"[^"]*\""""
_ENTRY, _WORD = (re.compile(f"(?:{_GROUPED}|[^{between}])+") for between in (",", r"\s"))
_OVERRIDE = re.compile(r"(\+{0,2})([\w.]+)=(.*)", re.DOTALL)


def for_hydra(command: str, arguments: list[str]) -> list[str]:
    """Overrides come out together, after the flags: Hydra's parser takes them in one run only."""
    arguments = list(map(_from_an_agent, arguments))
    if command == "cache":
        arguments = [f"action={each}" if each.isalpha() else each for each in arguments]
    sweeping = any(re.fullmatch(r"-m|--multirun|\+?sweep=.+", each) for each in arguments)
    flags = [argument for argument in arguments if not _OVERRIDE.fullmatch(argument)]
    typed = [match.groups() for match in map(_OVERRIDE.fullmatch, arguments) if match]
    if command == "inspect" and not sweeping:
        typed = [_side_by_side(*override) for override in typed]
    overrides = [_rewrite(prefix, key, value, sweeping) for prefix, key, value in typed]
    values = {key: value for _, key, value in typed}
    for one, other in DISPLACES.items():
        if values.get(f"masking.{one}", "null") != "null" and f"masking.{other}" not in values:
            overrides.append(f"masking.{other}=null")
    if command in ("train", "prepare", "inspect", "compare"):  # in finetune, steps outrank epochs
        overrides += _other_budgets_unset(values)
    deletions = [flag for flag in flags if re.match(r"~[\w.]+(=|$)|\+{0,2}[\w./@]+=", flag)]
    return [*overrides, *deletions, *(flag for flag in flags if flag not in deletions)]


def _from_an_agent(argument: str) -> str:
    """`wandb agent` writes `--key=value`, and Python's `None`."""
    match = _OVERRIDE.fullmatch(argument.removeprefix("--"))
    if not match or not argument.startswith("--") or match[2] in _HYDRAS_FLAGS:
        return argument
    return f"{match[1]}{match[2]}={'null' if match[3] == 'None' else match[3]}"


def _other_budgets_unset(values: dict[str, str]) -> list[str]:
    """A typed budget replaces a preset's. Epochs and a time outrank its steps by themselves."""
    typed = [key for key in BUDGETS if values.get(key, "null") != "null"]
    require(len(typed) < 2, f"{' and '.join(typed)} each say how long to train. {ONE_BUDGET}")
    return [f"{key}=null" for key in BUDGETS[1:] if typed and key not in values]


def _side_by_side(prefix: str, key: str, value: str) -> tuple[str, str, str]:
    """`masking=a,b` lists strategies, which Hydra would take for a sweep or for a merge."""
    if key == "strategies" or (key == "masking" and set(value) & set(",[")):
        return prefix, "strategies", f"[{value.strip('[]')}]"
    return prefix, key, value


def _rewrite(prefix: str, key: str, value: str, sweeping: bool) -> str:
    require(key != "recipe.name", f"recipe.name is only a label. Type recipe={value}.")
    require(
        value != "null" or not (CONFIG_FOLDER / key).is_dir(),
        f"{key}=null chooses nothing. Name a preset, or leave it out for the default.",
    )
    require(  # on which Hydra fails before any range is checked
        key in (_TEXT, *_PATH_LISTS, *_NAMES) or not re.search(r"\d{300}", value.replace("_", "")),
        f"{key} is a number of over 300 digits, which is beyond every setting's range.",
    )
    if key in ("experiment", "data", "hardware", "sweep"):
        prefix = "+"
    elif key.startswith("objective.auxiliary"):
        require(
            bool(value.strip("{ }")),
            f"{key}={value} changes no loss. To turn one off, give it a weight of 0, as in "
            "objective.auxiliary.bag_of_words=0.",
        )
        prefix = "++"  # whether or not the recipe has this loss
    elif key == "experiments":
        value = f"[{','.join(_quoted(_unquoted(entry)) for entry in _entries(value))}]"
    elif key in _COLUMNS and value == "null":
        pass
    elif key in ("seeds", "tasks", *_COLUMNS) and not (sweeping or value.startswith("[")):
        return _rewrite(prefix, key, f"[{value}]", sweeping)
    elif key == _TEXT:
        # OmegaConf reads `${` as an interpolation, and halves the backslashes before it.
        literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", _unquoted(value))
        value = _quoted(literal)
    elif (
        sweeping
        and (choice := re.fullmatch(r"choice\((.*)\)", value))
        and key in (*_NAMES, "data.train")
    ):
        value = _each_quoted(choice[1])
    elif key in _PATH_LISTS + _NAMES and _unquoted(value) == value:
        if key in _PATH_LISTS and re.fullmatch(r"\[.*\]", value) and not Path(value).exists():
            if not (sweeping and "],[" in value):
                value = f"[{_each_quoted(value[1:-1])}]"
        else:
            value = _each_quoted(value) if sweeping else _name(value)
    return f"{prefix}{key}={value}"


def _entries(value: str) -> list[str]:
    """An entry of `experiments` is overrides, with spaces, lists and quotes of their own."""
    inside = value.strip()[1:-1] if value.strip().startswith("[") else value
    return [entry.strip() for entry in _ENTRY.findall(inside) if entry.strip()]


def words_of(entry: str) -> list[str]:
    return _WORD.findall(entry)


def _each_quoted(values: str) -> str:
    return ",".join(_name(_unquoted(value.strip())) for value in values.split(","))


def _name(value: str) -> str:
    return value if value == "null" else _quoted(value)


def _quoted(value: str) -> str:
    return QuotedString(value, Quote.single).with_quotes()


def _unquoted(value: str) -> str:
    """The value inside, if the user has quoted it for Hydra already."""
    if not value.startswith(("'", '"')):
        return value
    try:
        parsed = OverridesParser.create().parse_override(f"key={value}").value()
    except HydraException:
        return value
    return parsed if isinstance(parsed, str) else value
