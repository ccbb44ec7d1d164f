"""An exported model behaves the same everywhere, and differs from its source only where it must."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

from pretrain.files import read_json, write_json
from pretrain.model import saved_files
from pretrain.tokenization.saved import load_tokenizer
from tests.model import read_exports
from tests.support import PAIRS, PLACES, ROOT, family_tokenizer, on_ranks, run, word_tokenizer
from tests.tasks.support import task_folder

SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
WORDS = ["the", "near", ".", *PAIRS, *" ".join(PAIRS.values()).split(), *PLACES, "##s", "##er"]
TRANSFORMERS_4 = ["transformers==4.57.6", "huggingface-hub==0.36.0", "tokenizers==0.22.1"]


def saved_model(folder, family="bert", tokenizer=None, **options):
    tokenizer = tokenizer or word_tokenizer(WORDS)
    torch.manual_seed(0)
    shape = SHAPE | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(family, **shape, **options))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("bias"):
                weight.normal_()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def continued(pretrain, corpus_file, tmp_path):
    def train(source, *more):
        asked = [
            f"data.train={corpus_file}",
            "data.max_length=32",
            "train.steps=2",
            "train.eval_rows=2",
        ]
        pretrain("train", f"model.from_pretrained={source}", *asked, *more, f"run.dir={source}+")
        return Path(f"{source}+", "model")

    return train


def test_a_new_model_is_exported_with_the_usual_dropout(trained):
    config = read_json(trained / "model/config.json")
    assert config["hidden_dropout_prob"] == config["attention_probs_dropout_prob"] == 0.1


def test_a_continued_model_keeps_its_config_and_its_tokenizers_files(continued, tmp_path):
    source = saved_model(tmp_path / "source", hidden_dropout_prob=0.25)
    stated = read_json(source / "config.json") | {"own_key": 1, "_name_or_path": "/their/folder"}
    write_json(source / "config.json", stated)
    (source / "tokenizer.json").write_text(json.dumps(read_json(source / "tokenizer.json")))
    export = continued(source, "model.dropout=0.05")
    config = read_json(export / "config.json")
    del config["pretraining"], stated["_name_or_path"]
    assert config == stated
    assert (export / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {"tie_word_embeddings": False}),
        ("roberta", {"tie_word_embeddings": False}),
        ("deberta-v2", {"legacy": False}),
        ("deberta", {"legacy": False}),
    ],
)
def test_a_head_of_any_layout_survives_new_words(continued, pretrain, tmp_path, family, options):
    source = saved_model(tmp_path / "source", family, **options)
    ids = torch.tensor([[2, 5, 4, 6, 3]])
    before = AutoModelForMaskedLM.from_pretrained(source)(ids).logits
    stated = read_json(source / "config.json")
    write_json(source / "config.json", {k: v for k, v in stated.items() if k != "legacy"})
    pretrain("fill", f"model.from_pretrained={source}", "text=the [MASK]")
    (tmp_path / "terms.txt").write_text("bakers\nharpooneer\n")
    export = continued(source, "tokenizer.new_words=terms.txt", "train.learning_rate=0")
    model, report = AutoModelForMaskedLM.from_pretrained(export, output_loading_info=True)
    after = model(ids).logits
    assert not report["missing_keys"] and after.shape[-1] == before.shape[-1] + 2
    torch.testing.assert_close(after[..., :-2], before)
    assert "with untrained tokens" in pretrain("train", f"run.dir={export.parent}").out


@pytest.mark.slow
def test_an_untied_head_trains_on_two_ranks(corpus_file, tmp_path):
    source = saved_model(tmp_path / "source", tie_word_embeddings=False)
    asked = [f"model.from_pretrained={source}", f"data.train={corpus_file}", "train.steps=3"]
    assert "Held-out loss" in on_ranks(2, "train", *asked, cwd=tmp_path)


def test_extra_heads_load_from_a_hub_id_as_from_a_folder(continued, trained, tmp_path, monkeypatch):
    source = continued(trained, "objective=mlm_sbo")
    snapshot = tmp_path / f"hub/models--org--name/snapshots/{'a' * 40}"
    shutil.copytree(source, snapshot)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs/main").write_text(snapshot.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert saved_files.find_file("org/name", "config.json")
    export = continued("org/name", "objective=mlm_sbo", "train.learning_rate=0", "seed=1")
    assert (export / "heads.safetensors").read_bytes() == (
        source / "heads.safetensors"
    ).read_bytes()
    assert "base_model: org/name\n" in (export / "README.md").read_text()


def test_a_vocabulary_without_capitals_gets_lower_cased_text(continued, tmp_path):
    source = saved_model(tmp_path / "source")
    write_json(source / "tokenizer_config.json", {"do_lower_case": False})
    as_it_was = load_tokenizer(str(source), as_trained=True)
    assert as_it_was.tokenize("Baker") == ["[UNK]"]
    assert AutoTokenizer.from_pretrained(continued(source)).tokenize("Baker") == ["baker"]


def test_our_own_uncased_bpe_is_not_called_cased(pretrain, tmp_path):
    asked = [
        f"data.train={ROOT}/docs/samples/zh.txt",
        "tokenizer.kind=bpe",
        "tokenizer.vocab_size=400",
    ]
    pretrain(
        "train", *asked, "data.max_length=16", "model.width=32", "train.steps=1", "run.dir=own"
    )
    assert "cased" not in pretrain("fill", "model.from_pretrained=own", "text=今天[MASK]").err


@pytest.fixture(scope="session")
def transformers_4():
    """The folder of transformers 4.57, which is installed apart, once for each environment."""
    folder = Path(sys.prefix, TRANSFORMERS_4[0].replace("==", "-"))
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.partial")
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--upgrade"]
        done = subprocess.run(
            [*pip, "--target", partial, *TRANSFORMERS_4], capture_output=True, text=True
        )
        if done.returncode and "Failed to establish a new connection" in done.stderr:
            pytest.skip("no network: transformers 4 cannot be installed")
        assert not done.returncode, done.stderr
        partial.rename(folder)
    return folder


@pytest.mark.slow
@pytest.mark.download
def test_every_export_gives_the_same_ids_and_logits_under_transformers_4(
    pretrain, continued, small, tmp_path, transformers_4
):
    new = {
        "modern": "model.architecture=modernbert",
        "bpe": "tokenizer.kind=bpe",
        "cased": "tokenizer.cased=true",
    }
    for name, setting in new.items():
        pretrain("train", *small, "data.max_length=96", setting, f"run.dir={name}")
    task = task_folder(tmp_path / "task", "pairs")
    tuned = ["model.from_pretrained=cased", f"task.train={task}/train.jsonl", "baselines=false"]
    pretrain("finetune", *tuned, "train.steps=2", "run.dir=classifier")
    (tmp_path / "terms.txt").write_text("harpooneer\n")
    rope = {"local_rope_theta": 50.0, "global_rope_theta": 7.0, "initializer_range": 0.5}
    ids = dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 2)
    special = family_tokenizer.__wrapped__("wordpiece")
    special.add_special_tokens({"extra_special_tokens": ["[URL]"]})
    folders = [
        *(tmp_path / name / "model" for name in (*new, "classifier")),
        continued(
            saved_model(tmp_path / "bert", tokenizer=special), "tokenizer.new_words=terms.txt"
        ),
        continued(saved_model(tmp_path / "untied", tie_word_embeddings=False)),
        continued(saved_model(tmp_path / "rope", "modernbert", **rope, **ids)),
    ]
    env = {"PYTHONPATH": str(transformers_4)}
    printed = run(sys.executable, "-P", read_exports.__file__, *folders, cwd=tmp_path, env=env).out
    version, *theirs = json.loads(printed)
    assert version.startswith("4.57")
    for folder, old in zip(folders, theirs, strict=True):
        now = read_exports.read(folder)
        assert old.pop("logits") == pytest.approx(now.pop("logits"), abs=1e-4), folder
        assert old == now and now.get("by BertTokenizer", now["input_ids"]) == now["input_ids"], (
            folder
        )
    assert "by BertTokenizer" in theirs[3] and "Accuracy" in (folders[3] / "README.md").read_text()
