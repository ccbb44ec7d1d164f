"""`data.exclude` and `data.skip_bad_records`."""

import json

import pytest

from pretrain.config.data import DataSettings
from pretrain.corpus.text import Text
from pretrain.errors import UserError
from tests.data.support import documents_in, saved
from tests.support import story

NAMES = ["a.txt", "b [1].txt", "notes.pdf", "test/c.txt", "train/d.txt", "train/old/e.txt"]


@pytest.mark.parametrize("source", ["data", "data/**/*.*"])
@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("a.txt", "a"),
        ("b [1].txt", "b"),
        ("[ab]*", "ab"),
        ("test", "c"),
        ("test/", "c"),
        ("old/*", "e"),
        ("train/**/*.txt", "de"),
        ("**/a.txt", "a"),
        ("./data/train", "de"),
        ("{folder}/data/test/c.txt", "c"),
        ("data*.txt.bak", ""),
    ],
)
def test_a_pattern_leaves_out_files_by_name_or_path(
    tmp_path, monkeypatch, source, pattern, left_out
):
    monkeypatch.chdir(tmp_path)
    for name in NAMES:
        saved(tmp_path / "data", name, name.rpartition("/")[2][0])
    patterns = ["*.pdf", pattern.format(folder=tmp_path)]
    assert set("abcde") - set(documents_in(source, exclude=patterns)) == set(left_out)


def test_a_file_that_is_left_out_can_be_held_out(pretrain, tmp_path):
    saved(tmp_path, "data/a.txt", story(20))
    saved(tmp_path, "data/dev.txt", story(5, seed=1))
    asked = ["prepare", "data.train=data", "data.validation=data/dev.txt"]
    outcome = pretrain(*asked, "data.exclude=[dev*,*.md]")
    assert "from 20 documents" in outcome.out and "from 5 documents" in outcome.out
    assert "no file matches *.md" in outcome.err and "not held out" not in outcome.err
    assert "leaves no file of data" in pretrain(*asked, "data.exclude=*", fails=True).err


BROKEN = {
    "a.jsonl": (
        b'{"text": "a"}\n{"text": "cut\n[1]\n{"text": 7}\n{"text": "\xff"}\n{"text": "b"}',
        4,
    ),
    "a.json": (b'[{"text": "a"},\n7,\n{"text": "\xff"},\n"b"]', 2),
    "a.csv": (b'id,text\n1,a\n2,x, y\n3,"x\n\xff"\n4,cut\nin two\n5,"op"en\n6,b\n', 4),
    "b.csv": (b"id,text,label\n1,a,x\n2,cut\nin two,x\n3,b,x\n", 1),
    "a.tsv": (b"text\tlabel\na\t1\nx\ty\t0\n\xff\t1\nb\t0", 2),
    "a.txt": (b"a\n\xff\xfe\n\n\x00\n\nb\n", 2),
    "a.fasta": (b">1\na\n>2\nACGT\nAC#T\nACGT\n>3\nAC\xff\n>4\nb\n", 2),
    "wiki_00": (
        b'<doc id="1">\na\n</doc>\nx\ny\n<doc id="2">\n\xff\n</doc>\n'
        b'<doc id="3">\nx\n<doc id="4">\nb\n</doc>',
        3,
    ),
}


@pytest.mark.parametrize("name", BROKEN)
def test_up_to_so_many_broken_records_are_skipped_whole(tmp_path, name):
    content, count = BROKEN[name]
    path = saved(tmp_path, name, content)
    assert documents_in(path, skip_bad_records=count) == ["a", "b"]
    for fewer in {0, count - 1}:
        with pytest.raises(UserError, match=rf"(?s){name}, line \d.*data\.skip_bad_records="):
            documents_in(path, skip_bad_records=fewer)


def test_the_limit_is_for_all_files_together(tmp_path):
    for name in "ab":
        saved(tmp_path, f"{name}.jsonl", '{"text": "a"}\n{')
    with pytest.raises(UserError, match=r"(?s)b\.jsonl, line 2.*one broken record more"):
        documents_in(tmp_path, skip_bad_records=1)


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_a_file_of_only_broken_records_is_refused_for_their_cause(tmp_path, name):
    path = saved(tmp_path, name, "语言模型\n".encode("gbk") * 3)
    with pytest.raises(UserError, match=r"data\.encoding=gb18030"):
        Text.find("data.train", str(path), DataSettings(skip_bad_records=100))


def test_skipped_records_are_counted_and_named_on_every_run(pretrain, tmp_path):
    lines = [json.dumps({"text": text}) for text in story(30).split("\n\n")]
    saved(
        tmp_path, "a.jsonl", "".join(f"{line}\n" + "{\n" * (n < 5) for n, line in enumerate(lines))
    )
    asked = ["prepare", "data.train=a.jsonl", "masking=whole_word", "data.skip_bad_records=5"]
    for _ in ("cold", "warm"):
        outcome = pretrain(*asked)
        assert "5 broken records" in outcome.out
        assert outcome.err.count("5 broken records") == 1
        assert [f"a.jsonl, line {n}:" in outcome.err for n in (2, 4, 6, 8)] == [1, 1, 1, 0]
    assert "a.jsonl, line 2" in pretrain(*asked[:-1], fails=True).err
