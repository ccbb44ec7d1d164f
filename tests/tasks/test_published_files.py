"""Task files as they are published: CoNLL, no header, stray quotes, broken rows, and -100."""

import pytest

from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.tasks.reading import read_task
from tests.data.support import documents_in, saved
from tests.tasks.support import task_of, write_jsonl
from tests.tasks.test_reading import read

SENTENCES = [
    (["Ann", "Lee", "saw", "#"], ["B-PER", "I-PER", "O", "O"]),
    (["#", "北", "京"], ["O", "B-LOC", "I-LOC"]),
]


def conll(line="{word} {tag}", between="\n", opening=""):
    blocks = (
        "".join(line.format(n=n + 1, word=word, tag=tags[n]) + "\n" for n, word in enumerate(words))
        for words, tags in SENTENCES
    )
    return opening + between.join(blocks)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (conll(), {}),
        ("\ufeff" + conll("{word}  {tag} ", " \n\n").replace("\n", "\r\n").rstrip(), {}),
        (conll("{word}\tNN\tO\t{tag}", "\t\t\t\n"), {}),
        (conll("{word} NN I-NP {tag}", opening="-DOCSTART- -X- O O\n\n"), {}),
        (conll("{word} {tag} NN"), {"columns": ["tokens", "tags", "pos"]}),
        (conll(), {"columns": ["text", "label"]}),
        (conll("{word}\t{tag}", opening="## columns : CHAR\tTAG\n## a_1\t<Ann:PER> saw\n"), {}),
        (conll("{word} _ _ {tag}", "\n# id 7f\tdomain=en\n", "# id 3c\tdomain=en\n"), {}),
        (conll("{n}\t{word}\t{tag}"), {"columns": ["id", "tokens", "tags"]}),
        (
            conll(
                "{n}\t{word}\t_\t{tag}" + "\t_" * 6, opening="# text = a\n1-2" + "\t_" * 9 + "\n"
            ),
            {},
        ),
    ],
    ids=range(10),
)
def test_conll_gives_a_task_and_a_corpus(tmp_path, content, settings):
    assert read(tmp_path, "a.txt", content, format="conll", **settings) == SENTENCES
    assert read(tmp_path, "a.CoNLL", content, **settings) == SENTENCES
    assert documents_in(tmp_path / "a.txt", format="conll", **settings) == [
        "Ann Lee saw #",
        "#北京",
    ]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (conll("{word};{tag}"), {}, "semicolons or bars between its columns"),
        (conll(opening="My tagged news\n"), {}, "line 1 has 3 columns, and most lines 2"),
        (conll("{n} {word} {tag}"), {}, "numbers the words. Name all 3 columns"),
        (conll(), {"columns": ["tokens", "pos", "tags"]}, "has 2 columns"),
        (conll("{word} NN {tag}"), {"tags_field": "pos"}, "no names, so none is 'pos'"),
        (conll(), {"kind": "regression"}, "is CoNLL, which tags words"),
    ],
    ids=range(6),
)
def test_conll_that_could_be_misread_is_refused(tmp_path, content, settings, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.conll", content, **settings)


def test_a_file_without_a_header_is_read_by_its_named_columns(tmp_path):
    content = "good, very\t1\ntext\t0\n"
    with pytest.raises(UserError, match=r"task\.columns=\[text,label\]"):
        read(tmp_path, "a.txt", content, format="tsv")
    assert read(tmp_path, "a.txt", content, columns=["text", "label"]) == [
        (["good, very"], ["1"]),
        (["text"], ["0"]),
    ]


def test_a_title_above_such_a_file_is_named(tmp_path):
    content, columns = "My data\ngood,1\nbad,0\n", ["text", "label"]
    with pytest.raises(UserError, match=r"If it is a title, set task\.header_line=1"):
        read(tmp_path, "a.csv", content, columns=columns)
    assert len(read(tmp_path, "a.csv", content, columns=columns, header_line=1)) == 2


def test_an_unlabelled_test_file_is_named(tmp_path):
    train = str(saved(tmp_path, "train.csv", "text,label\na,0\nb,1\n"))
    test = str(saved(tmp_path, "test.csv", "text,label\nc,-1\n"))
    with pytest.raises(UserError, match=r"Most labels in .*test\.csv"):
        read_task(TaskSettings(train=train, validation=train, test=test))


def test_quotes_in_two_cells_of_a_tsv_do_not_join_them(tmp_path):
    content = 'label\ttext\ttext_pair\n1\t"We open.\tThey open."\n0\t"a\tb"\tc\n'
    assert read(tmp_path, "a.tsv", content) == [
        (['"We open.', 'They open."'], ["1"]),
        (["a\tb", "c"], ["0"]),
    ]


def test_bad_rows_are_skipped_and_counted(tmp_path):
    rows = ",x,1\na,b,1\nc,d,\ne,,0\nf,g,0\nh,i,j,0\nk,l,1\n"
    path = str(saved(tmp_path, "a.csv", f"text,text_pair,label\n{rows}"))
    task = read_task(TaskSettings(train=path, validation=path, skip_bad_records=4))
    assert [example.texts[0] for example in task.train] == ["a", "f", "k"] and task.skipped == 8
    with pytest.raises(UserError, match=r"more than task\.skip_bad_records=3"):
        read_task(TaskSettings(train=path, skip_bad_records=3))


@pytest.mark.parametrize(
    ("tags", "labels", "wrong"),
    [([1, -100, 0], ["0", "1"], "0"), (["B-X", -100, "O"], ["B-X", "I-X", "O"], "B-X")],
)
def test_a_tag_of_minus_100_is_neither_a_class_nor_scored(tmp_path, tags, labels, wrong):
    path = str(write_jsonl(tmp_path / "a.jsonl", [{"tokens": list("abc"), "tags": tags}]))
    task = read_task(TaskSettings(train=path, validation=path))
    predicted = [[str(tags[0]), wrong, str(tags[2])]]
    assert task.labels == labels and set(task.scores(predicted).values()) == {1}
    assert all(each["f1"] == 1 for each in task.class_scores(predicted).values())


def test_each_class_has_scikit_learns_scores():
    from sklearn.metrics import precision_recall_fscore_support

    given, predicted = "aaaabbc", "aaabbad"
    task = task_of("sentences", validation_labels=[[label] for label in given])
    found = task.class_scores([[label] for label in predicted])
    theirs = precision_recall_fscore_support(list(given), list(predicted), zero_division=0)
    for label, expected in zip("abcd", zip(*theirs, strict=True), strict=True):
        assert tuple(found[label].values()) == pytest.approx(expected)
