"""What is stored under a hash was made from the bytes with that hash."""

import os

import pytest

from pretrain.boundaries.sources import BoundarySources
from pretrain.config.data import DataSettings
from pretrain.corpus import ranges, text, tokens
from pretrain.corpus.text import Text
from pretrain.corpus.tokens import tokenise
from pretrain.errors import InputChanged
from pretrain.files import write_json
from tests.data.support import NUMBERED, corpus_of, numbered_text
from tests.support import preset

ORIGINAL = numbered_text([5] * 500)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PRETRAIN_CACHE", str(tmp_path / "cache"))


def rewritten_in_place(path):
    before = path.stat()
    path.write_text(ORIGINAL.replace("w2", "w1"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replaced(path):
    path.with_name("new").write_text("w1 w1\n\n" * 9)
    path.with_name("new").replace(path)


CHANGES = {
    "rewritten with its size and date": rewritten_in_place,
    "replaced": replaced,
    "emptied": lambda path: path.write_text(""),
    "no longer text": lambda path: path.write_bytes(b"\xff\0" * 20_000),
    "deleted": lambda path: path.unlink(),
}


def ids_of(path):
    read = tokenise(Text.find("data.train", str(path), DataSettings()), NUMBERED)
    return read.ids.read(0, len(read.ids)).tolist()


@pytest.mark.parametrize("parts_before", [0, 1, 4])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_stops_the_job_and_leaves_nothing_under_its_old_hash(
    tmp_path, monkeypatch, change, parts_before
):
    for name in ("edited.txt", "copy.txt"):
        (tmp_path / name).write_text(ORIGINAL)
    monkeypatch.setattr(ranges, "PART_BYTES", 1000)
    monkeypatch.setattr(text, "_CHARACTERS_BETWEEN_CHECKS", 100)
    found, written = Text.find("", str(tmp_path / "edited.txt"), DataSettings()), []

    def change_after_a_part(path, facts):
        written.append(write_json(path, facts))
        if len(written) == parts_before:
            CHANGES[change](tmp_path / "edited.txt")

    with monkeypatch.context() as patch:
        patch.setattr(tokens, "write_json", change_after_a_part)
        if not parts_before:
            CHANGES[change](tmp_path / "edited.txt")
        with pytest.raises(InputChanged, match=r"edited\.txt changed"):
            tokenise(found, NUMBERED)
    assert ids_of(tmp_path / "copy.txt") == list(range(5, 2505))


def test_a_lexicon_that_changes_is_not_cached_under_its_old_hash(tmp_path):
    corpus, lexicon = corpus_of(tmp_path, ORIGINAL), tmp_path / "phrases.txt"

    def sources():
        lexicon.write_text("w1 w2\n")
        return BoundarySources(preset("phrase", lexicon=lexicon), NUMBERED, None)

    before = sources()
    lexicon.write_text("w1 w2 w3\n")
    with pytest.raises(InputChanged, match=r"phrases\.txt changed"):
        before.tags_of("phrase", corpus.train.tokens)
    assert sources().tags_of("phrase", corpus.train.tokens).coverage.inside == 2
