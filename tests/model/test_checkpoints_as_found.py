"""Checkpoints as people have them go in, and all that they hold comes out."""

import json
import shutil

import pytest
import torch
from check_families import TOKENIZER, WORDS, small_model
from safetensors.torch import load_file
from transformers import (
    AutoModel,
    AutoModelForMaskedLM,
    AutoModelForPreTraining,
    AutoModelForSequenceClassification,
    pipeline,
)

from pretrain.model.hf_io import load_model
from tests.data.support import saved

pytestmark = pytest.mark.slow
TRAIN = ["train", "data.train=a.txt", "data.max_length=32", "train.steps=2", "train.batch_size=2"]
START = "model.from_pretrained=start"
COMMANDS = [
    [*TRAIN, START],
    ["finetune", START, "task.train=task.csv", "train.steps=1"],
    ["evaluate", START, "data.validation=a.txt"],
    ["fill", START, "text=w1 [MASK]"],
]


@pytest.fixture
def start(tmp_path):
    saved(tmp_path, "a.txt", "w1 w2 w3\nw4 w5 w6 w7\nw8 w9\n\n" * 60)
    saved(
        tmp_path,
        "task.csv",
        "text,text_pair,label\n" + "".join(f"w1 w2,w{n},{'ab'[n % 2]}\n" for n in range(20)),
    )

    def made(family="bert", loader=AutoModelForPreTraining, **changes):
        config = small_model(family).config
        config.update(changes)
        for part in (loader.from_config(config), TOKENIZER):
            part.save_pretrained(tmp_path / "start")
        return tmp_path / "start"

    return made


def as_first_published(folder, **changes):
    """A pytorch_model.bin and a vocab.txt. A change to None removes the key."""
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    for name in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (folder / name).unlink()
    saved(folder, "vocab.txt", "\n".join(TOKENIZER.convert_ids_to_tokens(range(len(TOKENIZER)))))
    config = json.loads((folder / "config.json").read_text()) | changes
    saved(folder, "config.json", json.dumps({k: v for k, v in config.items() if v is not None}))


@pytest.mark.parametrize(
    ("family", "loader", "untouched"),
    [
        ("bert", AutoModelForPreTraining, ("pooler", "seq_relationship")),
        ("bert", AutoModel, ("pooler",)),
        ("bert", AutoModelForSequenceClassification, ("pooler", "classifier")),
        ("roberta", AutoModel, ("pooler",)),
        ("albert", AutoModelForPreTraining, ("pooler", "sop_classifier")),
        ("electra", AutoModelForPreTraining, ("discriminator",)),
        ("mpnet", AutoModel, ("pooler",)),
    ],
)
def test_weights_that_training_does_not_touch_come_out_as_they_went_in(
    pretrain, start, tmp_path, family, loader, untouched
):
    before = loader.from_pretrained(start(family, loader)).state_dict()
    asked = [*TRAIN, "recipe=classic"]  # since the others train the pooler
    pretrain(*asked, START, "run.dir=first", "train.stop_after=1")
    pretrain(*asked, START, "run.dir=first")
    pretrain(*asked, "model.from_pretrained=first", "run.dir=second")
    model, report = loader.from_pretrained(tmp_path / "second/model", output_loading_info=True)
    assert not report["missing_keys"]
    same = {name for name, each in model.state_dict().items() if each.equal(before[name])}
    assert {name for name in before if any(part in name for part in untouched)} <= same
    assert not any("word_embeddings" in name for name in same)


def test_a_published_pair_head_that_is_trained_comes_out_trained(pretrain, start, tmp_path):
    before = load_file(start() / "model.safetensors")["cls.seq_relationship.weight"]
    pretrain(*TRAIN, START, "objective=mlm_nsp", "run.dir=run")
    after = load_file(tmp_path / "run/model/model.safetensors")["cls.seq_relationship.weight"]
    assert after.equal(
        load_file(tmp_path / "run/model/heads.safetensors")["pair.classifier.weight"]
    )
    assert not after.equal(before)


@pytest.mark.parametrize("encoder", ["", "0_Transformer"])
def test_a_sentence_transformers_folder_comes_out_as_one(pretrain, start, tmp_path, encoder):
    shutil.move(start(loader=AutoModel), tmp_path / "moved")
    shutil.copytree(tmp_path / "moved", tmp_path / "start" / encoder)
    folders = [encoder, "1_Pooling", "2_Dense", "3_Normalize"]
    modules = [{"idx": n, "path": path, "type": "any"} for n, path in enumerate(folders)]
    saved(tmp_path, "start/modules.json", json.dumps(modules))
    names = [
        "1_Pooling/config.json",
        "2_Dense/model.safetensors",
        "config_sentence_transformers.json",
    ]
    for name in names:
        saved(tmp_path / "start", name, name)
    saved(tmp_path / "start" / encoder, own := "sentence_bert_config.json", own)
    assert "Recipe         embedding" in pretrain(*TRAIN, START, "run.dir=run").out
    assert all((tmp_path / "run/model" / name).read_text() == name for name in [*names, own])
    exported = json.loads((tmp_path / "run/model/modules.json").read_text())
    assert [module["path"] for module in exported] == ["", *folders[1:]]


@pytest.mark.download
def test_one_from_the_hub_does_too(pretrain, start, hub_tokenizer, tmp_path):
    hub_tokenizer(name := "sentence-transformers/all-MiniLM-L6-v2")
    pretrain(*TRAIN, f"model.from_pretrained={name}", "train.eval_rows=1", "run.dir=run")
    pooling = json.loads((tmp_path / "run/model/1_Pooling/config.json").read_text())
    assert pooling["pooling_mode_mean_tokens"] and (tmp_path / "run/model/modules.json").exists()
    assert "max_seq_length" in (tmp_path / "run/model/sentence_bert_config.json").read_text()


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": None, "architectures": None},
        {"model_type": None},
        {"model_type": "roberta", "architectures": ["RobertaForMaskedLM"]},
    ],
    ids=str,
)
def test_a_bert_whose_config_does_not_say_so_opens_in_every_command(
    pretrain, start, tmp_path, changes
):
    expected = pipeline("fill-mask", str(start()))("w1 [MASK]")[0]
    as_first_published(tmp_path / "start", **changes)
    shown = [
        pretrain(*command, *["run.dir=run"] * (command[0] == "train")).out for command in COMMANDS
    ]
    assert f"{expected['token_str']} " in shown[-1] and f"{expected['score']:.1%}" in shown[-1]
    assert AutoModelForMaskedLM.from_pretrained(tmp_path / "run/model").config.model_type == "bert"
    assert pipeline("fill-mask", str(tmp_path / "run/model")).tokenizer.tokenize("w1") == ["w1"]


@pytest.mark.parametrize("family", ["albert", "roberta"])
def test_berts_vocab_txt_serves_a_model_of_another_family(pretrain, start, family):
    as_first_published(start(family, AutoModelForMaskedLM))
    assert any(word in pretrain(*COMMANDS[-1]).out for word in WORDS[2:])


@pytest.mark.parametrize("family", ["deberta-v2", "megatron-bert", "roberta"])
def test_a_config_without_a_family_is_read_by_the_class_that_it_names(start, family):
    as_first_published(folder := start(family, AutoModelForMaskedLM), model_type=None)
    assert load_model(str(folder)).config.model_type == family


def test_pairs_need_no_second_segment_embedding(pretrain, start, tmp_path):
    start("roberta", AutoModelForMaskedLM, type_vocab_size=1)
    pretrain(*COMMANDS[1], "run.dir=run")
    classify = pipeline("text-classification", str(tmp_path / "run/model"))
    assert classify({"text": "w1", "text_pair": "w2"})["label"] in "ab"


def without(*names):
    return lambda folder: [(folder / name).unlink() for name in names]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (without("tokenizer.json", "tokenizer_config.json"), "has no tokenizer files"),
        (without("config.json"), "has no config.json"),
        (without("model.safetensors"), "no file named model.safetensors"),
        (lambda f: saved(f, "config.json", "{"), "config.json is not JSON"),
        (lambda f: saved(f, "model.safetensors", "version https://git-lfs"), "Git LFS pointer"),
        (lambda f: saved(f, "model.safetensors", "cut"), "model.safetensors is damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_every_command_names_the_same_cause(pretrain, start, damage, cause):
    damage(start())
    for command in COMMANDS:
        assert cause in pretrain(*command, fails=True).err
