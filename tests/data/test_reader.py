import bz2
import gzip
import lzma
import tracemalloc

import pyarrow as pa
import pytest

from pretrain.config.data import DataSettings
from pretrain.corpus.text import Text
from pretrain.errors import UserError
from pretrain.readers.chunks import CHUNK_CHARACTERS
from pretrain.readers.finding import find_files
from pretrain.readers.formats import read_chunks
from tests.data.support import documents_in

CLEAN = "First line.\nSecond line.\n\n第二篇文章。\n\nThe last, NA, 007.\n"
DOCUMENTS = ["First line.\nSecond line.", "第二篇文章。", "The last, NA, 007."]


def read(path, encoding="utf-8", mode="blocks"):
    return documents_in(path, encoding=encoding, documents=mode)


def saved(folder, content, name="corpus.txt"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("\n\n", "\n\u3000\xa0\n\n\n"),
        CLEAN.replace("\n\n", "\n\ufeff\n"),
        "\n\n" + CLEAN + "\n \n",
    ],
)
def test_ordinary_variations_read_the_same(tmp_path, text):
    assert read(saved(tmp_path, text)) == DOCUMENTS


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030", "utf-16"])
@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("", bytes),
        (".gz", gzip.compress),
        (".GZ", gzip.compress),
        (".bz2", bz2.compress),
        (".xz", lzma.compress),
        (".zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_any_encoding_under_any_compression(tmp_path, encoding, suffix, compress):
    path = saved(tmp_path, compress(CLEAN.encode(encoding)), f"corpus.txt{suffix}")
    assert read(path, encoding) == DOCUMENTS


def test_lines_as_documents(tmp_path):
    assert read(saved(tmp_path, CLEAN), mode="lines") == [
        "First line.",
        "Second line.",
        *DOCUMENTS[1:],
    ]


@pytest.mark.parametrize("unit", ["several words here ", "没有空格的句子。", "x"])
def test_a_long_line_is_read_whole_in_bounded_memory(tmp_path, unit):
    line = (unit * (3_000_000 // len(unit))).rstrip()
    path = saved(tmp_path, line + "\n\nnext\n")
    tracemalloc.start()
    longest = max(len(chunk.text) for chunk in read_chunks(path, DataSettings()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert longest <= CHUNK_CHARACTERS
    assert peak < 1_000_000
    assert read(path) == [line, "next"]


@pytest.mark.parametrize("length", range(CHUNK_CHARACTERS - 2, CHUNK_CHARACTERS + 2))
def test_a_line_that_ends_at_the_buffers_edge_is_not_a_blank_line(tmp_path, length):
    text = ("word " * length)[: length - 1] + "x\nsame document"
    assert read(saved(tmp_path, text)) == [text]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gbk.txt", ("a\n" * 9000 + "语言模型").encode("gbk"), r"gbk.txt, line 9001.*gb18030"),
        ("wide.txt", CLEAN.encode("utf-16"), r"line 1.*data.encoding=utf-16"),
        ("wide.txt", "no mark".encode("utf-16-le"), r"line 1.*data.encoding=utf-16"),
        ("padded.txt", b"a\nb\0\0", "line 2: this holds a NUL"),
        ("cut.txt.gz", gzip.compress(CLEAN.encode())[:-12], "cut.txt.gz cannot be read"),
        ("fake.txt.gz", b"plain text", "fake.txt.gz cannot be read"),
        ("rows.txt", b'[{"id": 1, "text": "a"}]', "data.format=json"),
        ("rows.gz", gzip.compress(b"id;Text\n1;a"), "data.format=csv"),
        ("sheet.XLSX", b"PK", "only text, JSON, CSV"),
        ("image", b"\x89PNG\r\n\x1a\n\0\0", "line 1: these bytes are not utf-8"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,  # gzip's hold the time
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, content, name))


def test_files_folders_patterns_and_lists(tmp_path):
    root = tmp_path / "books [2024]"
    names = ["a[1].txt", "a1.txt", "inner/语料 (1),b.TXT"]
    odd, plain, inner = (saved(root, "text", name) for name in names)
    saved(root, b"\0", ".DS_Store")
    saved(root, "text", ".git/config")
    saved(root, "text", "README.md")

    assert find_files("data.train", str(odd)) == [odd]
    assert find_files("data.train", str(root)) == [plain, odd, inner]
    assert find_files("data.train", f"{root}/*.txt") == [plain, odd]
    assert find_files("data.train", f"{root}/**/*.TXT") == [inner]
    found = Text.find("", [str(inner), str(root)], DataSettings()).files
    assert [file.path for file in found] == [inner, plain, odd]
    with pytest.raises(UserError, match=r"data.train: nothing matches .*\*.rst"):
        find_files("data.train", f"{root}/*.rst")
