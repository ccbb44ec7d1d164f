"""No value of a numeric setting ends in a traceback, which the `pretrain` fixture would raise."""

import random
import re
import shutil

import pytest

from pretrain.config.commands import SCHEMAS
from pretrain.errors import UserError
from pretrain.settings import declarations, defaults_of, set_value, validated
from tests.support import ROOT
from tests.tasks.support import task_folder

BEYOND = {int: [10**50, -(10**50), "9" * 5000], float: [1e300, -1e300, "inf", "nan", 10**400]}
ODD = {int: [-1, 0, 1, 10**9, 10**20], float: [-1, 0, 5e-324, 1e-12, 1 - 1e-16, 1, 1e20]}
PRESET_VALUES = {"model.layers": 1, "model.width": 8, "model.heads": 1, "train.learning_rate": 1}
PRESET_VALUES["masking.rate"] = 0.15
# What their largest values ask for is lawful, and takes long.
LENGTHY = re.compile(
    r"(finetune|compare) .*(steps|epochs|repeats)|(train|compare) train.batch_size|inspect rows"
    r"|.*(workers|layers|width)"
)


def settings_of(command):
    """Yield each numeric setting's command, name and kind, and how a value of it is written.

    Those that a command shares with `train` are tried there.
    """
    shared = declarations(SCHEMAS["train"]) if command in ("inspect", "compare") else {}
    for name, declared in declarations(SCHEMAS[command]).items():
        written = str(declared.type)
        if name not in shared and (found := re.search(r"\b(int|float)\b", written)):
            assert declared.range, f"{name} has no range"
            kind, form = (
                {"int": int, "float": float}[found[1]],
                "[{}]" if "list" in written else "{}",
            )
            yield command, name + ".bag_of_words" * ("dict" in written), kind, form


SETTINGS = [each for command in SCHEMAS if command != "prepare" for each in settings_of(command)]


def pytest_generate_tests(metafunc):
    if "form" in metafunc.fixturenames:
        is_whole = metafunc.config.getoption("--every-extreme")
        tried = SETTINGS if is_whole else random.Random(0).sample(SETTINGS, len(SETTINGS) // 2)
        metafunc.parametrize(("command", "name", "kind", "form"), tried, ids=lambda v: str(v)[:30])


@pytest.fixture
def every_extreme(request):
    return request.config.getoption("--every-extreme")


@pytest.fixture
def attempt(pretrain, small, trained, tmp_path):
    """Runs a command to its end, and returns its error message, if it has one."""
    task_folder(tmp_path / "task")
    model, task = "model.from_pretrained=run", f"task.train={next(tmp_path.glob('task/train.*'))}"
    short = [*small, "train.steps=2", "train.eval_rows=4", "model.width=8", "model.layers=1"]
    usual = {
        "train": [*short, "train.stop_after=2", "run.dir=out"],
        "inspect": small,
        "evaluate": [model, "pseudo_perplexity=true", "train.eval_rows=2", "run.dir=out"],
        "fill": [model, "text=The [MASK]"],
        "generate": ["model.from_pretrained=unilm", "text=The baker", "temperature=1"],
        "predict": [
            "model.from_pretrained=tuned",
            task.replace("task.train", "input"),
            "output=out.csv",
        ],
        "finetune": [model, task, "train.steps=2", "baselines=false", "run.dir=out"],
        "compare": [
            *short,
            "experiments=[ngram]",
            "seeds=[0]",
            task,
            "finetune.steps=1",
            "finetune.repeats=1",
            "finetune.probe=false",
            "run.dir=out",
        ],
    }

    def run(command, *changes):
        if command == "generate" and not (tmp_path / "unilm").exists():
            pretrain("train", *short, "+experiment=unilm", "run.dir=unilm")
        if command == "predict" and not (tmp_path / "tuned").exists():
            pretrain("finetune", *usual["finetune"], "run.dir=tuned")
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        asked = usual[command]
        if command == "train" and changes[0].startswith("train.epochs="):
            asked = [each for each in asked if not each.startswith("train.steps=")]
        if "epochs=" in changes[0] and command != "train":
            asked = [
                each for each in asked if each not in ("train.steps=2", "finetune.steps=1")
            ] + ["train.steps=2"] * (command == "compare")
        told = pretrain(command, *asked, *changes, fails=None).err
        assert not re.search(r"\w+Error: |Traceback", told), told  # as a comparison reports one
        return told.partition("Error: ")[2]

    return run


@pytest.mark.parametrize("command", [each for each in SCHEMAS if each != "prepare"])
def test_every_number_has_a_limit_that_is_refused_by_name(command):
    for _, name, kind, form in settings_of(command):
        for value in BEYOND[kind]:
            values, key = defaults_of(SCHEMAS[command]), name.removesuffix(".bag_of_words")
            for required, usual in PRESET_VALUES.items() if "masking" in values else ():
                set_value(values, required, usual)
            set_value(values, name, [value] if form == "[{}]" else value)
            with pytest.raises(UserError, match=f"^{key} is "):
                validated(SCHEMAS[command], values)


def test_a_number_too_long_for_hydra_is_refused_by_name(pretrain):
    assert "seed is a number of over" in pretrain("train", f"seed={'9' * 5000}", fails=True).err


@pytest.mark.slow
def test_extreme_values_within_the_range_run_or_are_refused(
    attempt, every_extreme, command, name, kind, form
):
    declared = declarations(SCHEMAS[command])[name.removesuffix(".bag_of_words")]
    values = [
        value for value in (*ODD[kind], declared.range.highest) if declared.range.allows(value)
    ]
    if not every_extreme:
        values = random.Random(f"{command} {name}").sample(values, 1)
    for value in values:
        if value <= 1 or not LENGTHY.fullmatch(f"{command} {name}"):
            attempt(command, f"{name}={form.format(value)}")


TOGETHER = {
    "masking.rate": [1e-9, 1],
    "masking.final_rate": [1e-9, 1],
    "masking.start_probability": [1e-9, 1],
    "masking.span_weights": ["[5e-324]", "[1e30,5e-324]", "[0,0,1e30]", f"[{'0,' * 300}1]"],
    "masking.gap": [1, 10_000],
    "masking.copies": [1, 10**18],
    "masking.max_targets": [1, 10**18],
    "data.max_length": [3, 5, 1024],
    "data.validation_share": [5e-324, 0.5],
    "data.max_documents": [1, 2],
    "tokenizer.vocab_size": [6, 10**6],
    "train.steps": [1, 10**12],
    "train.batch_size": [1],
    "train.learning_rate": [5e-324, 1e30],
    "train.weight_decay": [10**6],
    "train.max_grad_norm": [5e-324, 1e30],
    "train.warmup_share": [0, 1],
    "train.decay_share": [0, 1],
    "model.dropout": [1 - 1e-16],
    "model.heads": [1, 4],
    "objective.auxiliary.bag_of_words": [5e-324, 1e30],
    "seed": [-(10**40)],
}


@pytest.mark.slow
@pytest.mark.parametrize("experiment", sorted(p.stem for p in ROOT.glob("conf/experiment/*")))
def test_lawful_extremes_together_run_or_are_refused(attempt, every_extreme, experiment):
    chance = random.Random(experiment)
    for _ in range(60 if every_extreme else 1):
        names = chance.sample(sorted(TOGETHER), 4)
        changes = (f"{name}={chance.choice(TOGETHER[name])}" for name in names)
        attempt("train", f"+experiment={experiment}", *changes)


def test_what_no_machine_could_hold_is_refused_before_the_text_is_read(pretrain):
    for asked, cause in [
        (["model.layers=1000", "model.width=16384"], "billion parameters"),
        (["train.batch_size=1000000", "data.max_length=8192"], "tokens a step"),
    ]:
        assert cause in pretrain("train", "data.train=missing", *asked, fails=True).err
