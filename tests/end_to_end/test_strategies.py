import pytest

from pretrain.config.presets import masking_presets
from tests.support import CHINESE, series, summary

REPORTED = {
    "phrase": "Phrases",
    "entity": "Entities",
    "pmi": "Collocations",
    "similar_word": "Similar words",
    "whole_word": "Words",
}


@pytest.mark.parametrize("language", ["English", "Chinese"])
@pytest.mark.parametrize("name", masking_presets())
@pytest.mark.slow
def test_every_preset_trains_with_no_other_file(pretrain, small, tmp_path, name, language):
    data = [f"data.train={CHINESE}"] if language == "Chinese" else []
    sizes = ["train.batch_size=32", "train.steps=4", "train.eval_rows=2"]
    shown = pretrain("train", *small, *data, *sizes, f"masking={name}", "run.dir=run").out
    rate = {"mask_only": 0.4, "decaying": 0.225, "mass": 0.5, "modernbert": 0.3}.get(name, 0.16)
    assert summary(tmp_path / "run")["mask_rate"] == pytest.approx(rate, abs=0.03)
    assert f"Masking        {name}" in shown and f"\n{REPORTED.get(name, 'Rate')} " in shown


@pytest.mark.slow
def test_a_schedule_is_logged_and_goes_on_after_a_resume(pretrain, small, tmp_path):
    asked = ["train", *small, "masking=decaying", "train.batch_size=64", "train.steps=3"]
    pretrain(*asked, "run.dir=run", "train.stop_after=1")
    pretrain(*asked, "run.dir=run")
    rates = series(tmp_path / "run", "train/mask_rate")
    assert list(rates.values()) == pytest.approx([0.3, 0.225, 0.15], abs=0.01)


def test_boundaries_are_found_once(pretrain, tmp_path):
    (tmp_path / "text.txt").write_text(f"{tmp_path}\n\n" + CHINESE.read_text("utf-8"), "utf-8")
    asked = ["prepare", "data.train=text.txt"]
    assert "Finding the words" in pretrain(*asked, "masking=whole_word").err
    again = pretrain(*asked, "masking=phrase", "data.max_length=64", "seed=1")
    assert "Finding the words" not in again.err and "Mining phrases" in again.err
    assert "Finding" not in pretrain(*asked, "masking=phrase").err


@pytest.mark.slow
def test_a_lexicon_may_move_between_a_stop_and_a_resume_but_not_change(pretrain, small, tmp_path):
    asked = ["train", *small, "masking=phrase", "run.dir=run"]
    (tmp_path / "a.txt").write_text("kneads dough\n")
    pretrain(*asked, "masking.lexicon=a.txt", "train.stop_after=2")
    (tmp_path / "a.txt").rename(tmp_path / "b.txt")
    (tmp_path / "a.txt").write_text("digs coal\n")
    for changed in (["masking.lexicon=a.txt"], []):
        assert "masking.lexicon has changed" in pretrain(*asked, *changed, fails=True).err
    assert "Resuming" in pretrain(*asked, "masking.lexicon=b.txt").err


@pytest.mark.slow
def test_a_source_that_finds_nothing_is_never_passed_over(pretrain, small, tmp_path):
    (tmp_path / "list.tsv").write_text("语言模型\t大模型\n", encoding="utf-8")
    for arguments, message in [
        (["masking=phrase", "masking.lexicon=list.tsv"], "No phrases from list.tsv"),
        (["masking=entity", "masking.annotations=spans"], "No entities from the records' field"),
        (["masking=entity", "masking.plain_words=false"], "No entities from capitalised"),
        (["masking=similar_word", "masking.synonyms=list.tsv"], "list.tsv gives no word"),
    ]:
        assert message in pretrain("train", *small, *arguments, fails=True).err
    assert "all but whole-word" in pretrain("prepare", *small, "masking=entity").err
