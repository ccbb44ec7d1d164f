"""The pages of `--help`, from the declarations of the settings."""

import json
import textwrap
from itertools import groupby
from typing import NamedTuple

from pretrain.config.commands import SCHEMAS
from pretrain.config.compose import PRETRAINING_COMMANDS
from pretrain.config.presets import CONFIG_FOLDER
from pretrain.settings import Declaration, declarations

_WIDTH, _KEY_WIDTH = 100, 36


class Command(NamedTuple):
    purpose: str
    example: str
    main_settings: str


_TEXT = "data.train data.text_field data.documents data.max_length tokenizer.vocab_size"
COMMANDS = {
    "train": Command(
        "prepare the text if needed, train, evaluate and export",
        "+experiment=ngram data.train=corpus.txt",
        "data.train data.text_field data.max_length model.from_pretrained train.steps "
        "train.max_time train.batch_size train.learning_rate seed run.dir",
    ),
    "prepare": Command(
        "build the vocabulary and the token cache only", "data.train=corpus.txt", _TEXT
    ),
    "inspect": Command(
        "show masked examples and measured statistics",
        "masking=ngram,span 'text=It was late, and the harbour was dark.'",
        "text data.train strategies rows format output",
    ),
    "evaluate": Command(
        "score a model under fixed masks",
        "model.from_pretrained=runs/mine data.validation=held_out.txt",
        "model.from_pretrained data.validation train.eval_rows pseudo_perplexity run.dir",
    ),
    "fill": Command(
        "show a model's top predictions for each [MASK] in a text",
        "model.from_pretrained=runs/mine 'text=one of [MASK] words'",
        "model.from_pretrained text top_k",
    ),
    "generate": Command(
        "continue a text with a unilm model",
        "model.from_pretrained=runs/mine 'text=It was late.'",
        "model.from_pretrained text max_tokens temperature",
    ),
    "finetune": Command(
        "train and score a classifier of sentences or words",
        "model.from_pretrained=runs/mine task.train=train.csv task.validation=dev.csv",
        "model.from_pretrained task.train task.validation task.kind task.text_field "
        "task.label_field train.epochs train.learning_rate baselines run.dir",
    ),
    "predict": Command(
        "write a classifier's prediction for each record of a file",
        "model.from_pretrained=runs/tuned input=new.csv output=predictions.csv",
        "model.from_pretrained input output task.text_field",
    ),
    "compare": Command(
        "train several strategies alike, and report how they differ",
        "'experiments=[ngram,dynamic,span]' data.train=corpus.txt task.train=train.csv",
        "experiments data.train task.train task.validation tasks seeds train.steps train.max_time "
        "jobs run.dir",
    ),
    "cache": Command(
        "list the cache's entries; `cache clean` removes them",
        "clean older_than=30d",
        "older_than max_size",
    ),
}
_PRESET_GROUPS = (
    "+experiment",
    "masking",
    "objective",
    "model",
    "recipe",
    "+data",
    "+hardware",
    "+sweep",
)
_FLAGS = """\
Flags:
  --cfg job         print the settings that would run, and stop
  --multirun        run every combination, as in seed=0,1,2
  --config-dir DIR  look in DIR for presets of your own"""


def usage() -> str:
    return "\n".join(
        [
            "usage: pretrain COMMAND [setting=value ...]\n",
            *(f"  {name:10}{command.purpose}" for name, command in COMMANDS.items()),
            f"\nExample: pretrain train {COMMANDS['train'].example}",
            "`pretrain COMMAND --help` lists a command's settings.",
        ]
    )


def command_help(name: str) -> str:
    command, declared = COMMANDS[name], declarations(SCHEMAS[name])
    main = command.main_settings.split()
    lines = [f"pretrain {name}: {command.purpose}.\n", f"  pretrain {name} {command.example}\n"]
    lines.append("Main settings, with their defaults:")
    for key in main:
        lines.append(_entry(f"{key}={shown_default(declared[key])}", declared[key].description))
    if name in PRETRAINING_COMMANDS:
        lines.append("\nPresets:")
        for group in _PRESET_GROUPS:
            presets = sorted(path.stem for path in CONFIG_FOLDER.glob(f"{group.strip('+')}/*.yaml"))
            lines.append(_entry(f"{group}=NAME", ", ".join(presets)))
    lines.append("\nOther settings, which docs/configuration.md describes:")
    others = sorted(
        (key.rpartition(".") for key in declared if key not in main), key=lambda k: k[0]
    )
    for group, keys in groupby(others, key=lambda key: key[0]):
        lines.append(_entry(f"{group}.NAME" if group else "", ", ".join(key[2] for key in keys)))
    return "\n".join([*lines, "", _FLAGS])


def _entry(key: str, text: str) -> str:
    indent = " " * _KEY_WIDTH
    wrapped = textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)
    if len(key) + 4 > _KEY_WIDTH:
        return f"  {key}\n{wrapped}"
    return f"  {key}".ljust(_KEY_WIDTH) + wrapped.lstrip()


def shown_default(declared: Declaration) -> str:
    if declared.shown_default:
        return f"({declared.shown_default})"
    default = declared.default
    return default if default and isinstance(default, str) else json.dumps(default)
