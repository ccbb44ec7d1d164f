import csv
import json

import pytest
import torch
from check_families import TOKENIZER, WORDS, small_model
from scipy.stats import pearsonr, spearmanr
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import MultiLabelBinarizer
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    AutoModelForTokenClassification,
    pipeline,
)

from pretrain.boundaries.entity_tags import entities
from pretrain.tasks.prediction import job
from tests.data.support import saved
from tests.support import summary
from tests.tasks.support import examples, write_jsonl

pytestmark = pytest.mark.slow
TEXTS = [" ".join(WORDS[n : n + 1 + 7 * n % 23]) for n in range(30)]


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.fixture
def classifier(tmp_path):
    def made(family="bert", loader=AutoModelForSequenceClassification, labels="xyz", **changes):
        if family == "gpt2":
            shape = {"n_embd": 16, "n_layer": 1, "n_head": 1, "vocab_size": len(TOKENIZER)}
            config = AutoConfig.for_model(family, initializer_range=0.2, **shape)
        else:
            config = small_model(family).config
        config.update({"id2label": dict(enumerate(labels)), **changes})
        torch.manual_seed(0)
        for part in (loader.from_config(config), TOKENIZER):
            part.save_pretrained(tmp_path / "model")
        return str(tmp_path / "model")

    return made


@pytest.fixture
def predict(pretrain, tmp_path):
    def run(source, *more, output="out.jsonl", model="model", **options):
        if not isinstance(source, str):
            source = write_jsonl(tmp_path / "in.jsonl", source).name
        asked = [f"model.from_pretrained={model}", f"input={source}", f"output={output}", *more]
        run.told = pretrain("predict", *asked, **options).err
        return (
            lines(tmp_path / output) if (tmp_path / output).exists() and "json" in output else None
        )

    return run


def task_records(kind, count, seed):
    for record in examples("entities" if kind == "tokens" else "sentences", count, seed):
        words = record.get("text", "").split()
        if kind == "regression":
            record["label"] = 5000 + 1000 * (record["label"] == "far") + len(words[1])
        elif kind == "multi_label":
            record["label"] = [record["label"], *["baker"] * ("baker" in words)]
        yield record


def scores_of(kind, records):
    given = [record["tags" if kind == "tokens" else "label"] for record in records]
    found = [record["prediction"] for record in records]
    if kind == "regression":
        return {"pearson": pearsonr(given, found)[0], "spearman": spearmanr(given, found)[0]}
    if kind == "multi_label":
        flags = MultiLabelBinarizer().fit(given + found)
        given, found = flags.transform(given), flags.transform(found)
        return {f"{mean}_f1": f1_score(given, found, average=mean) for mean in ("micro", "macro")}
    if kind == "tokens":
        real, made = (
            {(n, e) for n, tags in enumerate(each) for e in entities(tags)}
            for each in (given, found)
        )
        return {"f1": 2 * len(real & made) / (len(real) + len(made))}
    return {"accuracy": accuracy_score(given, found), "f1": f1_score(given, found, average="macro")}


@pytest.mark.parametrize("kind", ["sentences", "tokens", "regression", "multi_label"])
def test_each_kind_is_learnt_and_its_predictions_give_the_summarys_scores(
    pretrain, trained, predict, tmp_path, kind
):
    asked = ["model.from_pretrained=run", f"task.kind={kind}", "run.dir=tuned"]
    for seed, (split, count) in enumerate({"train": 240, "validation": 40, "test": 30}.items()):
        records = list(task_records(kind, count, seed))
        if split != "train":  # so that the scores are not simply 1
            field = "tags" if kind == "tokens" else "label"
            for n in range(0, 12, 3):
                records[n][field] = (
                    records[n][field][::-1] if kind == "tokens" else records[n + 1][field]
                )
        asked.append(f"task.{split}={write_jsonl(tmp_path / f'{split}.jsonl', records)}")
    pretrain(
        "finetune",
        "baselines=false",
        *asked,
        "train.batch_size=8",
        "train.learning_rate=5e-3",
        "train.epochs=5",
    )
    stated = summary(tmp_path / "tuned")
    for prefix, split in (("", "validation"), ("test_", "test")):
        written = predict(f"{split}.jsonl", model="tuned")
        for name, score in scores_of(kind, written).items():
            near = 5e-3 if name == "spearman" else 1e-5  # rounding can swap two ranks
            assert stated[prefix + name] == pytest.approx(score, abs=near) and 0.45 < score < 1
    assert bool(stated["per_class"]) == bool(stated["test_per_class"]) == (kind != "regression")
    if kind == "regression":
        assert stated["rmse"] < 400 and written[0]["score"] is None
        (found,) = pipeline("text-classification", "tuned/model")(written[0]["text"])
        assert found["score"] == pytest.approx(written[0]["prediction"], rel=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta", "deberta-v2", "fnet", "bart", "gpt2"])
def test_it_agrees_with_pipeline_in_the_inputs_order(classifier, predict, monkeypatch, family):
    monkeypatch.setattr(job, "_BLOCK_RECORDS", 16)
    theirs = pipeline("text-classification", classifier(family))(TEXTS)
    ours = predict([{"id": n, "text": text} for n, text in enumerate(TEXTS)], "batch_tokens=100")
    assert [list(each.values())[:3] for each in ours] == [
        [n, text, each["label"]] for n, (text, each) in enumerate(zip(TEXTS, theirs, strict=True))
    ]
    assert [each["score"] for each in ours] == pytest.approx([e["score"] for e in theirs], abs=1e-5)


def test_pairs_and_several_labels_agree_with_pipeline(classifier, predict):
    pairs = [{"text": text, "text_pair": TEXTS[0]} for text in TEXTS]
    model = classifier(labels="abcdefgh", problem_type="multi_label_classification")
    found = predict(pairs)
    assert any(len(each["prediction"]) > 1 for each in found)
    for ours, theirs in zip(
        found, pipeline("text-classification", model, top_k=None)(pairs), strict=True
    ):
        likely = [each for each in theirs if each["score"] > 0.5]
        assert ours["prediction"] == [each["label"] for each in likely]
        assert ours["score"] == pytest.approx([each["score"] for each in likely], abs=1e-5)


def test_spans_in_a_text_agree_with_pipeline_and_cover_a_long_one(classifier, predict):
    model = classifier(loader=AutoModelForTokenClassification, labels=["O", "B-X", "I-X", "I-Y"])
    tag, texts = (
        pipeline("token-classification", model, aggregation_strategy="first"),
        [f"  {t}" for t in TEXTS],
    )
    for ours, text in zip(predict([{"text": text} for text in texts]), texts, strict=True):
        theirs = tag(text)
        assert [tuple(span.values()) for span in ours["prediction"]] == [
            (e["entity_group"], text[e["start"] : e["end"]], e["start"], e["end"]) for e in theirs
        ]
        assert ours["score"] == pytest.approx([float(each["score"]) for each in theirs], abs=1e-5)
    classifier(loader=AutoModelForTokenClassification, labels=["NOUN", "VERB"])
    (long,) = predict([{"text": " ".join(WORDS * 3)}])
    assert [span["text"] for span in long["prediction"]] == WORDS * 3
    (words,) = predict([{"tokens": WORDS * 3}])
    assert len(words["prediction"]) == len(words["score"]) == 3 * len(WORDS)


def test_a_tagger_that_was_pretrained_further_is_still_a_tagger(
    classifier, pretrain, predict, tmp_path
):
    classifier(loader=AutoModelForTokenClassification, labels=["NOUN", "VERB"])
    saved(tmp_path, "a.txt", "\n\n".join(TEXTS))
    asked = ["data.train=a.txt", "data.max_length=32", "train.steps=1", "run.dir=further"]
    pretrain("train", "model.from_pretrained=model", *asked)
    assert len(predict([{"text": "w1 w2"}], model="further")[0]["prediction"]) == 2
    assert "pretrained further after its head" in predict.told


def test_a_model_that_sees_padding_is_scored_as_it_predicts(
    classifier, pretrain, predict, tmp_path
):
    classifier("fnet")
    write_jsonl(tmp_path / "a.jsonl", ({"text": text, "label": n} for n, text in enumerate(TEXTS)))
    asked = [
        "task.train=a.jsonl",
        "task.validation=a.jsonl",
        "task.kind=regression",
        "run.dir=tuned",
    ]
    pretrain("finetune", "model.from_pretrained=model", *asked, "train.steps=1")
    found = scores_of("regression", predict("a.jsonl", model="tuned"))
    assert summary(tmp_path / "tuned")["pearson"] == pytest.approx(found["pearson"], abs=1e-5)


def test_a_record_without_text_keeps_its_place(classifier, predict):
    classifier()
    found = predict([{"text": "w1"}, {"text": " ", "id": 2}, {}, {"text": "w2 " * 99}])
    assert [each["prediction"] is None for each in found] == [False, True, True, False]
    assert "2 of the records, whose text is empty" in predict.told
    assert "1 of the texts were cut" in predict.told


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.csv", 'text\nw1\n"w2, w3"\n', []),
        ("a.CSV", "\ufeffReviews\r\n\r\nid;Text\r\n1;w1\r\n;\r\n2;w2, w3\r\n", []),
        ("a.tsv", "1\tw1\n2\tw2, w3\n", ["task.columns=[id,text]"]),
        ("a.json", '["w1", "w2, w3"]', []),
        ("a.txt", "w1\n\nw2, w3\n", []),
        (
            "a.jsonl",
            '{"body": "w1"}\n{\n{"body": "w2, w3"}',
            ["task.text_field=body", "task.skip_bad_records=1"],
        ),
    ],
)
def test_the_input_is_read_as_people_save_it(
    classifier, predict, tmp_path, name, content, settings
):
    classifier()
    clean = [each["score"] for each in predict([{"text": "w1"}, {"text": "w2, w3"}])]
    assert [
        each["score"] for each in predict(saved(tmp_path, name, content).name, *settings)
    ] == clean


def test_in_a_csv_formulas_stay_text_and_numbers_stay_numbers(classifier, predict, tmp_path):
    classifier(labels=["=a", "=b"])
    cells = ["=1+1", "-2+3", "@x", "\tx", " +cmd", "-3.5", -2, "-1,5", "a=b", ["-a", "é"], None]
    predict([{"text": "w1"}, *({"text": "w1", "=note": cell} for cell in cells)], output="out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        header, _, *rows = csv.reader(file)
    assert header == ["text", "'=note", "prediction", "score"] and rows[0][2][:2] == "'="
    assert [row[1] for row in rows] == [
        *(f"'{cell}" for cell in cells[:5]),
        *("-3.5", "-2", "-1,5", "a=b", '["-a", "é"]', ""),
    ]


def test_columns_of_one_name_are_all_kept(classifier, predict, tmp_path):
    classifier()
    (found,) = predict(saved(tmp_path, "a.csv", "n,text,n,n.1\n007,w1,8,9\n").name)
    assert list(found.items())[:4] == [("n", "007"), ("text", "w1"), ("n.2", "8"), ("n.1", "9")]
    assert predict([{"text": "w1", "n": [float("nan")]}])[0]["n"] == [None]


def test_a_field_of_either_name_is_refused_with_the_setting_that_renames(classifier, predict):
    classifier()
    records = [{"text": "w1"}] * 50 + [{"text": "w1", "score": 5}]
    assert predict(records, fails=True) is None and "output_prefix=model_" in predict.told
    last = predict(records, "output_prefix=model_")[-1]
    assert list(last) == ["text", "score", "model_prediction", "model_score"] and last["score"] == 5


def test_the_output_appears_whole_or_not_at_all(classifier, predict, tmp_path, monkeypatch):
    classifier()
    saved(tmp_path, "out.jsonl", '{"earlier": 1}\n')
    calls, predictions = iter(range(2)), job._predictions

    def interrupted_later(*arguments):
        if next(calls):
            raise KeyboardInterrupt
        return predictions(*arguments)

    monkeypatch.setattr(job, "_BLOCK_RECORDS", 2)
    monkeypatch.setattr(job, "_predictions", interrupted_later)
    assert predict([{"text": text} for text in TEXTS], fails=True) == [{"earlier": 1}]
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("name", "content", "more", "cause"),
    [
        ("a.csv", "sentence\nw1\n", [], "task.text_field"),
        ("a.jsonl", '{"body": "w1"}', [], "no field 'text', only 'body'"),
        ("a.txt", '{"text": "w1"}', [], "task.format=json"),
        ("a.txt", "w1\t1\n", [], "task.format to tsv or conll"),
        ("a.txt", "w1 B-X\nw2 O\n", [], "seems to have columns"),
        ("a.txt", "id;review\n1;w1 w2\n", [], "seems to have columns"),
        ("a.csv", "text\n", [], "holds no records"),
        ("a.csv", "text\nw1\n", ["output=a.csv"], "output names the input"),
        ("a.csv", "text\nw1\n", ["output=a.xlsx"], "ends in .jsonl, .csv or .tsv"),
        ("a.csv", "text\nw1\n", ["task.kind=tokens"], "Leave task.kind unset"),
        ("a.csv", "text\nw1\n", ["model.from_pretrained=run"], "has no trained head"),
        ("a.csv", "text,other\nw1,w2\n", ["model.from_pretrained=model"], "task.pair_field"),
    ],
)
def test_a_mistake_is_named(classifier, trained, predict, tmp_path, name, content, more, cause):
    classifier(finetuned_on="pairs")
    assert predict(saved(tmp_path, name, content).name, *more, fails=True) is None
    assert cause in predict.told
