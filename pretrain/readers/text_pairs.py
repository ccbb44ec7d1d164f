"""The second text of each record, in a corpus of pairs."""

from collections.abc import Mapping, Sequence
from typing import Any

from pretrain.config.data import USUAL_PAIR_FIELD
from pretrain.errors import UserError, require
from pretrain.readers.decoding import InputFile
from pretrain.readers.fields import as_one_text, values_for
from pretrain.readers.records import listed, whole_characters


class SecondTexts:
    def __init__(
        self, file: InputFile, fields: tuple[str, str], first: Sequence[Mapping[str, Any]]
    ) -> None:
        """Tell from a file's `first` records whether it holds pairs, which then all must be."""
        self._text_field, self._field = fields
        values = [value for record in first for value in values_for(self._field, record)]
        is_named = self._field != USUAL_PAIR_FIELD
        names = dict.fromkeys(key for record in first for key in record)
        require(
            values or not (is_named and first),
            f"{file.path} has no field {self._field!r} (data.pair_field), only {listed(names)}.",
        )
        self._are_expected = is_named or any(each and str(each).strip() for each in values)

    def __call__(self, record: Mapping[str, Any], text: str) -> str:
        """Return a record's second text, or nothing. Raise `UserError` for a broken record."""
        values, field = values_for(self._field, record), self._field
        second = as_one_text(values[0]) if values else None
        if len(values) > 1 or not isinstance(second, str | None):
            trouble = "is there twice" if len(values) > 1 else "is not a string"
            raise UserError(f"the field {field!r} {trouble}. data.pair_field=null ignores it.")
        has_first, has_second = bool(text.strip()), bool(second and second.strip())
        if has_second and not self._are_expected:
            raise UserError(
                f"this record has a {field!r}, and the file's first records have none. Keep pairs "
                "in a file of their own, or ignore the field with data.pair_field=null."
            )
        if self._are_expected and has_first != has_second:
            lacking = field if has_first else self._text_field
            raise UserError(f"this pair has only one text, since {lacking!r} is missing or empty.")
        return whole_characters(str(second)) if has_second else ""
