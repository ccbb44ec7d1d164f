"""What counts as a document, as a part of the corpus, and as held out."""

import shutil
from types import SimpleNamespace

import datasets
import pyarrow as pa
import pytest
from pyarrow import feather

from pretrain.cache.leases import release_leases
from pretrain.config.data import DataSettings
from pretrain.corpus import hub
from pretrain.corpus.splits import prepare_corpus
from pretrain.corpus.text import Text
from pretrain.errors import UserError
from tests.support import story, summary, word_tokenizer

NUMBERS = word_tokenizer(map(str, range(1000)))


def documents(source, **settings):
    text = Text.find("data.train", str(source), DataSettings(**settings))
    return [chunk.text for chunk in text.chunks() if chunk.starts_document]


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("a\nb\nc", 3),
        ("\n\na\r\nb\r\n\r\n\r\n", 2),
        ("A title\n\n" + "a\n" * 50, 51),
        (("a\n" * 300 + " \n") * 5, 1500),
        (("a\n" * 80 + "\n") * 5, 5),
        ("a\nb\n\nc\nd\n", 2),
    ],
)
def test_a_file_with_almost_no_blank_lines_has_a_document_a_line(tmp_path, text, count):
    (path := tmp_path / "text.txt").write_bytes(text.encode())
    assert len(documents(path)) == count


def test_the_report_says_so_and_many_small_files_stay_whole(pretrain, tmp_path):
    (tmp_path / "lines.txt").write_text(story(50).replace("\n\n", "\n"))
    assert "one a line" in pretrain("prepare", "data.train=lines.txt").out
    assert len(documents(tmp_path / "lines.txt", documents="blocks")) == 1
    (tmp_path / "many").mkdir()
    for number in range(100):
        (tmp_path / f"many/{number}.txt").write_text("A line that is\nwrapped.\n")
    assert len(documents(tmp_path / "many")) == 100


@pytest.mark.parametrize(
    "asked", [["data.train=."], ["data.train=**/*.txt"], ["data.train=.", "run.dir=."]]
)
def test_a_run_inside_its_corpus_resumes(
    pretrain, small, corpus_file, tmp_path, monkeypatch, asked
):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    shutil.copy(corpus_file, tmp_path)
    pretrain("train", *small, *asked, "train.stop_after=3")
    pretrain("inspect", *small, asked[0], "format=html")
    assert "Resuming from step 3" in pretrain("train", *small, *asked).err


def test_conll_u_with_many_ranges_gives_its_words(tmp_path):
    rows = [("1-2", "Del"), ("1", "De"), ("2", "el"), ("3", "río")]
    (path := tmp_path / "a.conllu").write_text(
        "".join(f"{n}\t{w}" + "\t_" * 8 + "\n" for n, w in rows)
    )
    assert documents(path) == ["De el río"]


def test_arrows_file_format_is_read_as_its_stream_format_is(tmp_path):
    feather.write_feather(pa.table({"text": ["a", "b", "c"]}), tmp_path / "a.arrow", chunksize=2)
    assert documents(tmp_path / "a.arrow") == ["a", "b", "c"]


@pytest.mark.parametrize("texts", [["NA", "null", "a"], ["007", "1.50"]])
def test_a_hub_csv_holds_text_whatever_it_looks_like(tmp_path, texts):
    (tmp_path / "train.csv").write_text("id,text\n" + "".join(f"1,{each}\n" for each in texts))
    assert documents(f"hf:{tmp_path}") == texts


def test_a_stream_keeps_its_revision_and_is_cleaned_only_by_name(pretrain, tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    newest, broken = ["first"], [True]

    def rows(shards, revision):
        for shard in shards:
            if shard and broken:
                raise ConnectionError(broken.pop())
            yield {"text": f"{revision} {shard}"}

    def stream(path, config, revision, split):
        arguments = {"shards": [0, 1], "revision": revision}
        return datasets.IterableDataset.from_generator(rows, gen_kwargs=arguments)

    monkeypatch.setattr(hub, "_stream", stream)
    monkeypatch.setattr(hub.HfApi, "dataset_info", lambda *_, **__: SimpleNamespace(sha=newest[0]))
    with pytest.raises(UserError, match="cannot stream"):
        documents("hf:org/name")
    newest[0] = "second"
    for _ in ("unfinished", "finished"):
        release_leases()
        assert "source=hf:org/name" in pretrain("cache", "clean").out
        assert documents("hf:org/name") == ["first 0", "first 1"]
    release_leases()
    pretrain("cache", "clean", "source=hf:org/name")
    assert documents("hf:org/name") == ["second 0", "second 1"]


def corpus_of(tmp_path, texts, **settings):
    (path := tmp_path / "text.txt").write_text("\n\n".join(texts))
    return prepare_corpus(DataSettings(train=str(path), **settings), NUMBERS)


@pytest.mark.parametrize(
    "texts",
    [
        [f"{n} 1 2 3" for n in range(400)] * 3,
        [f"{n} 1 2 3" for n in range(400)] + ["7 7"] * 2000,
        [f"{n} 1 2 3" for n in range(12)] * 100,
        [" ".join(map(str, range(n, 1000))) for n in range(4)] * 2,
    ],
)
def test_all_copies_of_a_document_are_held_out_together(tmp_path, texts):
    corpus = corpus_of(tmp_path, texts)
    train, held_out = (split.counts.sum() for split in (corpus.train, corpus.validation))
    assert corpus.overlap == 0 and 0.02 < held_out / (train + held_out) < 0.12
    trained = {tuple(corpus.train.tokens.ids.read(*span)[-4:]) for span in corpus.train.documents}
    ends = {tuple(corpus.train.tokens.ids.read(*span)[-4:]) for span in corpus.validation.documents}
    assert len(texts) == 8 or not trained & ends


def test_a_validation_file_inside_the_training_folder_is_not_trained_on(tmp_path):
    for name, first in (("a.txt", 0), ("dev.txt", 500)):
        (tmp_path / name).write_text("\n".join(f"{first + n} 1" for n in range(20)))
    settings = DataSettings(train=str(tmp_path), validation=str(tmp_path / "dev.txt"))
    corpus = prepare_corpus(settings, NUMBERS)
    assert (corpus.train.statistics.documents, corpus.overlap) == (20, 0)


def test_an_overlap_of_the_users_files_is_in_the_summary(pretrain, small, corpus_file, tmp_path):
    told = pretrain("train", *small, f"data.validation={corpus_file}", "run.dir=run")
    assert summary(tmp_path / "run")["validation_overlap"] == 120 and "flatters" in told.err
    assert "were trained on" in (tmp_path / "run/model/README.md").read_text()


def test_evaluate_calls_held_out_only_what_the_run_held_out(
    pretrain, trained, corpus_file, tmp_path
):
    shutil.copytree(trained / "model", tmp_path / "elsewhere")
    cases = [
        (["model.from_pretrained=run"], True),
        (["model.from_pretrained=run", f"data.train={corpus_file}"], True),
        (["model.from_pretrained=run", "data.validation_share=0.3"], False),
        (["model.from_pretrained=run", f"data.validation={corpus_file}"], False),
        (["model.from_pretrained=elsewhere", f"data.train={corpus_file}"], False),
    ]
    for number, (asked, is_held_out) in enumerate(cases):
        pretrain("evaluate", *asked, "train.eval_rows=2", f"run.dir={number}")
        found = summary(tmp_path / str(number))
        assert found["held_out"] == ("a held-out" in found["text"]) == is_held_out
