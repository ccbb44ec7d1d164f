"""Removing HTML's tags and entities, and nothing that merely looks like the start of one."""

import html
import re
from collections.abc import Iterable, Iterator
from html.entities import html5
from pathlib import Path

from pretrain.errors import UserError, require
from pretrain.readers import decoding
from pretrain.readers.chunks import Chunk
from pretrain.readers.records import divided

_NAME = r"[A-Za-z][A-Za-z0-9:-]*+"
_VALUE = r"""\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|"[^"]{0,500}+"|[^\s"'<>]++)"""
_ATTRIBUTES = rf"(?:\s++[A-Za-z_:@][\w:.@-]*+(?:{_VALUE})?|(?<=[\"'])[\w-]++(?:{_VALUE})?)*+"
_ENTITY = r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});"
_MARKUP = re.compile(
    rf"<(?P<closing>/)?(?P<name>{_NAME})(?P<attributes>{_ATTRIBUTES})\s*+(?P<void>/)?>"
    rf"|(?P<entity>{_ENTITY})|(?P<declaration><!(?i:doctype)[^<>]*+>|<\?xml[^<>]*+>)"
)
_CLOSING = re.compile(rf"</({_NAME})\s*>")
_ENDS = {"<!--": "-->", "<script": "</script\\s*>", "<style": "</style\\s*>"}  # of what is unseen
_UNSEEN = re.compile(r"<!--|<(?:script|style)(?=[\s>])", re.IGNORECASE)
_COMMON = re.compile(rf"</{_NAME}>|<(?i:br|p|hr)\s*/?>|<(?i:a|img|div|span) [^<>]*=|{_ENTITY}")
_INLINE = (
    "a abbr b big cite code del em font i ins mark q s small span strike strong sub sup tt u wbr"
)
_BLOCKS = (
    "article blockquote br dd div dt footer h1 h2 h3 h4 h5 h6 header hr li ol p pre section table "
    "title tr ul"
)
_OTHERS = (
    "area audio base body button center col dl embed form head html iframe img input link meta "
    "nav option param script select source style tbody td textarea th thead track video"
)
_IN_PLACE_OF = dict.fromkeys(_INLINE.split(), "") | dict.fromkeys(_BLOCKS.split(), "\n")
_ELEMENTS = {*_IN_PLACE_OF, *_OTHERS.split()}


def has_html(text: str) -> bool:
    return ("<" in text or "&" in text) and bool(_COMMON.search(text))


def unescaped(text: str) -> str:
    """Decode whole entities only. `html.unescape` would also take the `&not` of `&notes;`."""
    return re.sub(_ENTITY, lambda m: html.unescape(m[0]) if _is_entity(m[0]) else m[0], text)


def _is_entity(written: str) -> bool:
    return written[1] == "#" or written[1:] in html5


def without_html(text: str) -> str:
    if "<" not in text and "&" not in text:
        return text
    closed = set(map(str.lower, _CLOSING.findall(text)))

    def replacement(found: re.Match[str]) -> str:
        if not _is_markup(found, closed):
            return found[0]
        if found["entity"]:
            return html.unescape(found[0])
        return _IN_PLACE_OF.get(found["name"].lower(), " ") if found["name"] else ""

    if (plain := _MARKUP.sub(replacement, _seen(text))) == text:
        return text
    lines = (re.sub("[ \t]+", " ", line).strip() for line in plain.split("\n"))
    return "\n".join(filter(None, lines))


def _is_markup(found: re.Match[str], closed: set[str]) -> bool:
    """Tell markup from text such as `<unk>` or `a<b and c>d`. `closed` are the closed tags."""
    if entity := found["entity"]:
        return _is_entity(entity)
    if not (name := (found["name"] or "").lower()):
        return bool(found["declaration"])
    attributes = found["attributes"]
    if found["closing"] or found["void"] or re.search("""=\\s*["']""", attributes):
        return True
    could_be_a_comparison = len(name) == 1 and re.match(r"\s+[\w-]+(?![\w-]|\s*=)", attributes)
    return (name in _ELEMENTS or name in closed) and not could_be_a_comparison


def _seen(text: str) -> str:
    """Remove the comments, scripts and styles that are closed."""
    parts, start, ends = [], 0, dict(_ENDS)
    for opening in _UNSEEN.finditer(text):
        if opening.start() >= start and (end := ends.get(opening[0].lower())):
            if closing := re.compile(end, re.IGNORECASE).search(text, opening.end()):
                parts.append(text[start : opening.start()])
                start = closing.end()
            else:
                del ends[opening[0].lower()]  # nor is any later one
    return "".join([*parts, text[start:]])


def chunks_without_html(path: Path, chunks: Iterable[Chunk], one_page: bool) -> Iterator[Chunk]:
    """Strip a whole document at a time, so that no tag is cut and no <br> ends a document."""
    held: list[Chunk] = []
    length = 0
    for chunk in chunks:
        if (chunk.starts_document or chunk.starts_second) and held:
            if one_page:
                chunk = chunk._replace(text=f"\n{chunk.text}")
            else:
                yield from _stripped(path, held)
                held, length = [], 0
        held.append(chunk)
        if (length := length + len(chunk.text)) > decoding.LONGEST_RECORD:
            raise UserError(
                f"{path} has a document of over {decoding.LONGEST_RECORD:,} characters, the limit "
                "for data.strip_html. If each line is a document, set data.documents=lines."
            )
    if held:
        yield from _stripped(path, held)


def _stripped(path: Path, document: list[Chunk]) -> Iterable[Chunk]:
    text = "".join(chunk.text for chunk in document)
    if (plain := without_html(text)) == text and not any(c.starts_document for c in document[1:]):
        return document
    require(
        not any(chunk.annotations for chunk in document),
        f"{path}: data.strip_html would move the characters that masking.annotations counts. "
        "Remove the HTML before annotating.",
    )
    return divided(plain, [], document[0].starts_second)
