import re
import shlex
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
import yaml
from write_reference import REFERENCE_BEGINS, reference

from pretrain.config.commands import SCHEMAS
from pretrain.config.presets import CONFIG_FOLDER, masking_presets
from pretrain.settings import declarations
from tests.support import ROOT, preset, resolved, run, series, summary


def composed(pretrain, *arguments, command="train"):
    return yaml.safe_load(pretrain(command, "--cfg", "job", *arguments).out)


@pytest.mark.slow
def test_help_and_cfg_answer_without_loading_torch(tmp_path):
    for arguments, expected in [
        (["--help"], "fill"),
        (["train", "--help"], "masking=NAME"),
        (["fill", "--help"], "top_k"),
        (["train", "+experiment=ngram", "--cfg", "job"], "start_probability: 0.15"),
    ]:
        shown = run(sys.executable, "-X", "importtime", "-m", "pretrain", *arguments, cwd=tmp_path)
        assert expected in shown.out
        assert "hydra" in shown.err and not re.search(r"\| +torch$", shown.err, re.MULTILINE)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("pretrain")
@pytest.mark.parametrize(
    "choice",
    [
        f"{path.parent.name}={path.stem}"
        for path in sorted(CONFIG_FOLDER.glob("*/*.yaml"))
        if path.parent.name not in ("accelerate", "masking", "sweep")
    ],
)
def test_every_preset_passes_the_checks(choice, finished_run):
    start = [f"model.from_pretrained={finished_run}"] * (choice == "recipe=embedding")
    assert choice.split("=")[1] in resolved("train", choice, *start)[0].presets.values()


@pytest.mark.parametrize("name", masking_presets())
def test_the_api_and_the_command_line_read_a_preset_alike(pretrain, name):
    for rate in ({}, {"rate": 0.3}):
        typed = [f"masking.{key}={value}" for key, value in rate.items()]
        printed = composed(pretrain, f"masking={name}", *typed)
        assert printed["masking"] == asdict(preset(name, **rate))


def test_the_command_line_outranks_the_experiment(pretrain):
    config = composed(pretrain, "+experiment=ngram", "masking=ngram_15", "model=mini")
    assert (config["masking"]["rate"], config["masking"]["start_probability"]) == (0.15, None)
    assert (config["model"]["layers"], config["model"]["width"]) == (4, 256)


@pytest.mark.parametrize(
    "value",
    ["语料(1).txt", "a, b=c.txt", "~/a[1].txt", "007", "1e3", "it's.txt", "C:\\new\\", "[x].txt"],
)
def test_paths_and_text_need_no_second_quoting(pretrain, value):
    assert composed(pretrain, f"data.train={value}")["data"]["train"] == value
    assert composed(pretrain, f"text={value}", command="fill")["text"] == value


def test_lists_hydra_quotes_and_null_still_work(pretrain):
    assert composed(pretrain, "data.train=[甲.txt, b(1).txt]")["data"]["train"] == [
        "甲.txt",
        "b(1).txt",
    ]
    assert composed(pretrain, "data.train='a b.txt'")["data"]["train"] == "a b.txt"
    assert composed(pretrain, "data.train=null")["data"]["train"] is None
    assert composed(pretrain, "run.dir=out/${seed}", "seed=3")["run"]["dir"] == "out/3"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.stpes=3", "no setting train.stpes. Did you mean train.steps?"),
        ("+train.stpes=3", "no setting train.stpes. Did you mean train.steps?"),
        ("++trian.steps=3", "no setting trian"),
        ("steps=3", "Did you mean train.steps?"),
        ("maskng=ngram", "Did you mean masking?"),
        ("masking=ngarm", "ngram_15"),
        ("recipe=clasic", "Available options in 'recipe'"),
        ("recipe.name=classic", "Type recipe=classic"),
        ("recipe=null", "Name a preset"),
        ("masking=null", "Name a preset"),
        ("objective.auxiliary={}", "give it a weight of 0"),
        ("train.optimiser=sgd", "choose from adamw, muon"),
        ("objective.auxiliary.bag=1", "choose from anchor, bag_of_words"),
        ("objective.auxiliary.bag_of_words=-1", "each must be at least 0"),
        ("+experiment=ngarm", "experiment/ngarm"),
        ("train.steps=many", "train.steps is 'many'; it should be a valid integer"),
        ("train.steps=true", "train.steps is True; it must be a number"),
        ("train.batch_size=null", "train.batch_size needs a value"),
        ("data.documents=pages", "data.documents is 'pages'; choose from auto, blocks, lines"),
        ("objective.options.bag_of_words.size=3", "no loss of that name with options"),
        ("train.steps=0", "train.steps is 0; it must be at least 1"),
        ("train.learning_rate=nan", "train.learning_rate is nan"),
        ("model.heads=3", "multiple of model.heads (3)"),
        ("data.encoding=klingon", "not a text encoding"),
        ("data.train=missing.txt", "nothing matches missing.txt"),
        ("data.train=", "give a file"),
        ("corpus.txt", "corpus.txt"),
        ("masking.unit=sentence", "choose from token, word"),
        ("masking.lexicon=phrases.txt", "would have no effect: it needs masking=phrase"),
        ("masking.rounding=up", "has no budget"),
    ],
)
def test_a_mistake_gets_a_short_message(pretrain, tmp_path, argument, message):
    outcome = pretrain("train", argument, fails=True)
    assert message in outcome.err
    assert "Traceback" not in outcome.err and "use +" not in outcome.err
    assert not outcome.out and not list(tmp_path.iterdir())


def test_an_unknown_command_lists_the_known_ones(pretrain):
    assert "prepare" in pretrain("trian", fails=True).err


def test_a_users_own_presets_are_used_and_checked(pretrain, small, tmp_path):
    folder = tmp_path / "mine/experiment"
    folder.mkdir(parents=True)
    (folder / "slow.yaml").write_text("# @package _global_\ntrain:\n  learning_rate: 1.0e-5\n")
    (folder / "typo.yaml").write_text("# @package _global_\ntrain:\n  learning_rat: 1.0e-5\n")

    pretrain("train", "+experiment=slow", "--config-dir", "mine", *small)
    (run_folder,) = tmp_path.glob("runs/slow-*")
    assert max(series(run_folder, "train/lr").values()) == 1e-5
    error = pretrain("train", "--config-dir", "mine", "+experiment=typo", fails=True).err
    assert "no setting train.learning_rat." in error


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        (["seed=0,1"], "runs/ngram-*"),
        (["seed=0,1", "run.dir=sweep"], "sweep/ngram-*"),
        (["seed=0,1", "run.dir=seed${seed}"], "seed[01]"),
    ],
)
@pytest.mark.slow
def test_each_job_of_a_multirun_has_its_own_folder(pretrain, small, tmp_path, arguments, pattern):
    pretrain("train", "--multirun", *small, *arguments)
    assert len({summary(folder)["eval_loss"] for folder in tmp_path.glob(pattern)}) == 2


def test_only_settings_that_change_the_result_change_the_folder(pretrain, small):
    pretrain("train", *small)
    faster = ["train.micro_batch_size=2", "train.log_every=3", "wandb.project=other"]
    assert "already finished" in pretrain("train", *small, *faster).err


def test_the_reference_in_the_docs_is_the_generated_one():
    page = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    assert page.partition(REFERENCE_BEGINS)[2] == reference()
    documented = set(re.findall(r"^\| `([\w.]+)`", reference(), re.MULTILINE))
    assert documented == {key for schema in SCHEMAS.values() for key in declarations(schema)}


@pytest.mark.parametrize("command", SCHEMAS)
def test_help_begins_with_an_example_that_composes_and_the_main_settings(pretrain, command):
    _, example, main, *_ = pretrain(command, "--help").out.split("\n\n")
    assert resolved(*shlex.split(example)[1:])
    assert 2 <= len(re.findall(r"^  \S+=", main, re.MULTILINE)) <= 10


@pytest.mark.parametrize(
    "arguments",
    [
        ["model.from_pretrained=run", "masking=pmi"],
        ["model.architecture=modernbert"],
        ["+experiment=unilm", "model=mini"],
    ],
)
@pytest.mark.usefixtures("trained")
def test_every_command_composes_the_same_settings(pretrain, arguments):
    trained, prepared, inspected = (
        composed(pretrain, *arguments, command=each) for each in ("train", "prepare", "inspect")
    )
    assert prepared == trained
    assert all(inspected[group] == trained[group] for group in trained.keys() - {"run"})


def test_cfg_job_prints_what_runs(pretrain, small, trained):
    asked = [*small, "model.from_pretrained=run", "masking=whole_word", "train.steps=1"]
    printed = composed(pretrain, *asked)
    assert (printed["recipe"]["name"], printed["train"]["learning_rate"]) == ("transfer", 1e-3)
    assert printed["model"]["layers"] is printed["tokenizer"]["vocab_size"] is None
    pretrain("train", *asked)
    printed["train"] |= {"micro_batch_size": 32, "workers": 0}  # these follow the device
    assert yaml.safe_load(Path(printed["run"]["dir"], "config.yaml").read_text()) == printed


@pytest.mark.parametrize(
    "line",
    [
        "train model.from_pretrained=run model.layers=4",
        "train model.from_pretrained=run tokenizer.vocab_size=5000",
        "train model.from_pretrained=run model.initialisation=stock",
        "train tokenizer.name=run tokenizer.cased=true",
        "train tokenizer.kind=characters tokenizer.vocab_size=99",
        "train data.validation=a.txt data.validation_share=0.2",
        "train data.mine_from=a.txt",
        "train masking=phrase masking.lexicon=a.txt data.mine_from=a.txt",
        "train model.embeddings_from=run model.initialisation=lsa",
        "train data.general=a.txt",
        "inspect masking=ngram,dynamic masking.synonyms=a.txt",
        "evaluate model.from_pretrained=run pseudo_rows=4",
        "evaluate model.from_pretrained=run data.weights=[1]",
        "finetune model.from_pretrained=run task.train=a.csv run.metric=auc",
        "finetune model.from_pretrained=run task.train=a.csv train.steps=5 train.epochs=2",
        "predict model.from_pretrained=run task.train=a.csv",
        "generate model.from_pretrained=run seed=3",
        "compare experiments=[ngram] finetune.epochs=2",
    ],
)
def test_a_typed_setting_that_would_have_no_effect_is_refused(pretrain, trained, tmp_path, line):
    told = pretrain(*line.split(), fails=True).err
    assert told.startswith(f"Error: {line.split()[-1].partition('=')[0]}") and "Leave it" in told
    assert list(tmp_path.iterdir()) == [trained]


def test_a_model_preset_is_refused_beside_a_model_of_another_shape(pretrain, trained):
    told = pretrain("train", "model.from_pretrained=run", "model=mini", fails=True).err
    assert "run brings its own shape" in told


def test_a_folder_is_named_by_what_was_typed():
    def folder(*arguments):
        return resolved("train", *arguments)[1].settings.run.dir

    assert folder("seed=1", "masking=span") == folder("masking=span", "seed=1", "train.log_every=3")
    assert folder("train.max_time=1m") == folder("train.max_time=60s")
    changes = ["seed=1", "model=mini", "data.train=a.txt", "~objective.auxiliary.bag_of_words"]
    assert len({folder(), *map(folder, changes)}) == len(changes) + 1


def test_the_recipe_is_named_in_the_summary_the_card_and_the_plan(pretrain, small, trained):
    assert summary(trained)["recipe"] == "transfer"
    assert "`transfer` recipe" in (trained / "model/README.md").read_text()
    further = ["train", *small, "model.from_pretrained=run", "recipe=classic"]
    assert "Recipe         classic, with adamw" in pretrain(*further).out


def test_a_loss_of_the_recipe_can_be_deleted_beside_other_runs(pretrain, small, tmp_path):
    (tmp_path / "run").mkdir()
    pretrain("train", *small, "~objective.auxiliary.bag_of_words", "run.dir=run")
    assert summary(tmp_path / "run")["recipe"] == "transfer"
    assert not any("bag_of_words" in key for key in summary(tmp_path / "run"))


@pytest.mark.parametrize("recipe", ["classic", "transfer"])
def test_auxiliary_losses_can_be_typed_as_a_mapping(pretrain, recipe):
    config = composed(pretrain, f"recipe={recipe}", "objective.auxiliary={bag_of_words:0.5}")
    assert config["objective"]["auxiliary"] == {"bag_of_words": 0.5}


def test_another_commands_group_is_not_suggested_for_itself(pretrain):
    told = pretrain("finetune", "recipe=classic", fails=True).err
    assert "There is no setting recipe" in told and "Did you mean recipe?" not in told


@pytest.mark.slow
def test_prepare_leaves_train_nothing_to_build(pretrain, small, tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(cache := tmp_path / "cache"))
    pretrain("prepare", *small)
    built = set(cache.glob("*/*/"))
    assert "Placing the vocabulary" not in pretrain("train", *small, "train.steps=1").err
    assert set(cache.glob("*/*/")) == built and (cache / "lsa").exists()
