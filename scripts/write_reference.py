"""Rewrite the tables in docs/configuration.md from the settings' declarations."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Literal, get_args, get_origin

from pretrain.cli.help import shown_default
from pretrain.config.commands import SCHEMAS
from pretrain.config.compose import PRETRAINING_COMMANDS
from pretrain.settings import Declaration, Role, declarations

REFERENCE_BEGINS = "<!-- What follows is written by: python scripts/write_reference.py -->\n"


def reference() -> str:
    """Return a table of settings for each command. A shared setting is listed with the first."""
    lines, listed = list[str](), list[tuple[str, Declaration]]()
    for command, schema in SCHEMAS.items():
        declared = declarations(schema).items()
        own = [each for each in declared if each not in listed]
        if not own:
            continue
        lines.append(f"\n### `{command}`\n")
        if shared := list(
            _shared(command, [key for key, each in declared if (key, each) in listed])
        ):
            lines.append(f"It also takes {', '.join(shared)}, as described above.\n")
        lines += ["| Setting | Default | Values | Meaning |", "|---|---|---|---|"]
        for key, each in own:
            mark = "" if each.role in (Role.RESULT, Role.LOCATION) else " *"
            default = each.shown_default or f"`{shown_default(each)}`"
            lines.append(f"| `{key}`{mark} | {default} | {_values(each)} | {each.description} |")
        listed += own
    return "\n".join(lines) + "\n"


def _shared(command: str, keys: list[str]) -> Iterator[str]:
    if command in PRETRAINING_COMMANDS and keys:
        of_train = declarations(SCHEMAS["train"])
        keys = [key for key in keys if key not in of_train]
        yield "the settings of `train`"
    for group, members in groupby(keys, key=lambda key: key.partition(".")[0]):
        names = list(members)
        is_whole = sum(
            key.startswith(f"{group}.") for key in declarations(SCHEMAS[command])
        ) == len(names)
        yield from [f"`{group}.*`"] if is_whole and len(names) > 2 else (f"`{n}`" for n in names)


def _values(declared: Declaration) -> str:
    if declared.range:
        return str(declared.range)
    kinds = (declared.type, *get_args(declared.type))
    choices = [each for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]
    return ", ".join(choices or (["true", "false"] if bool in kinds else []))


if __name__ == "__main__":
    page = Path(__file__).resolve().parent.parent / "docs/configuration.md"
    introduction = page.read_text("utf-8").partition(REFERENCE_BEGINS)[0]
    page.write_text(introduction + REFERENCE_BEGINS + reference(), "utf-8")
