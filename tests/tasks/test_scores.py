import pytest

from pretrain.boundaries.entity_tags import as_iob2
from tests.tasks.support import task_of


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER I-PER B-PER O B-LOC",
        "I-PER I-PER I-PER B-PER O I-LOC",
        "B-PER I-PER E-PER S-PER O S-LOC",
        "B-PER I-PER L-PER U-PER o U-LOC",
        "b_PER m_PER e_PER s_PER O s_LOC",
    ],
)
def test_every_scheme_marks_the_same_entities(tags):
    assert " ".join(as_iob2(tags.split())) == "B-PER I-PER I-PER B-PER O B-LOC"


def test_an_entity_counts_only_with_its_type_and_both_its_ends():
    given = ["B-PER I-PER O B-LOC", "B-ORG I-ORG B-PER O"]
    predicted = ["B-PER O O B-LOC", "B-LOC I-LOC B-PER B-PER"]
    given, predicted = ([row.split() for row in rows] for rows in (given, predicted))
    scores = task_of("entities", validation_labels=given).scores(predicted)
    assert scores == pytest.approx(
        {"accuracy": 4 / 8, "precision": 2 / 5, "recall": 2 / 4, "f1": 4 / 9}
    )


def test_macro_f1_weighs_each_label_alike():
    given, predicted = ([[label] for label in labels] for labels in ("aaaabbc", "aaabbaa"))
    assert task_of("sentences", validation_labels=given).scores(predicted) == pytest.approx(
        {"accuracy": 4 / 7, "f1": (6 / 9 + 2 / 4 + 0) / 3}
    )
