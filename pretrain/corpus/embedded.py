"""The default corpus: the English in this Python's standard library, which needs no download."""

import ast
import logging
import re
import sys
import sysconfig
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

from pretrain.cache.entries import cached

# Not every installation has these, so leaving them out keeps the corpus alike across machines.
_SKIPPED_FOLDERS = frozenset(
    [
        "site-packages",
        "dist-packages",
        "test",
        "tests",
        "idlelib",
        "turtledemo",
        "tkinter",
        "lib2to3",
        "distutils",
        "ensurepip",
        "pydoc_data",
    ]
)
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_WORD = re.compile("[A-Za-z]{2}")

logger = logging.getLogger(__name__)


def embedded_corpus() -> Path:
    library = Path(sysconfig.get_path("stdlib"))

    def build(folder: Path) -> None:
        logger.info("Collecting the standard library's documentation")
        text = "\n\n".join(_without_repeats(_documentation(library)))
        (folder / "python-docs.txt").write_text(text + "\n", encoding="utf-8", errors="replace")

    return cached("embedded", [sys.version, str(library)], build) / "python-docs.txt"


def _documentation(library: Path) -> Iterator[str]:
    yield from (topics[name] for name in sorted(topics))
    # Parsed, never imported: some modules do things on import.
    for path in _modules(library):
        with tokenize.open(path) as source, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source.read())
        for node in ast.walk(tree):
            if isinstance(node, _DOCUMENTED) and (docstring := ast.get_docstring(node)):
                yield docstring


def _modules(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".py" and path.is_file():
            yield path
        elif path.is_dir() and path.name not in _SKIPPED_FOLDERS:
            yield from _modules(path)


def _without_repeats(documents: Iterator[str]) -> Iterator[str]:
    """Drop lines without words, and repeats, which would leak into the held-out part."""
    seen: set[str] = set()
    for document in documents:
        paragraphs = []
        for block in re.split(r"\n\s*\n", document.replace("\0", "")):
            lines = (line for line in block.splitlines() if _WORD.search(line))
            paragraph = " ".join(" ".join(lines).split())
            if paragraph and paragraph not in seen:
                seen.add(paragraph)
                paragraphs.append(paragraph)
        if paragraphs:
            yield "\n".join(paragraphs)
