"""How a setting is declared, with its type, range, default and description.

The checks, `--help`, the reference in the docs and a folder's record all read these declarations.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import MISSING, asdict, field, fields, is_dataclass
from enum import Enum, auto
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, cast, dataclass_transform

from pydantic import ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic.dataclasses import dataclass

from pretrain.errors import UserError

T = TypeVar("T")

REQUIRED: Any = MISSING  # the default of a setting that a preset or a rule must fill


class Role(Enum):
    """What a setting means for a job that is resumed."""

    RESULT = auto()  # It changes the result, so it must stay as it was.
    LOCATION = auto()  # It names a file, which may move as long as its content stays.
    ADJUSTABLE = auto()  # It may change. Unless it is typed, it keeps its stored value.
    PER_CALL = auto()  # It is never stored.


class Range(NamedTuple):
    """The numbers that a setting allows. In a list or a mapping, it applies to each value."""

    lowest: float
    highest: float
    open_below: bool = False
    open_above: bool = False

    def allows(self, number: float) -> bool:
        above = number > self.lowest if self.open_below else number >= self.lowest
        below = number < self.highest if self.open_above else number <= self.highest
        return above and below

    def __str__(self) -> str:
        return (
            f"{'above' if self.open_below else 'at least'} {written(self.lowest)} and "
            f"{'under' if self.open_above else 'at most'} {written(self.highest)}"
        )


# These limits are what a 64-bit integer and a float32 hold with room to spare.
COUNT, REAL = Range(1, 10**18), Range(0, 1e30)
SHARE, SHARE_UNDER_ONE = Range(0, 1), Range(0, 1, open_above=True)


class Declaration(NamedTuple):
    default: Any
    description: str
    range: Range | None
    role: Role
    shown_default: str | None  # in words, where the default follows a preset or the machine
    type: Any = None


def setting(
    default: Any,
    description: str,
    range: Range | None = None,
    role: Role = Role.RESULT,
    shown_default: str | None = None,
) -> Any:
    """Declare a field of a settings group."""
    metadata = {"declared": Declaration(default, description, range, role, shown_default)}
    if default is REQUIRED:
        return field(metadata=metadata)
    return field(default_factory=lambda: copy(default), metadata=metadata)


def subgroup(group: type) -> Any:
    return field(default_factory=group)


@dataclass_transform(kw_only_default=True, frozen_default=True)
def settings_group(cls: type[T]) -> type[T]:
    """Make a subclass of `Settings` a frozen dataclass that checks its values."""
    config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)
    return cast(type[T], dataclass(cls, frozen=True, kw_only=True, config=config))


class _OutOfRange(ValueError):
    pass


@settings_group
class Settings:
    """The base class of every group of settings."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _check_range(cls, given: Any, convert: Any, info: ValidationInfo) -> Any:
        declared = declarations(cls).get(str(info.field_name))
        value = convert(given)
        if declared and declared.range and value is not None:
            if isinstance(given, bool):  # pydantic would take true for 1
                raise _OutOfRange("it must be a number")
            several = isinstance(value, list | dict)
            numbers = value.values() if isinstance(value, dict) else value if several else [value]
            if not all(map(declared.range.allows, numbers)):
                raise _OutOfRange(f"{'each' if several else 'it'} must be {declared.range}")
        return value

    def unused(self) -> dict[str, str]:
        """Return the settings that have no effect beside the others, each with the reason."""
        return {}


_declarations: dict[type, dict[str, Declaration]] = {}


class UnknownSetting(UserError):
    def __init__(self, key: str) -> None:
        super().__init__(f"There is no setting {key}.")
        self.key = key


def declarations(group: Any) -> dict[str, Declaration]:
    """Return the settings of a group and of its subgroups, by dotted key."""
    if group in _declarations:
        return _declarations[group]
    found = _declarations[group] = {}
    for each in fields(group):
        if is_dataclass(each.type):
            found |= {f"{each.name}.{key}": one for key, one in declarations(each.type).items()}
        else:
            found[each.name] = each.metadata["declared"]._replace(type=each.type)
    return found


def validated(group: type[T], values: dict[str, Any], prefix: str = "") -> T:
    """Build a group from nested values, or raise a `UserError` that names the first mistake."""
    try:
        return group(**values)
    except ValidationError as error:
        raise _explained(error.errors()[0], group, prefix) from None


def _explained(mistake: Any, group: type, prefix: str) -> UserError:
    context, place = mistake.get("ctx", {}), ".".join(map(str, mistake["loc"]))
    if isinstance(context.get("error"), UserError):
        return UserError(str(context["error"]))
    if mistake["type"] == "unexpected_keyword_argument":
        return UnknownSetting(prefix + place)
    # pydantic's place goes on into a list, or into each of a union's types.
    key = prefix + next((k for k in declarations(group) if f"{place}.".startswith(f"{k}.")), place)
    if mistake["type"] == "missing" or mistake["input"] is None:
        return UserError(f"{key} needs a value.")
    if mistake["type"] == "literal_error":
        advice = "choose from " + context["expected"].replace("'", "").replace(" or ", ", ")
    else:
        advice = str(context.get("error") or mistake["msg"].split(",")[0].replace("Input", "it"))
    return UserError(f"{key} is {repr(mistake['input'])[:80]}; {advice}.")


def values_of(settings: Settings, *roles: Role) -> dict[str, Any]:
    """Return the values of the settings in use that have one of the roles, by dotted key."""
    unused = settings.unused()
    return {
        key: attrgetter(key)(settings)
        for key, declared in declarations(type(settings)).items()
        if declared.role in roles and key not in unused
    }


def as_it_runs(settings: Settings) -> dict[str, Any]:
    """Return all settings as nested values, with null for each one that has no effect."""
    nested = asdict(settings)
    for key in settings.unused():
        set_value(nested, key, None)
    return nested


def defaults_of(group: type) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, declared in declarations(group).items():
        set_value(nested, key, None if declared.default is REQUIRED else copy(declared.default))
    return nested


def set_value(nested: dict[str, Any], key: str, value: Any) -> None:
    *groups, name = key.split(".")
    for group in groups:
        nested = nested.setdefault(group, {})
    nested[name] = value


def leaves(nested: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value that is not a mapping, with its dotted key."""
    for name, value in nested.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def written(number: float) -> str:
    return f"{number:,}" if abs(number) <= 10**12 else f"{number:.0e}".replace("+", "")
