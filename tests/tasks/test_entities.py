"""A tagged text is read in one way, whether it comes as words, as spans or to be predicted."""

import csv
import io
import json
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pretrain.boundaries.entity_tags import Entity, are_entity_tags
from pretrain.boundaries.tagged_spans import tagged_spans
from pretrain.config.data import TaskSettings
from pretrain.errors import UserError
from pretrain.model.inference import Row, Window
from pretrain.tasks.examples import Example
from pretrain.tasks.kinds.entities import Entities
from pretrain.tasks.marked_text import MarkedText
from pretrain.tasks.reading import read_task
from pretrain.tasks.valid_tags import ValidTags
from pretrain.tokenization.atoms import Division
from tests.data.support import saved
from tests.support import FAMILIES, family_tokenizer, summary
from tests.tasks.support import examples, records_in, task_of, write_jsonl

LABELS = ["B-X", "B-Y", "I-X", "I-Y", "O"]
ALPHABETS = [
    "bakerB",
    "éßñ",
    "дом",
    "بيت",
    "語言模型",
    "서울에",
    "タワー",
    "บ้าน",
    "07",
    ".,-'#",
    "😍📍♥",
]
WORDS = st.sampled_from(ALPHABETS).flatmap(lambda own: st.text(own, min_size=1, max_size=4))
PARTS = st.tuples(
    st.sampled_from(["", " ", "  ", "\n", "\u3000"]),
    st.lists(WORDS, min_size=1, max_size=2).map(" ".join),
    st.sampled_from([None, "X", "Y"]),
)


def marked_text(parts):
    text, found = "", []
    for space, words, kind in parts:
        text += space + words
        found += [Entity(len(text) - len(words), len(text), kind)] if kind else []
    return MarkedText(text, found)


class Oracle:
    """A model that gives each row the labels that it was trained on, and knows no other row."""

    def __init__(self, task, tokenizer, length):
        self.tokenizer, self.length = tokenizer, length
        self._rows = list(task.encode(task.train, tokenizer, length))

    def logits(self, rows):
        assert [row.input_ids.tolist() for row in rows] == [
            r.input_ids.tolist() for r in self._rows
        ]
        assert max(len(row.input_ids) for row in rows) <= self.length
        labels = np.concatenate([row.labels[row.scored_positions] for row in self._rows])
        return 9 * torch.eye(len(LABELS))[labels]


def spans_by_oracle(example, text, tokenizer, length=64):
    task = Entities("entities", [example], [], LABELS, [], {})
    try:
        task = task.fitted_to_its_texts(TaskSettings())
    except UserError:  # every edge is one character from a word's
        task = task.fitted_to_its_texts(TaskSettings(division="characters"))
    ((spans, _),) = task.predict(Oracle(task, tokenizer, length), [[text]], are_words=False)
    return [(span["start"], span["end"], span["label"]) for span in spans]


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(PARTS, min_size=1, max_size=9), st.sampled_from([8, 16, 64]))
def test_true_tags_give_back_the_true_spans(family, parts, length):
    marked = marked_text(parts)
    example = Example([marked.text], [], "", marked)
    found = spans_by_oracle(example, marked.text, family_tokenizer(family), length)
    assert found == marked.entities


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("words", "tags", "text", "named"),
    [
        ("서 울 에 서 만 났 다", "B-X I-X O O O O O", "서울에서 만났다", "서울"),
        ("서울 에서 만났다", "B-X O O", "서울에서 만났다", "서울"),
        ("at 📍 Paris 🎉 now", "O O B-X O O", "at 📍Paris🎉 now", "Paris"),
        ("在 北京 2004 年", "O B-X O O", "在北京2004年", "北京"),
        ("the U.S. 's ( baker )", "O B-X O O O O", "the U.S.'s (baker)", "U.S."),
        ("B e r l i n e r", "B-X I-X I-X I-X I-X I-X O O", "Berliner", "Berlin"),
    ],
)
def test_a_list_of_words_is_read_as_its_running_text(family, words, tags, text, named):
    ((example,),) = Entities.identified([[Example(words.split(), tags.split(), "")]])[1]
    ((start, end, _),) = spans_by_oracle(example, text, family_tokenizer(family))
    assert text[start:end] == named


def test_a_published_tagger_joins_letters_and_no_symbols():
    text, tags = "Paris♥ 서울에", ["B-X", "O", "O", "B-X", "O"]
    window = Window(0, Row(np.zeros(5)), [(0, 3), (3, 5), (5, 6), (7, 9), (9, 10)])
    (spans,) = tagged_spans([text], [window], lambda _: [[(tag, 1.0) for tag in tags]], LABELS)
    assert [text[span.start : span.end] for span in spans] == ["Paris", "서울"]


def test_the_tags_are_the_likeliest_that_are_valid():
    def is_valid(path):
        pairs = zip(["O", *(LABELS[n] for n in path)], (LABELS[n] for n in path), strict=False)
        return all(tag[0] != "I" or before[1:] == tag[1:] for before, tag in pairs)

    paths = np.array(list(filter(is_valid, product(range(5), repeat=4))))
    for logits in np.random.default_rng(0).normal(size=(50, 4, 5)):
        best = paths[logits[np.arange(4), paths].sum(axis=1).argmax()]
        assert ValidTags(LABELS)(logits) == best.tolist()


def read(path, **asked):
    return read_task(TaskSettings(train=str(path), validation=str(path), **asked))


@pytest.mark.parametrize("names", ["O B I", "o DIS-B DIS-I", "O B_DIS I_DIS"])
def test_tags_may_be_bare_or_have_their_mark_last(tmp_path, names):
    outside, first, later = names.split()
    tags = [outside, first, later, first]
    task = read(
        write_jsonl(tmp_path / "a.jsonl", [{"tokens": ["in", "type", "2", "flu"], "tags": tags}])
    )
    kind = "DIS" if "DIS" in names else "ENTITY"
    assert task.given() == {((0, 3, 9), kind), ((0, 10, 13), kind)}
    assert ("_" in names) != (set(task.labels) == set(tags))


@pytest.mark.parametrize("tags", ["B M E S", "NN NN-S O", "n v b o"])
def test_other_tags_are_not_taken_for_entities(tags):
    assert not are_entity_tags(tags.split())


TEXT, NONE = "=Ann flew to Oslo.", {"text": "It rained."}
DOCCANO = [[1, 4, "PER"], [13, 17, "LOC"]]
NAMED = [{"label": n, "text": TEXT[a:b], "start": a, "end": b} for a, b, n in DOCCANO]


def lines(*records, end="\n"):
    return "".join(json.dumps(record) + end for record in records)


def table(*rows):
    csv.writer(written := io.StringIO()).writerows(rows)
    return written.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines({"text": TEXT, "label": DOCCANO[::-1]}, NONE | {"label": []})),
        (
            "a.JSONL",
            "\ufeff\r\n"
            + lines({}, {"id": 1, "Text": "", "Labels": []}, end="\r\n")
            + lines({"Text": TEXT, "Labels": DOCCANO * 2}, NONE | {"Labels": []}, end="\r\n\r\n"),
        ),
        ("a.jsonl", lines({"text": TEXT, "label": [[1, 5.0, "ＰＥＲ"], ["12", 17, "LOC"]]})),
        (
            "a.jsonl",
            lines(*[NONE | {"entities": []}] * 30)
            + lines(
                {
                    "text": TEXT,
                    "entities": [
                        {"start_offset": a, "end_offset": b, "label": n} for a, b, n in DOCCANO
                    ],
                }
            ),
        ),
        (
            "cluener.json",
            lines({"text": TEXT, "label": {"PER": {"Ann": [[1, 3]]}, "LOC": {"Oslo": [[13, 16]]}}}),
        ),
        ("a.jsonl", lines({"text": TEXT, "prediction": NAMED, "score": [0.9, 0.8]})),
        ("a.csv", table(["text", "prediction"], [f"'{TEXT}", json.dumps(NAMED)], ["Rain.", "[]"])),
        ("a.csv", table(["text", "label"], [TEXT, str(list(map(tuple, DOCCANO)))], ["Rain.", ""])),
    ],
    ids=range(8),
)
def test_spans_are_read_as_tools_save_them(tmp_path, name, content):
    task = read(saved(tmp_path, name, content))
    (example,) = (each for each in task.train if each.marked.entities)
    assert example.marked.text == TEXT and example.marked.entities == list(map(tuple, DOCCANO))
    assert example.labels == ["O", "B-PER", "O", "O", "B-LOC", "O"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"label": [[1, 9, "PER"], [5, 12, "LOC"]]}, "line 2: the spans 'Ann flew' .* overlap"),
        ({"label": [[13, 19, "LOC"]]}, "line 2: .* not a span of the text's 18 characters"),
        ({"label": [NAMED[0] | {"end": 3}]}, "line 2: characters 1 to 3 are 'An', not 'Ann'"),
        ({"label": [[4, 5, "LOC"]]}, "line 2: a span holds nothing but spaces"),
        ({"label": ["PER"]}, "line 2: PER is not a span"),
        ({}, "line 2: 'label' is missing"),
        ({"text": "😍 Ann flew", "label": [[3, 6, "PER"]]}, "line 2: .* emoji as two characters"),
        ({"text": "Hi\r\nAnn flew", "label": [[3, 6, "PER"]]}, "line 2: .* a line end as one"),
        ({"text": "Hi\nAnn flew", "label": [[4, 7, "PER"]]}, "line 2: .* a line end as two"),
        ({"text": "Zoë met Ann today", "label": [[9, 12, "PER"]]}, "line 2: .* count bytes"),
        ({"label": [{"start": 1, "end": 4, "sort": "PER"}]}, "line 2: the span 'Ann' needs one"),
        ({"label": [], "answer": "reject"}, "line 2: the annotator's answer is reject"),
        ({"label": [[1, 4, "per"]]}, "differ only in letter case"),
        ({"label": [], "prediction": NAMED}, "has spans in 'label', 'prediction'"),
    ],
    ids=range(14),
)
def test_spans_that_do_not_fit_are_refused(tmp_path, record, message):
    content = lines({"text": TEXT, "label": DOCCANO}, {"text": TEXT} | record)
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, "a.jsonl", content))


@pytest.mark.parametrize(("start", "end"), [(0, -1), (1, 0), (1, 1)])
def test_offsets_that_count_in_another_way_are_refused(tmp_path, start, end):
    shifted = [[a + start, b + end, name] for a, b, name in DOCCANO]
    path = saved(tmp_path, "a.jsonl", lines({"text": TEXT, "label": shifted}))
    with pytest.raises(UserError, match="miss a word's edge by one character"):
        read(path)
    assert read(path, division="characters").given()


def test_offsets_that_count_words_are_refused(tmp_path):
    record = {"text": "Anna Schmidt flew to New York City", "label": [[0, 2, "PER"], [6, 7, "X"]]}
    with pytest.raises(UserError, match="seem to count words"):
        read(saved(tmp_path, "a.jsonl", lines(record)))


def test_a_scored_text_that_is_trained_on_is_named(tmp_path, caplog):
    read(saved(tmp_path, "a.jsonl", lines({"text": TEXT, "label": DOCCANO})))
    assert "1 of the 1 validation examples are trained on too" in caplog.text


def test_a_file_whose_own_tags_cannot_mark_several_atoms_gets_iob2(tmp_path):
    record = {"tokens": ["in", "Saint-Denis"], "tags": ["O", "LOC-B"]}
    assert read(write_jsonl(tmp_path / "a.jsonl", [record])).labels == ["B-LOC", "I-LOC", "O"]


def test_a_teacher_may_have_another_scheme_and_more_types():
    task, teacher = task_of("entities", ["S-X", "B-X", "E-X", "O"]), task_of("entities", LABELS)
    example, logits = Example(list("abcd"), ["O"] * 4, ""), torch.eye(5)[[0, 2, 1, 0]]
    assert task.can_learn_from(teacher) and not teacher.can_learn_from(task)
    assert task.from_teacher(teacher, [example], logits).argmax(dim=1).tolist() == [1, 2, 3, 0]


def test_an_emoji_of_several_characters_is_one_atom():
    atoms = ["🇳🇴", "🇫🇷", "👩🏽\u200d🔬", "cafe\u0301", "♥\ufe0f", "co\xadop"]
    assert Division("words", True).atoms("".join(atoms)) == atoms


def test_a_rare_edge_inside_a_word_counts_as_a_miss(tmp_path, caplog):
    odd = {"text": "Berliner", "label": [[0, 6, "LOC"]]}
    task = read(saved(tmp_path, "a.jsonl", lines(*[{"text": TEXT, "label": DOCCANO}] * 12, odd)))
    assert task.division.name == "words" and "as one does in" in caplog.text
    assert task.scores([example.labels for example in task.validation])["recall"] == 24 / 25


def test_a_file_that_labels_its_texts_too_is_a_task_of_sentences(tmp_path):
    records = [{"text": TEXT, "label": label, "entities": DOCCANO} for label in "ab"]
    path = saved(tmp_path, "a.jsonl", lines(*records))
    assert (read(path).name, read(path, kind="tokens").name) == ("sentences", "entities")


@pytest.mark.slow
def test_predict_gives_the_score_of_finetune_and_a_file_to_train_on(pretrain, trained, tmp_path):
    def records(count, seed):
        for each in examples("entities", count, seed):
            text, found = MarkedText.of_words(*each.values())[:2]
            yield {"text": f"{text}🎉", "label": [list(entity) for entity in found]}

    scored = list(records(30, 1))
    scored[0]["label"].pop()  # so that the score is not simply 1
    write_jsonl(tmp_path / "train.jsonl", records(120, 0))
    write_jsonl(tmp_path / "dev.jsonl", scored)
    asked = ["finetune", "model.from_pretrained=run", "train.learning_rate=5e-3", "baselines=false"]
    pretrain(
        *asked, "task.train=train.jsonl", "task.validation=dev.jsonl", "run.dir=a", "train.steps=60"
    )
    pretrain("predict", "model.from_pretrained=a", "input=dev.jsonl", "output=found.jsonl")
    found = records_in(tmp_path / "found.jsonl")
    real = {(n, *span) for n, each in enumerate(found) for span in each["label"]}
    made = {
        (n, s["start"], s["end"], s["label"]) for n, r in enumerate(found) for s in r["prediction"]
    }
    assert 0.9 < summary(tmp_path / "a")["f1"] == 2 * len(real & made) / (len(real) + len(made)) < 1
    kept = records_in(tmp_path / "a/validation.jsonl")
    assert [each["prediction"] for each in kept] == [each["prediction"] for each in found]

    saved(tmp_path, "corpus.txt", "\n".join(each["text"] + " today" for each in records(40, 2)))
    again = ["task.train=found.jsonl", "task.spans_field=prediction", "train.steps=2", "run.dir=b"]
    pretrain(*asked, *again, "task.unlabelled=corpus.txt", "task.teacher=a")
    assert summary(tmp_path / "b")["teacher_f1"] == 1
