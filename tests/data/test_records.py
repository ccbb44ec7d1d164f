import json

import pytest

from pretrain.config.data import DataSettings
from pretrain.errors import UserError
from pretrain.readers import decoding
from pretrain.readers.chunks import CHUNK_CHARACTERS
from pretrain.readers.formats import read_chunks


def read(folder, content, field="text"):
    path = folder / "rows.JSONL"
    path.write_text(content, encoding="utf-8")
    return list(read_chunks(path, DataSettings(text_field=field), "spans"))


def marked(chunks):
    return [each.text[start:stop] for each in chunks for start, stop in each.annotations]


def test_each_record_is_a_document_and_only_its_named_field_is_read(tmp_path):
    content = (
        '\ufeff{"id": 1, "body": "a\\n\\nb\u2028c"}\r\n\n{"body": null}\n{"x": [], "body": "007"}'
    )
    assert [each[:2] for each in read(tmp_path, content, "body")] == [
        ("a\n\nb\u2028c", True),
        ("", True),
        ("007", True),
    ]


def test_spans_in_their_usual_forms_count_characters(tmp_path):
    spans = [[9, 13], [0, 2, "X"], {"start": 3, "end": 9, "label": "Y", "text": " 北京 大学"}]
    record = {"text": "😀a  北京 大学 end ", "spans": spans}
    assert marked(read(tmp_path, json.dumps(record) + '\n{"text": "none"}')) == [
        "😀a",
        "北京 大学",
        "end",
    ]


def test_spans_survive_the_cutting_of_a_long_record(tmp_path):
    spans = [[9 * index, 9 * index + 8] for index in range(10_000)]
    chunks = read(tmp_path, json.dumps({"text": "new york " * 10_000, "spans": spans}))
    assert marked(chunks) == ["new york"] * 10_000
    assert "".join(each.text for each in chunks) == ("new york " * 10_000).rstrip()
    assert max(len(each.text) for each in chunks) < CHUNK_CHARACTERS + 9
    assert [each.starts_document for each in chunks[:2]] == [True, False]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"text": "a"', "this is not JSON"),
        ('["a"]', "each line must be an object"),
        ('{"TEXT": "b", "Text": "a"}', "the field 'text' is there twice"),
        ('{"text": 12}', "the field 'text' is not a string"),
        ('{"text": "abc", "spans": "ab"}', "masking.annotations must name a list"),
        ('{"text": "abc", "spans": [[1, 4]]}', r"\[1, 4\] is not a span of the text's 3"),
        ('{"text": "abc", "spans": [[2, 2]]}', r"\[2, 2\] is not a span"),
        ('{"text": "abc", "spans": ["ab"]}', "ab is not a span"),
        ('{"text": "éab", "spans": [{"start": 0, "end": 2, "text": "é"}]}', "characters 0 to 2"),
    ],
)
def test_a_broken_record_is_named_by_its_line(tmp_path, line, message):
    with pytest.raises(UserError, match=f"rows.JSONL, line 3: {message}"):
        read(tmp_path, '{"text": "fine"}\n\n' + line)


def test_a_record_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "LONGEST_RECORD", 1000)
    with pytest.raises(UserError, match="line 1 is over the limit of 1,000"):
        read(tmp_path, json.dumps({"text": "a" * 1000}))
