import json
import math
import random

import pytest
import torch
import yaml
from pytest import approx
from safetensors.torch import load_file
from transformers import AutoModelForMaskedLM

from pretrain.objectives.base import OBJECTIVES, objective_named
from tests.support import on_ranks, results, series, summary, weights

WORDS = [f"w{letter}" for letter in "abcdefghij"]
QUICK = ["run.dir=run", "train.batch_size=16", "train.log_every=100", "train.eval_every=10000"]


def written(folder, document, count=600):
    """Overrides for a text whose documents are lists of sentences, each a list of words."""
    chance = random.Random(0)
    blocks = ("\n".join(map(" ".join, document(chance))) for _ in range(count))
    (folder / "text.txt").write_text("\n\n".join(blocks))
    return ["data.train=text.txt", "data.validation_share=0.3", "data.holdout=random", *QUICK]


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.slow
def test_each_objective_resumes_exactly_agrees_on_two_ranks_and_exports(
    pretrain, small, tmp_path, objective
):
    asked = ["train", *small, f"objective={objective}", "train.batch_size=5", "train.eval_rows=8"]
    shown = pretrain(*asked, "run.dir=one").out
    pretrain(*asked, "run.dir=parts", "train.stop_after=3")
    pretrain(*asked, "run.dir=parts")
    one, two = tmp_path / "one", tmp_path / "two"
    assert (weights(tmp_path / "parts"), results(tmp_path / "parts")) == (
        weights(one),
        results(one),
    )

    on_ranks(2, *asked, "run.dir=two", "train.micro_batch_size=2", cwd=tmp_path)
    assert summary(two)["world_size"] == 2
    for mine, theirs in zip(results(one), results(two), strict=True):
        assert mine == approx(theirs, abs=1e-4)

    _, report = AutoModelForMaskedLM.from_pretrained(one / "model", output_loading_info=True)
    assert all("pooler" in key for key in report.pop("unexpected_keys"))
    assert not any(report.values())
    assert ("means little" in shown) == (objective in ("permutation", "mass"))
    assert ("Own objective" in shown) == (objective != "mlm")
    for loss in objective_named(objective).own_losses[1:]:
        assert series(one, f"train/{loss.name}_loss")
        further = ["model.from_pretrained=one", "recipe=transfer", "train.learning_rate=0"]
        pretrain(*asked, "run.dir=more", *further)
        before, after = (
            load_file(tmp_path / run / "model/heads.safetensors") for run in ("one", "more")
        )
        torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.slow
def test_a_rank_without_rows_still_trains_the_extra_heads(small, tmp_path):
    for objective in ("unilm", "mlm_sbo"):
        asked = [f"objective={objective}", "train.batch_size=1", f"run.dir={objective}"]
        on_ranks(2, "train", *small, *asked, cwd=tmp_path)
        assert summary(tmp_path / objective)["steps"] == 6


@pytest.mark.parametrize("objective", [*OBJECTIVES, "leaky"])
@pytest.mark.slow
def test_no_objective_beats_chance_on_random_words(pretrain, small, tmp_path, objective):
    text = written(tmp_path, lambda chance: [chance.choices(WORDS, k=7) for _ in range(4)])
    # Plain masking that hides nothing shows that a leak would be found in this many steps.
    leaky = ["masking.mask_share=0", "masking.random_share=0"]
    chosen = leaky if objective == "leaky" else [f"objective={objective}"]
    pretrain("train", *small, *text, *chosen, "train.steps=120", "train.eval_rows=128")
    result, count = summary(tmp_path / "run"), len(WORDS)
    loss = result.get("objective_loss", result["eval_loss"])
    # A target that is not shown as [MASK] is itself at least half the time.
    right = 0.5 + 0.5 / count
    in_view = -right * math.log(right) - (1 - right) * math.log((1 - right) / (count - 1))
    hidden = 1 if objective in ("mlm", "permutation") else 0.8
    floor = hidden * math.log(count) + (1 - hidden) * in_view
    if objective == "unilm":
        floor -= 0.03  # the closing [SEP] can be foreseen
    assert (loss > floor - 0.12) == (objective != "leaky")
    assert result.get("boundary_loss", math.inf) > math.log(count) - 0.03


def one_topic(chance):
    return [[chance.choice(WORDS[:4])] * 3] * 2


def in_order(chance):
    return [[word] * 3 for word in sorted(chance.sample(WORDS, 2))]


@pytest.mark.parametrize(
    ("objective", "document", "enough"), [("mlm_nsp", one_topic, 0.8), ("mlm_sop", in_order, 0.9)]
)
@pytest.mark.slow
def test_the_pair_head_learns_what_can_be_learnt(
    pretrain, small, tmp_path, objective, document, enough
):
    asked = [*written(tmp_path, document), f"objective={objective}", "data.max_length=9"]
    pretrain("train", *small, *asked, "model.width=64", "train.steps=400")
    result = summary(tmp_path / "run")
    assert result["pair_accuracy"] > enough
    assert result["pair_negative_share"] == approx(0.53, abs=0.1)
    assert series(tmp_path / "run", "train/pair_accuracy")[400] > enough


@pytest.mark.slow
def test_a_unilm_model_copies_inputs_that_it_has_not_seen(pretrain, small, tmp_path):
    text = written(tmp_path, lambda chance: [chance.choices(WORDS, k=4)] * 2, count=2000)
    asked = ["+experiment=unilm", "masking.rate=0.3", "data.max_length=12", "model.width=64"]
    asked += ["train.learning_rate=3e-3", "recipe=classic", "train.optimiser=muon"]
    pretrain("train", *small, *text, *asked, "train.steps=600", "train.batch_size=32")
    chance, seen = random.Random(1), (tmp_path / "text.txt").read_text()
    inputs = [" ".join(chance.choices(WORDS, k=4)) for _ in range(14)]
    unseen = [each for each in inputs if each not in seen][:8]
    generate = ["generate", "model.from_pretrained=run"]
    assert [pretrain(*generate, f"text={each}").out.strip() for each in unseen] == unseen
    assert len(unseen) == 8

    sampled = [*generate, "text=wa", "mode=left_to_right", "temperature=1", "max_tokens=3"]
    outputs = [pretrain(*sampled, f"seed={seed}").out for seed in (0, 0, 1)]
    assert outputs[0] == outputs[1] != outputs[2] and len(outputs[0].split()) == 3
    assert "at most 12" in pretrain(*generate, "text=" + "wa " * 11, fails=True).err


def test_generate_writes_as_many_tokens_as_asked(pretrain, small):
    pretrain("train", *small, "+experiment=unilm", "run.dir=run")
    asked = ["model.from_pretrained=run", "text=The baker", "mode=left_to_right"]
    one, three = (pretrain("generate", *asked, f"max_tokens={n}").out.strip() for n in (1, 3))
    assert one and three.startswith(one) and len(three) > len(one)


def test_generate_refuses_other_models_and_permutation_refuses_corruption(pretrain, trained):
    error = pretrain("generate", "model.from_pretrained=run", "text=a", fails=True).err
    assert "not trained with objective=unilm" in error
    error = pretrain("train", "objective=permutation", "masking.mask_share=0.5", fails=True).err
    assert "corrupts nothing" in error


@pytest.mark.parametrize(
    ("asked", "objective", "masking"),
    [
        (["+experiment=bert"], "mlm_nsp", {"copies": 10}),
        (["+experiment=albert"], "mlm_sop", {"copies": 40}),
        (["+experiment=spanbert"], "mlm_sbo", {"selection": "cover"}),
        (["+experiment=xlnet"], "permutation", {"selection": "sweep", "mask_share": 0}),
        (["objective=mass"], "mass", {"selection": "fragment"}),
        (["objective=mass", "masking=span"], "mass", {"selection": "cover"}),
        (["+experiment=xlnet", "objective=mlm"], "mlm", {"mask_share": 0.8}),
    ],
)
def test_experiments_and_objectives_bring_their_masking(pretrain, asked, objective, masking):
    config = yaml.safe_load(pretrain("train", "--cfg", "job", *asked).out)
    assert config["objective"]["name"] == objective and masking.items() <= config["masking"].items()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_inspect_draws_the_attention_mask(pretrain, small, tmp_path, objective):
    asked = ["inspect", *small, f"objective={objective}", "rows=1"]
    shown = pretrain(*asked).out
    assert shown.count("Attention mask") == (4 if objective == "unilm" else 1)
    assert (" # . " in shown) == (objective in ("mlm", "permutation", "mass", "unilm"))
    pretrain(*asked, "format=html", "output=page.html")
    marks = shown[shown.index("Attention mask") :].split().count("#")
    assert (tmp_path / "page.html").read_text().count('<td class="attended">') == marks
    row = json.loads(pretrain(*asked, "format=jsonl").out)
    assert len(row["tokens"]) == len(row["labels"]) and "[MASK]" not in row["tokens"]
