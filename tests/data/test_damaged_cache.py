"""A cut, zeroed or missing cache file is found and rebuilt."""

import itertools
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from pretrain.boundaries import mining
from pretrain.cache import entries as cache
from pretrain.cache import fingerprints, manifests
from pretrain.cache.cleaning import KINDS
from pretrain.corpus import ranges
from pretrain.files import read_json
from tests.data.support import corpus_of, numbered_text, token_ids
from tests.support import ROOT, story, weights


def zeroed(path, start=0, length=None):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(length or path.stat().st_size))


DAMAGES = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": zeroed,
    "missing": Path.unlink,
}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def kinds_in_the_source():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("pretrain/**/*.py"))
    return {
        *re.findall(r'(?:cached|_cached_arrays|_built|Output)\(\s*"([\w-]+)"', source),
        "hashes",
    }


def test_cleaning_knows_every_kind_of_entry():
    assert kinds_in_the_source() <= set(KINDS)


@pytest.mark.slow
def test_with_each_kind_of_entry_damaged_a_run_ends_with_the_clean_weights(
    pretrain, small, tmp_path, root, monkeypatch
):
    monkeypatch.setattr(fingerprints, "_SMALLEST_REMEMBERED", 0)
    monkeypatch.setattr(ranges, "PART_BYTES", 2000)
    monkeypatch.setattr(mining, "SAMPLE_TOKENS", 3072)
    (tmp_path / "hub").mkdir()
    records = (
        json.dumps({"text": text, "text_pair": "the"}) for text in story(40, seed=1).split("\n\n")
    )
    (tmp_path / "hub/validation.jsonl").write_text("\n".join(records))
    asked = ["train", *small, "train.steps=2", "data.deduplicate=true", "data.validation=hf:hub"]
    asked += ["data.max_documents=999", "+experiment=macbert", "masking.unit=collocation"]
    pretrain(*asked, "run.dir=clean")
    kinds = sorted(path.name for path in root.iterdir() if path.name != "leases")
    # The first two are tested below, and nothing is held out beside data.validation.
    assert kinds_in_the_source() - set(kinds) == {"embedded", "typed", "held-out"}

    for kind, damage in zip(kinds, itertools.cycle(["zeroed", "cut", "missing"])):
        entries = [path for path in (root / kind).iterdir() if path.suffix != ".lock"]
        for entry in entries:
            files = set(entry.glob("*") if entry.is_dir() else [entry]) - {entry / "manifest.json"}
            DAMAGES["cut" if kind == "hashes" else damage](max(files, key=os.path.getsize))
        if kind in ("candidates", "n-grams"):  # which are read only to make a list
            shutil.rmtree(root / "mined")
        if kind in ("candidates", "n-grams", "mined"):  # and that, to make a layer
            shutil.rmtree(root / "tags")
        told = pretrain(*asked, f"run.dir={kind}").err
        assert 1 <= told.count("so it is rebuilt") <= len(entries), kind
        assert weights(tmp_path / kind) == weights(tmp_path / "clean"), kind


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["embedded", "typed"])
def test_the_texts_that_the_cache_holds_are_rebuilt(pretrain, root, kind, monkeypatch):
    monkeypatch.setattr("pretrain.corpus.embedded._modules", lambda _: [])  # most of its time
    asked = ["inspect", "text=A short text.", "format=jsonl", "tokenizer.vocab_size=200"]
    clean = pretrain(*asked).out
    DAMAGES["cut"](*root.glob(f"{kind}/*/*.txt"))
    again = pretrain(*asked)
    assert again.out == clean and again.err.count("so it is rebuilt") == 1


@pytest.mark.parametrize("damage", DAMAGES)
def test_every_file_of_an_entry_is_covered(tmp_path, root, damage, caplog, monkeypatch):
    monkeypatch.setattr(cache.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(cache.logger, "propagate", False)
    text = numbered_text([7] * 100)
    clean = token_ids(corpus_of(tmp_path, text).train)
    files = sorted([*root.glob("tokens/*/*"), *root.glob("rows/*/*"), *root.glob("texts/*/*")])
    files = [path for path in files if path.stat().st_size]  # a list of no pairs is empty
    assert len(files) == 14
    for path in files:
        DAMAGES[damage](path)
        caplog.clear()
        assert token_ids(corpus_of(tmp_path, text).train) == clean
        (line,) = (line for line in caplog.messages if "rebuilt" in line)
        assert path.name in line


@pytest.fixture
def large():
    def build(folder):
        (folder / "large").write_bytes(b"x" * 10**7)

    return lambda: cache.cached("test", "large", build) / "large"


def test_a_sound_entry_is_not_read_whole_and_a_copied_one_only_once(large, root, monkeypatch):
    large()
    hashed, file_digest = [], manifests.file_digest
    monkeypatch.setattr(manifests, "file_digest", lambda p: hashed.append(p) or file_digest(p))
    large()
    assert not hashed
    monkeypatch.setenv("PRETRAIN_CACHE", str(shutil.copytree(root, root.with_name("copy"))))
    assert [large(), large()][:1] == hashed


def test_a_few_zeroed_bytes_are_found_though_the_date_is_set_back(large):
    before = large().stat()
    zeroed(large(), start=5_123_456, length=8)
    os.utime(next(cache.cache_root().glob("test/*/large")), ns=(0, before.st_mtime_ns))
    assert b"\0" not in large().read_bytes()


def test_a_file_that_a_crash_has_zeroed_without_a_trace_is_found(large):
    zeroed(path := large())
    _, files = read_json(path.with_name("manifest.json"))
    files["large"][0] = manifests.stamp_of(path)
    manifests._write(path.parent, files)
    assert b"\0" not in large().read_bytes()


def test_only_the_damaged_part_of_a_file_is_tokenised_again(tmp_path, root, monkeypatch):
    monkeypatch.setattr(ranges, "PART_BYTES", 500)
    corpus_of(tmp_path, text := numbered_text([7] * 100))
    before = {path: path.stat().st_mtime_ns for path in root.glob("tokens/*/ids.*")}
    zeroed(damaged := sorted(before)[2])
    assert token_ids(corpus_of(tmp_path, text).train) == list(range(5, 705))
    assert [path for path in before if path.stat().st_mtime_ns != before[path]] == [damaged]
