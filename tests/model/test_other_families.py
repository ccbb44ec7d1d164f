"""Families without a fast path, which train through their own `forward`."""

import pytest
import torch
from check_families import TOKENIZER, WORDS, both_losses, check, small_model
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoTokenizer, EsmTokenizer, RoFormerTokenizer

from pretrain.model.own_forward import sees_padding
from pretrain.tokenization.backend import text_tokenizer
from pretrain.tokenization.saved import load_tokenizer
from tests.data.support import saved
from tests.support import on_ranks, series, summary, weights

pytestmark = pytest.mark.slow
SEE_PADDING = ["convbert", "fnet", "funnel", "mobilebert"]
OTHERS = ["albert", "deberta", "deberta-v2", "electra", "esm", "longformer", "mpnet", "roformer"]


@pytest.mark.parametrize("family", OTHERS + SEE_PADDING)
def test_packed_rows_have_the_loss_and_gradients_of_their_documents_alone(family):
    model = small_model(family)
    assert sees_padding(model, whatever_it_is=True) == (family in SEE_PADDING)
    ours, theirs = both_losses(model)
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-5)
    parameters = [each for each in model.parameters() if each.requires_grad]
    gradients = (
        torch.autograd.grad(each, parameters, materialize_grads=True) for each in (ours, theirs)
    )
    assert_close(*gradients, rtol=1e-2, atol=1e-4)


@pytest.mark.usefixtures("pretrain")
@pytest.mark.parametrize("family", [*OTHERS, "funnel"])
def test_each_trains_and_resumes_to_the_same_weights(family, tmp_path):
    check(family)
    assert weights(tmp_path / "whole") == weights(tmp_path / "parts")
    assert (
        summary(tmp_path / "whole")["eval_loss"] != summary(tmp_path / "whole")["initial_eval_loss"]
    )


@pytest.fixture
def start(tmp_path):
    def made(family, tokenizer=TOKENIZER):
        for part in (small_model(family), tokenizer):
            part.save_pretrained(tmp_path / "start")
        lines = (" ".join(WORDS[n % 7 : n % 7 + 3 + n % 11]) for n in range(240))
        saved(
            tmp_path,
            "a.txt",
            "".join(f"{line}\n" + "\n" * (n % 3 == 0) for n, line in enumerate(lines)),
        )
        run = ["data.max_length=32", "train.steps=3", "train.batch_size=3", "train.log_every=1"]
        return ["train", "model.from_pretrained=start", "data.train=a.txt", *run]

    return made


def test_two_ranks_log_the_losses_of_one_though_some_weights_are_unused(pretrain, start, tmp_path):
    asked = [*start("longformer"), "masking=span", "train.micro_batch_size=1"]
    assert "the model's own forward" in pretrain(*asked, "run.dir=one").out
    on_ranks(2, *asked, "run.dir=two", cwd=tmp_path)
    for name in ("train/loss", "eval/loss"):
        assert series(tmp_path / "two", name) == pytest.approx(
            series(tmp_path / "one", name), abs=1e-4
        )


@pytest.mark.parametrize(
    ("family", "asked", "logged"),
    [
        ("albert", "objective=mlm_sop", "pair_loss"),
        ("mpnet", "objective=mlm_sbo", "boundary_loss"),
        ("longformer", "recipe=transfer", "bag_of_words_loss"),
        ("deberta-v2", "train.gradient_checkpointing=true", "loss"),
    ],
)
def test_other_losses_read_the_final_states(pretrain, start, tmp_path, family, asked, logged):
    pretrain(*start(family), asked, "train.steps=15", "train.learning_rate=3e-3", "run.dir=run")
    losses = series(tmp_path / "run", f"train/{logged}")
    assert min(losses[step] for step in range(11, 16)) < losses[1]


@pytest.mark.parametrize(
    ("family", "asked", "message"),
    [
        ("electra", "objective=unilm", "own forward, which takes none. It can take mlm, mlm_nsp"),
        ("mpnet", "objective=permutation", "needs an attention mask of its own"),
        ("mpnet", "objective=mlm_nsp", "mpnet has none. It can take mlm, mlm_sbo."),
        ("albert", "objective=mlm_sbo", "cannot take the boundary loss"),
        ("albert", "train.compile=true", "not available for albert"),
        ("reformer", "seed=0", "is a Reformer"),
    ],
)
def test_what_a_family_cannot_do_is_refused_before_step_1(
    pretrain, start, tmp_path, family, asked, message
):
    assert message in pretrain(*start(family), asked, "run.dir=run", fails=True).err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("family", ["esm", "roformer"])
def test_a_tokenizer_with_python_in_it_gives_its_own_ids(pretrain, start, tmp_path, family):
    if family == "esm":
        tokens = [
            "<cls>",
            "<pad>",
            "<eos>",
            "<unk>",
            "L",
            "A",
            "G",
            "V",
            "S",
            "E",
            ".",
            "-",
            "<null_1>",
            "<mask>",
        ]
        tokenizer = EsmTokenizer(str(saved(tmp_path, "vocab.txt", "\n".join(tokens))))
        text = "LAGV-SE.VVAGLLSEVAGSSLLAAGG VSJJ LA"
    else:
        tokens = [
            "[CLS]",
            "[PAD]",
            "[SEP]",
            "[UNK]",
            "[MASK]",
            "今天",
            "天气",
            "非常",
            "好",
            "。",
            "今",
            "天",
        ]
        tokenizer = RoFormerTokenizer(vocab={token: n for n, token in enumerate(tokens)})
        text = "今天天气非常好。天气好。"
    asked = start(family, tokenizer)
    saved(tmp_path, "a.txt", f"{text}\n\n" * 40)
    expected = tokenizer(text).input_ids
    assert (
        text_tokenizer(load_tokenizer(str(tmp_path / "start"))).encode(text).ids == expected[1:-1]
    )
    pretrain(*asked, "masking=whole_word", "run.dir=run")
    exported = AutoTokenizer.from_pretrained(tmp_path / "run/model")
    assert type(exported) is type(tokenizer) and exported(text).input_ids == expected
    saved(
        tmp_path,
        "task.csv",
        "text,label\n" + "".join(f"{text[:n]},{'ab'[n % 2]}\n" for n in range(2, 9)),
    )
    tuned = pretrain(
        "finetune", "model.from_pretrained=run", "task.train=task.csv", "train.steps=1"
    )
    assert "No pretraining" in tuned.out


OWN_CODE = """
import pathlib
from transformers import BertConfig, BertForMaskedLM

pathlib.Path("ran").touch()

class OwnConfig(BertConfig):
    model_type = "own"

class OwnModel(BertForMaskedLM):
    config_class = OwnConfig
"""


def test_a_models_own_code_runs_only_when_it_is_asked_for(pretrain, start, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    asked, config = [*start("bert"), "run.dir=run"], tmp_path / "start/config.json"
    classes = '{"AutoConfig": "own.OwnConfig", "AutoModelForMaskedLM": "own.OwnModel"}'
    stated = f'"model_type": "own", "auto_map": {classes}'
    config.write_text(config.read_text().replace('"model_type": "bert"', stated))
    saved(tmp_path, "start/own.py", OWN_CODE)
    assert "set model.trust_remote_code=true" in pretrain(*asked, fails=True).err
    assert not (tmp_path / "ran").exists()
    pretrain(*asked, "model.trust_remote_code=true", "train.stop_after=1")
    assert "own forward" in pretrain(*asked, "model.trust_remote_code=true").out
    model = AutoModelForMaskedLM.from_pretrained(tmp_path / "run/model", trust_remote_code=True)
    assert type(model).__name__ == "OwnModel"
