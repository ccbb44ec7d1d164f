"""A trained model's layers under a new vocabulary."""

from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoTokenizer

from tests.data.support import saved
from tests.model.test_families import TOKENIZERS, random_model
from tests.support import family_tokenizer, story, summary, weights

REPLACE = ["train", "model.from_pretrained=start", "tokenizer.replace=true", "data.train=a.txt"]
REPLACE += ["data.max_length=32", "train.steps=2", "train.batch_size=4"]


def started(folder, kind):
    tokenizer = None
    if "roberta" in kind:  # whose padding is 1, and whose positions follow from that
        tokenizer = deepcopy(family_tokenizer(TOKENIZERS[kind]))
        tokenizer.pad_token, tokenizer.unk_token = "[UNK]", "[PAD]"
    model, tokenizer = random_model(kind, tokenizer)
    for part in (model, tokenizer):
        part.save_pretrained(folder / "start")
    return model, tokenizer


def opened(name):
    return AutoModelForMaskedLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)


@pytest.mark.slow
def test_a_token_starts_from_its_pieces_or_else_from_the_text(pretrain, tmp_path):
    old, tokenizer = started(tmp_path, "bert")
    saved(tmp_path, "a.txt", story(30).replace("harbour", "гавань").replace("tower", "башня"))
    pretrain(*REPLACE, "train.learning_rate=0", "run.dir=run")
    model, new = opened("run/model")
    theirs, ours = (each.get_input_embeddings().weight for each in (old, model))
    assert len(ours) == len(new) != len(theirs)
    for word in ("the", "baker", "[MASK]"):
        pieces = tokenizer(word, add_special_tokens=False).input_ids
        assert_close(ours[new.convert_tokens_to_ids(word)], theirs[pieces].mean(dim=0))
    unread = ours[new.convert_tokens_to_ids(["гавань", "башня"])]
    assert unread.norm(dim=1).tolist() == pytest.approx(
        [theirs.norm(dim=1).median().item()] * 2, rel=0.2
    )
    assert torch.cosine_similarity(*unread, dim=0) < 0.9
    assert_close(model.bert.encoder.state_dict(), old.bert.encoder.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert", "modernbert", "xlm-roberta"])
def test_a_text_of_kept_tokens_has_the_states_that_it_had(pretrain, tmp_path, kind):
    old, tokenizer = started(tmp_path, kind)
    saved(tmp_path, "a.txt", story(30))
    pretrain(*REPLACE, "train.learning_rate=0", "run.dir=run")
    model, new = opened("run/model")
    ids = tokenizer(" the near the", add_special_tokens=False).input_ids
    before = old.base_model(torch.tensor([[tokenizer.cls_token_id, *ids, tokenizer.sep_token_id]]))
    assert_close(model.base_model(**new("the near the", return_tensors="pt"))[0], before[0])
    assert model(**new("the", "near", return_tensors="pt")).logits.shape[-1] == len(new)


@pytest.mark.slow
def test_it_resumes_exactly_on_pairs_of_ids(pretrain, trained, tmp_path):
    (tmp_path / "start").symlink_to(trained)
    rows = (f"{n % 7} {n % 11} {n % 5}\t{n % 11} {n % 13}\n" for n in range(300))
    saved(tmp_path, "a.txt", "".join(rows))
    asked = [*REPLACE, "data.columns=[text,text_pair]", "recipe=transfer"]
    assert "with untrained tokens" in pretrain(*asked, "run.dir=whole").out
    assert "shared_tokens_loss" in summary(tmp_path / "whole")
    pretrain(*asked, "run.dir=parts", "train.stop_after=1")
    pretrain("train", "run.dir=parts")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
