import json
import re
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from pytest import approx
from rich.cells import cell_len

from tests.support import CHINESE, FAMILIES, family_tokenizer, run, run_pretrain, word_tokenizer

SENTENCE = "挥剑的瞬间心却在哭泣"


@pytest.fixture
def rows(pretrain):
    def printed(*arguments):
        lines = pretrain("inspect", "format=jsonl", *arguments).out.splitlines()
        records = [json.loads(line) for line in lines]
        return {name: np.array([record[name] for record in records]) for name in records[0]}

    return printed


@pytest.fixture
def tokenizer(tmp_path):
    def saved(family="wordpiece"):
        family_tokenizer(family).save_pretrained(tmp_path / family)
        return f"tokenizer.name={family}"

    return saved


def units(rows):
    """The first row's tokens, grouped where they are always labelled together."""
    content = ~np.isin(rows["tokens"][0], ["[CLS]", "[SEP]", "[PAD]"])
    targets = (rows["labels"] != -100)[:, content]
    cuts = 1 + np.flatnonzero((targets[:, 1:] != targets[:, :-1]).any(axis=0))
    return ["".join(part).replace("##", "") for part in np.split(rows["tokens"][0, content], cuts)]


def check_the_sentence(rows, mask_id):
    assert units(rows) == ["挥剑", "的", "瞬间", "心", "却", "在", "哭泣"]
    shown, labels = (rows[name][rows["labels"] != -100] for name in ("input_ids", "labels"))
    assert [(shown == mask_id).mean(), (shown == labels).mean()] == approx([0.8, 0.1], abs=0.03)


@pytest.mark.slow
def test_chinese_words_stay_whole_with_no_other_setting(rows):
    check_the_sentence(rows(f"text={SENTENCE}", "masking=whole_word", "rows=1500"), mask_id=4)


@pytest.mark.slow
@pytest.mark.download
def test_chinese_words_stay_whole_under_chinese_bert(rows, hub_tokenizer):
    name = "google-bert/bert-base-chinese"
    plain = np.array(hub_tokenizer(name)(SENTENCE).input_ids)
    printed = rows(f"text={SENTENCE}", "masking=whole_word", f"tokenizer.name={name}", "rows=1500")
    check_the_sentence(printed, mask_id=103)
    labels = printed["labels"][:, : len(plain)]
    assert (labels == plain)[labels != -100].all()


def test_the_ngram_recipe_over_a_users_own_chinese_words(rows, tokenizer, tmp_path):
    (tmp_path / "词典 (1).txt").write_text("语言模型\n", encoding="utf-8")
    asked = ["text=我们使用语言模型来填空", "masking.unit=word", tokenizer(), "rows=200"]
    assert units(rows(*asked)) == ["我们", "使用", "语言", "模型", "来", "填空"]
    assert units(rows(*asked, "masking.dictionary=词典 (1).txt"))[2] == "语言模型"


@pytest.mark.parametrize("masking", ["phrase", "entity", "pmi"])
def test_a_lexicon_gives_the_units_and_an_edit_to_it_is_seen(rows, tokenizer, tmp_path, masking):
    asked = ["text=we saw new york city", f"masking={masking}", "masking.rate=0.9", tokenizer()]
    for phrase, unit in (("new york", "newyork"), ("york city", "yorkcity")):
        (tmp_path / "list.tsv").write_text(f"{phrase}\tplace\n")
        assert unit in units(rows(*asked, "masking.lexicon=list.tsv", "rows=300"))


def test_annotations_give_entities_beside_a_lexicons_phrases(rows, tokenizer, tmp_path):
    record = {"body": "a b c d e f", "names": [{"start": 2, "end": 5}]}
    (tmp_path / "rows.jsonl").write_text(json.dumps(record))
    (tmp_path / "list.txt").write_text("e f")
    data = ["data.train=rows.jsonl", "data.validation=rows.jsonl", "data.text_field=body"]
    sources = ["masking=ernie", "masking.annotations=names", "masking.lexicon=list.txt"]
    assert units(rows(*data, *sources, tokenizer(), "rows=200")) == ["a", "bc", "d", "ef"]


def test_a_synonym_file_gives_the_replacements(rows, tokenizer, tmp_path, corpus_file):
    (tmp_path / "groups.tsv").write_text("喜欢\t喜爱\t爱\t龘龘\n", encoding="utf-8")
    asked = ["text=喜欢", "masking=similar_word", "masking.synonyms=groups.tsv", tokenizer()]
    shown = rows(*asked, f"data.train={corpus_file}", "rows=500")["input_ids"][:, 1:3]
    similar = family_tokenizer("wordpiece").convert_tokens_to_ids(["喜", "爱"])
    assert (shown == similar).all(axis=1).mean() == approx(0.8, abs=0.07)
    assert shown.min() > 4


def test_jsonl_rows_are_those_that_the_trainer_gets(pretrain, rows, small, monkeypatch):
    from pretrain.training.trainer import Trainer

    asked, seen, step = [*small, "masking=ernie_stages", "masking.final_rate=0.4"], [], Trainer.step
    monkeypatch.setattr(
        Trainer,
        "step",
        lambda self, share, **_: seen.extend(share.micro_batches) or step(self, share),
    )
    pretrain("train", *asked)
    printed = rows(*asked, "rows=36")
    for name in ("input_ids", "labels", "position_ids"):
        assert (printed[name] == np.concatenate([batch[name] for batch in seen])).all()


def test_epoch_chooses_among_static_masks(rows, tokenizer):
    asked = [f"text={SENTENCE * 3}", "masking=static", "rows=1", tokenizer()]
    first, next_, again = (rows(*asked, f"epoch={n}")["labels"].tolist() for n in (2, 3, 12))
    assert first == again != next_


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_strategies_line_up_under_the_same_chinese_text(pretrain, tokenizer, family):
    asked = [f"text={SENTENCE}，训练BERT。", "masking=dynamic,whole_word,span", tokenizer(family)]
    lines = pretrain("inspect", *asked, "masking.rate=0.3", "rows=1").out.splitlines()
    blocks = [lines[i : i + 4] for i, line in enumerate(lines) if line.startswith("text ")]
    assert blocks and "set to 30.0%" in "".join(lines)

    def characters(line):
        found = re.finditer(r"[一-龥]|\\x..", line)  # a byte-level token can be part of a character
        return {cell_len(line[: match.start()]): match[0] for match in found}

    compared = 0
    for original, *others in blocks:
        assert [line.split()[0] for line in others] == ["dynamic", "whole_word", "span"]
        for line in others:
            assert cell_len(line) <= 80
            unchanged = characters(re.sub(r"[?=]\S+", lambda m: " " * cell_len(m[0]), line))
            assert unchanged.items() <= characters(original).items()
            compared += len(unchanged)
    assert compared > 10


def test_the_report_measures_rate_runs_and_corruption(pretrain, corpus_file):
    report = pretrain("inspect", f"data.train={corpus_file}", "masking=ngram_15").out
    assert re.search(r"Rate +1(4\.9|5\.0|5\.1)% of [\d,]+ tokens \(set to 15.0%\)", report)
    corruption = re.findall(r"(?:mask|random|kept) ([\d.]+)% \(set", report)
    assert list(map(float, corruption)) == approx([80, 10, 10], abs=0.7)
    runs = re.findall(r"^ +\d +([\d.]+)% #", report, re.MULTILINE)
    assert list(map(float, runs)) == approx([71, 20, 9], abs=1.5)


@pytest.mark.slow
def test_the_terminal_shows_colour_and_obeys_nothing_in_the_text(tmp_path, tokenizer):
    text = "text=[red]a[/red] \x1b]0;title\x07 \x1b[2J :smile: \u202e"
    asked = ["inspect", text, tokenizer("byte-level"), "masking=mask_only"]
    shown = run_pretrain(*asked, cwd=tmp_path, env={"FORCE_COLOR": "1", "TERM": "xterm"}).out
    assert re.search(r"\x1b\[[\d;]+m\[MASK\]", shown)
    plain = re.sub(r"\x1b\[[\d;]*m", "", shown)
    assert "\\x1b" in plain and not re.search("[\x00-\x09\x0b-\x1f\u202e]", plain)


def test_the_page_is_self_contained_and_holds_text_as_text(pretrain, tmp_path):
    attack = '<img/src=x/onerror="alert(1)">'
    tokenizer = word_tokenizer(["a"])
    tokenizer.add_tokens([attack])
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    asked = [f"text=a {attack} a", "tokenizer.name=tokenizer", "strategies=[ngram,decaying]"]
    outcome = pretrain("inspect", *asked, "format=html")
    page = (tmp_path / "runs/inspect.html").read_text(encoding="utf-8")
    assert outcome.out.strip() == page.strip() and "runs/inspect.html" in outcome.err

    parser, attributes, texts = HTMLParser(), set(), []
    parser.handle_starttag = lambda tag, pairs: attributes.update([tag, *dict(pairs)])
    parser.handle_data = texts.append
    parser.feed(page)
    assert attack in texts and "decaying, last step" in texts
    assert not attributes & {"script", "img", "link", "src", "href", "onerror"}


@pytest.mark.parametrize("text", ["これは日本語の文章です。", "ภาษาไทยไม่มีช่องว่าง"])
def test_text_whose_words_cannot_be_found_is_warned_of_every_time(pretrain, tokenizer, text):
    asked = ["inspect", f"text={text}", tokenizer("byte-level")]
    for _ in range(2):
        assert "Japanese, Thai" in pretrain(*asked, "masking=whole_word").err
    assert "Japanese" not in pretrain(*asked, "masking=dynamic").err
    assert "Warning" not in pretrain("inspect", f"data.train={CHINESE}", "masking=whole_word").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["format=pdf"], "choose from terminal, html, jsonl"),
        (["rows=0"], "rows is 0"),
        (["text= "], "text is empty"),
        (["masking=span,spam"], "masking/spam"),
        (["masking=span,pmi", "format=jsonl"], "one strategy"),
        (["masking=span,albert", "masking.lexicon=a.txt"], "would have no effect"),
        (["masking=phrase", "masking.lexicon=a.txt"], "there is no file a.txt"),
    ],
)
def test_mistakes_are_named(pretrain, arguments, message):
    assert message in pretrain("inspect", *arguments, fails=True).err


@pytest.mark.slow
def test_a_reader_that_stops_early_causes_no_error(tmp_path, corpus_file):
    command = '"$0" -m pretrain inspect format=jsonl rows=100000 "data.train=$1" | head -1'
    outcome = run(
        "bash", "-o", "pipefail", "-c", command, sys.executable, corpus_file, cwd=tmp_path
    )
    assert json.loads(outcome.out)["tokens"][0] == "[CLS]" and "Error" not in outcome.err
