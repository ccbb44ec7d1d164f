"""The records of a folder of texts: a text a file, labelled by the subfolder that holds it."""

from collections.abc import Iterator

from pretrain.readers.decoding import InputFile, check_length, fragments_of, is_broken
from pretrain.readers.records import Record


def folder_records(folder: InputFile, field: str) -> Iterator[Record]:
    for number, path in enumerate(folder.parts, start=1):
        file, fragments, length = folder._replace(path=path), [], 0
        for fragment in fragments_of(file):
            check_length(path, 1, length := length + len(fragment))
            fragments.append(fragment)
        text, inside = "".join(fragments), path.relative_to(folder.path)
        if not text.strip():
            file.log.note(f"{path} is empty, so it is no record.")
        elif not is_broken(file, 1, text):
            label = {"label": inside.parts[0]} if len(inside.parts) > 1 else {}
            yield number, {field: text, **label, "file": inside.as_posix()}
