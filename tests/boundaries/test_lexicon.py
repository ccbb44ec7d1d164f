import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretrain.boundaries.lexicon import Lexicon
from pretrain.boundaries.names import NameFinder
from pretrain.boundaries.segmentation import Segmenter
from pretrain.errors import UserError
from pretrain.readers.word_lists import read_dictionary, read_lexicon, read_synonyms
from pretrain.tokenization.decoder import TokenDecoder
from pretrain.tokenization.encoded import without_overlaps
from tests.boundaries.support import found
from tests.support import FAMILIES, family_tokenizer


def saved(folder, content):
    path = folder / "list.tsv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("family", FAMILIES)
def test_phrases_are_found_whatever_their_case_accents_and_spacing(family):
    lexicon = Lexicon(["new york", "New  York City", "art", "cafe noir", "U.S.", "语言 模型"])
    text = "A party in NEW YORK\ncity, art, café noir, the U . S . and New Yorkers. 使用语言模型"
    assert found(lexicon, text, "new", "york", tokenizer=family_tokenizer(family)) == [
        "NEW YORK\ncity",
        "art",
        "café noir",
        "U . S .",
        "语言模型",
    ]


def test_phrases_that_touch_stay_apart():
    assert found(Lexicon(["a b", "c d"]), "a b c d") == ["a b", "c d"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(1, 6)), max_size=25))
def test_overlaps_leave_disjoint_outermost_spans_with_no_room_for_another(pairs):
    spans = {frozenset(range(start, start + size)) for start, size in pairs}
    starts, sizes = np.array(pairs, dtype=np.int64).reshape(-1, 2).T
    kept = [
        set(range(*span))
        for span in zip(*without_overlaps(starts, starts + sizes, np.array([0])), strict=True)
    ]
    outermost = [span for span in spans if not any(span < other for other in spans)]
    covered = set().union(*kept)
    assert all(span in outermost for span in kept)
    assert sum(map(len, kept)) == len(covered)
    assert all(span & covered for span in outermost)


def test_a_partial_overlap_goes_either_way_equally_often():
    starts = np.sort(np.concatenate([np.arange(4000) * 5, np.arange(4000) * 5 + 1]))
    kept, _ = without_overlaps(starts, starts + 2, np.array([0]))
    assert (len(kept), (kept % 5).mean()) == pytest.approx((4000, 0.5), abs=0.03)


def test_names_are_capitalised_runs_and_the_segmenters_names():
    finder = NameFinder(Segmenter(TokenDecoder(family_tokenizer("wordpiece"))))
    text = (
        "Rain fell. Then Mr. Darcy and I met the Duke of York in New York. Sherlock Holmes said, "
        "\"Go to O'Neill's.\" The end came for J. R. Tolkien."
    )
    assert found(finder, text, "长江流经武汉，李白喜欢月亮。") == [
        "Mr. Darcy",
        "Duke of York",
        "New York",
        "Sherlock Holmes",
        "O'Neill",
        "J. R. Tolkien",
        "长江",
        "武汉",
        "李白",
    ]


@pytest.mark.parametrize(
    "content",
    [
        'Washington, D.C.\nthe "big" apple\n语言模型\n',
        '\ufeffWashington, D.C.\r\n\r\n the "big" apple \r\n\t\r\n语言模型',
        'Washington, D.C.\tplace\t7\nthe "big" apple\t\n语言模型\tIT\n',
        '"Washington, D.C."\t"place"\r"the ""big"" apple"\r""\t""\r"语言模型"\r',
    ],
)
def test_a_lexicon_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read_lexicon(saved(tmp_path, content)) == [
        "Washington, D.C.",
        'the "big" apple',
        "语言模型",
    ]


def test_synonyms_and_dictionaries(tmp_path):
    assert read_synonyms(saved(tmp_path, "big\t large\t\t\nalone\n")) == [
        ["big", "large"],
        ["alone"],
    ]
    content = "word freq\n语言模型\n云计算 5\n创新办\t3\tnt\n台中 ns\n字符串\t计算机\n"
    assert read_dictionary(saved(tmp_path, content)) == [
        ("语言模型", None, None),
        ("云计算", 5, None),
        ("创新办", 3, "nt"),
        ("台中", None, "ns"),
        ("字符串", None, None),
    ]


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_lexicon, "\n \n", "is empty"),
        (read_lexicon, "new york,place\nhot dog,food\n", "have commas"),
        (read_lexicon, "new york;place\nhot dog;food\n", "have semicolons"),
        (read_lexicon, "语言模型 12 n\n云计算 5\n", "spaces before a number"),
        (read_lexicon, "a b\n\tplace\n", "line 2: the first column is empty"),
        (read_lexicon, "1\tnew york\n2\thot dog\n", "first column holds numbers"),
        (read_lexicon, "a b\n语言模型".encode("gbk"), "line 2: this is not UTF-8"),
        (read_synonyms, "big,large\nsmall,little\n", "have commas"),
        (read_synonyms, "big large\nsmall little\n", "tabs between them"),
        (read_dictionary, "语言 模型\n", "line 1: expected one Chinese word"),
        (read_dictionary, "only English\n", "no Chinese word"),
    ],
)
def test_an_ambiguous_list_is_refused_with_the_cause(tmp_path, read, content, message):
    with pytest.raises(UserError, match=message):
        read(saved(tmp_path, content))
