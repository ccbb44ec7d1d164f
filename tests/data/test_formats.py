"""The same documents, as users really save them."""

import csv
import gzip
import io
import json
import lzma
import tracemalloc

import pyarrow as pa
import pytest
from datasets import Dataset, DatasetDict
from pyarrow import parquet

from pretrain.config.data import DataSettings
from pretrain.corpus.splits import prepare_corpus
from pretrain.errors import UserError
from pretrain.readers import decoding
from pretrain.readers.formats import read_chunks
from tests.data.support import documents_in, pieces, saved
from tests.support import family_tokenizer

TEXTS = [
    'One, "two"; three.\nA second line.',
    "NA",
    "007",
    "语言模型，很好。",
    "null",
    "2024-01-02",
]
RECORDS = [{"id": index, "text": text, "label": "x"} for index, text in enumerate(TEXTS)]


def table(separator=",", header=("id", "text", "label"), texts=TEXTS, **options):
    file = io.StringIO()
    rows = [[text] if len(header) == 1 else [n, text, "x"] for n, text in enumerate(texts)]
    csv.writer(file, delimiter=separator, lineterminator="\n", **options).writerows([header, *rows])
    return file.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet_of(records):
    sink = io.BytesIO()
    parquet.write_table(pa.Table.from_pylist(records), sink, row_group_size=2)
    return sink.getvalue()


FILES = {
    "a.txt": "\n\n".join(TEXTS),
    "a.jsonl": lines(RECORDS),
    "other case.NDJSON": lines({"Text": text} for text in TEXTS),
    "crlf.jsonl": "\ufeff"
    + lines({"text": text.replace("\n", "\r\n")} for text in TEXTS).replace("\n", "\r\n\r\n"),
    "gaps.jsonl": lines([{"id": 1}, {"text": None}, *RECORDS, {"text": " "}]),
    "a.json": json.dumps(RECORDS),
    "indented.JSON": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "strings.json": json.dumps([None, *TEXTS]),
    "lines.json": lines(RECORDS),
    "a.csv": table(),
    "语料 (1),[b].CSV": "\ufeff" + table(";", ("ID", " Text ", "Label")).replace("\n", "\r\n"),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "bars.csv": table("|"),
    "tabs.csv": table("\t"),
    "titled.csv": "sep=;\nExport, 2024\n\nText\n" + table(";") + ";;\n\n",
    "joined.csv": table(texts=TEXTS[:2]) + "\n7\n8,,x\n" + table(texts=TEXTS[2:]),
    "short rows.csv": table().replace(",x\n", "\n"),
    "one column.csv": table(header=("TEXT",)),
    "a.tsv": table("\t"),
    "a.csv.gz": gzip.compress(table().encode()),
    "a.jsonl.XZ": lzma.compress(lines(RECORDS).encode()),
    "a.json.zst": pa.compress(json.dumps(RECORDS).encode(), "zstd", asbytes=True),
    "a.parquet": parquet_of(RECORDS),
    "gaps.PARQUET": parquet_of([{"TEXT": text} for text in [None, *TEXTS, ""]]),
}


def rows_of(source, **settings):
    data = DataSettings(train=str(source), validation=str(source), max_length=16, **settings)
    return pieces(prepare_corpus(data, family_tokenizer("byte-level")).train)


@pytest.fixture
def plain_rows(tmp_path):
    return rows_of(saved(tmp_path, "plain.txt", FILES["a.txt"]))


@pytest.mark.parametrize("name", FILES)
def test_every_format_and_variation_gives_the_same_rows(tmp_path, plain_rows, name):
    path = saved(tmp_path, name, FILES[name])
    assert list(filter(None, documents_in(path))) == TEXTS
    assert rows_of(path) == plain_rows


def test_saved_and_streamed_data_sets_give_the_same_rows(tmp_path, plain_rows):
    splits = {"train": Dataset.from_list(RECORDS), "validation": Dataset.from_list(RECORDS[:1])}
    DatasetDict(splits).save_to_disk(tmp_path / "saved", num_shards={"train": 2, "validation": 1})
    repository = tmp_path / "repository"
    repository.mkdir()
    saved(repository, "train.parquet", FILES["gaps.PARQUET"])
    saved(repository, "validation.parquet", FILES["gaps.PARQUET"])
    for source in (tmp_path / "saved", tmp_path / "saved/train", f"hf:{repository}"):
        assert rows_of(source) == plain_rows
    assert documents_in(f"hf:{repository}::validation", max_documents=2) == TEXTS[:2]
    with pytest.raises(UserError, match="no field 'body', only 'TEXT'"):
        documents_in(f"hf:{repository}", text_field="body")
    with pytest.raises(UserError, match=r"cannot stream .*::dev"):
        documents_in(f"hf:{repository}::dev")


def test_another_encoding_and_a_format_that_the_name_does_not_give(tmp_path):
    path = saved(tmp_path, "export.txt", table("\t").encode("utf-16"))
    assert documents_in(path, encoding="utf-16", format="tsv") == TEXTS


def test_a_tsv_without_quoting_keeps_its_stray_quotes(tmp_path):
    texts = ['"Hi," she said.', '"never closed', "plain", 'a "b" c', '"I am here.', "so", 'Yes."']
    path = saved(tmp_path, "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in texts))
    assert documents_in(path) == texts


@pytest.mark.parametrize("kind", ["csv", "jsonl", "json"])
@pytest.mark.slow
def test_a_very_long_cell_is_read_whole_and_one_over_the_limit_is_refused(
    tmp_path, monkeypatch, kind
):
    text = 'many, "words"\n' * 100_000 + "end"
    content = {
        "csv": table(texts=[text]),
        "jsonl": lines([{"text": text}]),
        "json": json.dumps([text]),
    }
    path = saved(tmp_path, f"a.{kind}", content[kind])
    assert documents_in(path) == [text]
    monkeypatch.setattr(decoding, "LONGEST_RECORD", 100_000)
    with pytest.raises(UserError, match=r"line \d is over the limit of 100,000"):
        documents_in(path)


@pytest.mark.slow
def test_a_json_array_on_one_line_is_read_in_bounded_memory(tmp_path):
    path = saved(
        tmp_path, "a.json", json.dumps([{"text": "é " * 50, "n": -1.5e3, "b": True}] * 20_000)
    )
    tracemalloc.start()
    count = sum(1 for _ in read_chunks(path, DataSettings()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_000 and peak < path.stat().st_size / 10


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "id;body;label\n1;a;x\n",
            "a.csv, line 1: .*only 'id', 'body', 'label'.*text_field",
        ),
        ("a.csv", "1,some words,x\n2,more,y\n", "has no header"),
        ("a.csv", "id,text,text\n1,a,b\n", "line 1: several columns are named 'text'"),
        ("a.csv", "id,text\n1,a\n2,b, c\n", "line 3 has 3 cells, and the header 2: id, text"),
        ("a.csv", "id,text,label\n1,cut\nin two,x\n", "line 3 looks like the rest of the line"),
        ("a.csv", "id,text\n1,cut\nin two\n", "line 3 looks like the rest of the line"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,b\n', "line 3: a quote is left open"),
        ("a.csv", "id,type,message\n1,text,Hello\n", "line 1: .*only 'id', 'type', 'message'"),
        ("a.csv", "id,text,\n1,Hello, world\n", "line 2 has 3 cells, and the header 2"),
        ("a.csv", "id,text\n", "a.csv holds no text"),
        ("a.csv", "id,text\n1,语言\n".encode("gbk"), "line 2: .*data.encoding=gb18030"),
        ("a.jsonl", '\n{"id": 1, "body": "a"}\n' * 2000, "line 2: .*only 'id', 'body'.*text_field"),
        ("a.jsonl", json.dumps(RECORDS), "line 1: .*data.format=json"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}\n{"text": "c"}]', "line 3: .*comma"),
        ("a.json", '[{"text": "a"},\n\n{"text": b}]', "line 3: this is not JSON"),
        ("a.json", '[{"text": "a"},\n{"text": "cut', "line 2: this is not JSON"),
        ("a.json", '{"data": [{"text": "a"}]}', "no field 'text', only 'data'"),
        ("a.json", '[{"id": 3, "text": ["a"]}]', "not a string. Name one of 'id', 'text'"),
        ("a.parquet", parquet_of([{"id": 1, "body": "a"}]), "only 'id', 'body'.*text_field"),
        ("a.parquet", FILES["a.parquet"][:-20], "a.parquet cannot be read"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        documents_in(saved(tmp_path, name, content))
