"""WikiExtractor's output, FASTA and HTML."""

import gzip
import html
import tracemalloc

import pytest

from pretrain.config.data import DataSettings
from pretrain.errors import UserError
from pretrain.readers.formats import read_chunks
from pretrain.readers.markup import has_html, without_html
from tests.data.support import documents_in, saved

WIKI = """<doc id="1" url="https://example.org/?curid=1" title="A &quot;river&quot;">
A "river"

R&amp;B is 1 &lt; 2.&lt;br&gt;
See [[Lake|the lake]]&lt;ref name="a"&gt;&lt;/ref&gt; and [[Sea]]&lt;ref name="b1"/.

[[Category:Rivers]]
</doc>
<doc id="2" revid="7" url="https://example.org/?curid=2" title="空">
空


</doc>

<doc id="3" url="https://example.org/?curid=3" title="网">
网

-{zh-hans:视频;zh-tw:影片}-在-{里}-面-{}-。
</doc>
"""
ARTICLES = ['A "river"\nR&B is 1 < 2.\nSee the lake and Sea.', "空", "网\n视频在里面。"]
FASTA = ">one a gene\nACGTACGTAC\nGGTT\n\n>two\n>three [x]\n;a comment\nMKV-LA*\n"
SEQUENCES = ["ACGTACGTACGGTT", "MKV-LA*"]
SAVINGS = {
    "plain": str.encode,
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "padded": lambda text: ("\n\n" + text.replace("\n", " \n").rstrip()).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("documents", ["blocks", "lines"])
def test_an_article_or_a_sequence_is_one_document_without_markup(tmp_path, saving, documents):
    for name, content, expected in [
        ("wiki_00", WIKI, ARTICLES),
        ("seqs.txt", FASTA, SEQUENCES),
        ("seqs.FA", ">a\nmkv\n>b\nla", ["mkv", "la"]),
        ("seqs.faa", ">a\nMKV LAT\nQ", ["MKVLATQ"]),
    ]:
        path = saved(tmp_path, name, SAVINGS[saving](content))
        packed = saved(tmp_path, f"{name}.gz", gzip.compress(path.read_bytes()))
        assert documents_in(path, documents=documents) == documents_in(packed) == expected


@pytest.mark.parametrize(
    ("name", "prose"),
    [
        ("mail.txt", "> Will you come?\nYes, I will."),
        ("mail.txt", "> Will you come?\nNO"),
        ("mail.txt", "> Did you like it?\nABSOLUTELY\n> Why?\nBECAUSE."),
        ("post.txt", ">be me\n>buy a phone\ndisappointing"),
        ("quoted.txt", "> only a quotation"),
        ("train.fa", "این یک جمله است"),
        ("about.txt", "<doc> is a tag."),
    ],
)
def test_prose_is_not_taken_for_either(tmp_path, name, prose):
    assert documents_in(saved(tmp_path, name, prose), documents="blocks") == [prose]


@pytest.mark.parametrize(("name", "content"), [("wiki_00", WIKI), ("seqs.fasta", FASTA)])
def test_either_can_still_be_read_as_text(tmp_path, name, content):
    assert documents_in(saved(tmp_path, name, content), format="text")[0].startswith(content[:8])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wiki_00", WIKI.removesuffix("</doc>\n"), "line 15: this article has no </doc>"),
        ("wiki_00", WIKI.replace("</doc>\n", "", 1), "line 1: this article has no </doc>"),
        ("wiki_00", WIKI + "stray", "line 20 lies outside any <doc"),
        ("a.fasta", "My genes\n" + FASTA, "line 1: a FASTA file begins with a header"),
        ("a.fasta", FASTA + "Not, a sequence!", "line 9: a FASTA sequence holds only letters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_named(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        documents_in(saved(tmp_path, name, content))


@pytest.mark.parametrize(
    "prose",
    [
        "vector<int> and the <table> element",
        "It starts with <!-- here.\nIt ends with --> there.",
        "[[1, 2], [3, 4]] and a[b[0]] and [[ -f x || -d y ]]",
        "-{zh:" + "a" * 100_000,
    ],
    ids=lambda prose: prose[:20],
)
def test_an_article_about_code_keeps_it(tmp_path, prose):
    article = f'<doc id="1">\n{html.escape(prose)}\n[[File:a.jpg|thumb|x]][[Category:y]\n</doc>'
    assert documents_in(saved(tmp_path, "wiki_00", article)) == [prose]


@pytest.mark.parametrize("line", ["ACGT" * 15 + "\n", "ACGT" * 15], ids=["wrapped", "one line"])
@pytest.mark.slow
def test_a_chromosome_is_read_in_bounded_memory(tmp_path, line):
    path = saved(tmp_path, "a.fna", ">chr\n" + line * 100_000)
    tracemalloc.start()
    facts = [(len(each.text), each.starts_document) for each in read_chunks(path, DataSettings())]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(map(sum, zip(*facts, strict=True))) == [6_000_000, 1] and peak < 2_000_000


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("Good.<br /><br />Bad.<BR>End", "Good.\nBad.\nEnd"),
        ('<p class="a>b">H<b>ell</b>o&nbsp;&amp; &#233;&#x4e2d;</p>', "Hello\xa0& é中"),
        ("<a href=x.html?a=1&b=2\n title='t'>link</a> <img src='x'/>after", "link after"),
        ('<div itemscope><input required><a title="a < b">x</a><o:p>y</o:p>', "x y"),
        ("<tr><td>a</td><td nowrap>b</td></tr>", "a b"),
        ("a<script>if (x<y) {}</script><!-- <b> -->b<style media=all>p {}</style>", "ab"),
        ("<!DOCTYPE html><title>T</title>&lt;b&gt; stays", "T\n<b> stays"),
        ("Use <script> with care, <!-- and <textarea> too.", "Use with care, <!-- and too."),
    ],
)
def test_tags_and_entities_are_removed(page, text):
    assert without_html(page) == text


@pytest.mark.parametrize(
    "text",
    [
        "I <3 it, and 2 > 1",
        "if a<b and c>d then",
        "x<y",
        "if x<y and z=3 then a>b",
        "I saw <Titanic>, <unk> and List<T> in my &notes;",
        "mail <ann@example.org> or <https://example.org/?a=1&copy=2>",
        "AT&T and R&regional &",
        "<![ odd </ 1 <? end",
        "<a " * 20_000,
    ],
    ids=lambda text: text[:20],
)
def test_what_only_looks_like_a_tag_stays(text):
    assert without_html(text) == text and without_html(f"<i>{text}</i>") == text.strip()
    assert not has_html(text.replace("&notes;", ""))


def test_stripping_moves_no_boundary_between_documents(tmp_path):
    long = "word <a href='some where'>link</a> " * 5000
    content = f"One.<br /><br />Still one.\n<p>\nAnd on.\n\n<hr>\n\n{long}"
    expected = ["One.\nStill one.\nAnd on.", "", ("word link " * 5000).strip()]
    assert documents_in(saved(tmp_path, "a.txt", content), strip_html=True) == expected
    table = saved(tmp_path, "a.csv", "text\na<br><br>b\nc")
    assert documents_in(table, strip_html=True) == ["a\nb", "c"]
    page = saved(tmp_path, "a.HTML", "<script>\n\nvar x;\n\n</script>\n\n<p>a</p>\n\n<p>b</p>")
    assert documents_in(page, strip_html=True) == ["a\nb"]
