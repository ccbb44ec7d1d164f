"""A sentence is not a header, and a row is not either."""

import logging

import pytest

from pretrain.config.data import DataSettings
from pretrain.errors import UserError
from pretrain.readers.formats import new_log, read_chunks
from tests.data.support import documents_in, saved

REVIEWS = ["great phone", "bad battery", "slow", "Text", "works well"]


def read(folder, name, content, **options):
    """The documents, and the warnings."""
    log = new_log(settings := DataSettings(**options))
    texts = [each.text for each in read_chunks(saved(folder, name, content), settings, log=log)]
    return texts, [message for level, message in log.notes if level == logging.WARNING]


@pytest.mark.parametrize(
    "prose",
    [
        "Images, text, and video are all data.",
        "Images, text, and video are all data.\nGood, cheap, and fast too.",
        "Images,text,and video are all data.\nGood,cheap,and fast too.",
        "Sound; text; video\nare data.",
        "Home | Text | About\n\nWelcome.",
        "图片,text,视频都是数据。\n好,便宜,快。",
        "Text, they said",
        "Text",
        "Call,text,or write to us\nWe answer quickly,politely,and well",
    ],
)
def test_a_text_file_is_not_refused_for_its_commas(tmp_path, prose):
    assert documents_in(saved(tmp_path, "review.txt", prose), documents="blocks") == prose.split(
        "\n\n"
    )


def test_a_text_file_that_may_be_a_table_is_warned_of(tmp_path):
    _, warnings = read(tmp_path, "rows.txt", "id, text, label\n1, a, b\n2, c, d\n")
    assert len(warnings) == 1 and "data.format=csv" in warnings[0]
    assert "data.format=csv" in read(tmp_path, "a.txt", "Title\ntext,label\ngood,1\nbad,0\n")[1][0]
    assert "data.format=fasta" in read(tmp_path, "a.txt", ">p\nMKTAY QISFV\n>q\nmkt\n")[1][0]
    assert not read(tmp_path, "prose.txt", "Images, text, and video.\nThat is all.\n")[1]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("\n".join(REVIEWS), 4),
        ("My reviews\ntext\ngood\nbad", 2),
        ("#great\n#bad\nTEXT\nworks", 3),
        ('good\n"text"\n', 2),
        ("good\nbad\nImages, text, and video\nslow\nfast", 3),
        ("good\nbad\nImages, text, and video", 3),
        ("Images, text, and video\nslow\nfast", 1),
        ("1,,good\n2,text,bad\n3,image,fine", 2),
        ("good,yes\ntext,no\nbad,no", 2),
        ("text\nbad,text\nok,then", 2),
    ],
)
def test_what_could_be_a_header_or_a_row_is_refused_with_its_line(tmp_path, content, line):
    with pytest.raises(UserError, match=rf"data\.header_line={line}\. .*data\.columns"):
        read(tmp_path, "a.csv", content)


def test_the_settings_that_the_refusal_names_resolve_it(pretrain, tmp_path):
    path = saved(tmp_path, "reviews.csv", "\n".join(REVIEWS))
    assert documents_in(path, header_line=4) == ["works well"]
    assert documents_in(path, columns=["text"]) == REVIEWS
    assert "from 4 documents" in pretrain("prepare", f"data.train={path}", "data.columns=text").out
    with pytest.raises(UserError, match="line 2: there is no field 'text', only 'bad battery'"):
        documents_in(path, header_line=2)
    with pytest.raises(UserError, match=r"ends before data\.header_line"):
        documents_in(path, header_line=9)


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("\n\ntext\ngood\nText\nbad", ["good", "Text", "bad"]),
        ("sep=,\n,\ntext\ngood", ["good"]),
        (
            "text\nImages, text, and video\nGood, cheap, fast",
            ["Images, text, and video", "Good, cheap, fast"],
        ),
        ("My reviews\n\ntext,label\ngood,1\ntext,0", ["good", "text"]),
        ("My reviews;;\nid;text;label\n1;good;1", ["good"]),
        ("Text\nid\ttext\n1\tgood", ["good"]),
        ("id, text\n1, good", ["good"]),
        ("text\ngood\nbad,text\nok,then", ["good", "bad,text", "ok,then"]),
        ('Title\ntext\tlabel\n"a\nb\nc"\t1\n"d\ne\nf"\t0', ["a\nb\nc", "d\ne\nf"]),
        ('Title\ntext,label\n"' + "a\n" * 40 + 'b",1', ["a\n" * 40 + "b"]),
        ('text\tlabel\n"open\t1\nb\t0\n\nshut"\t0', ['"open', "b", 'shut"']),
    ],
)
def test_a_header_that_is_not_in_doubt_is_taken(tmp_path, content, texts):
    assert read(tmp_path, "a.csv", content) == (texts, [])


@pytest.mark.parametrize(
    "content",
    ["1,text,hi\n2,image,ho", "Report\ntext,2024\ngood,1", "By,Ann,\nid,text,label\n1,a,b"],
)
def test_a_header_that_is_only_likely_is_warned_of(tmp_path, content):
    (warning,) = read(tmp_path, "a.csv", content)[1]
    assert "is taken for the header" in warning


@pytest.mark.parametrize("separator", "\t,;|")
def test_columns_name_those_of_a_file_without_a_header(tmp_path, separator):
    content = '1@"good, cheap; fast"\n0@text\n1@bad\n'.replace("@", separator)
    texts, _ = read(tmp_path, "rows.txt", content, columns=["label", "text"])
    assert texts == ["good, cheap; fast", "text", "bad"]
    with pytest.raises(UserError, match=r"into the 5 cells that data\.columns names"):
        read(tmp_path, "rows.txt", content, columns=["text", "b", "c", "d", "e"])


def test_columns_that_two_separators_would_fill_are_refused(tmp_path):
    with pytest.raises(UserError, match="both ',' and ';' divide"):
        read(tmp_path, "a.csv", "good, cheap;1\nbad, slow;0", columns=["text", "label"])
