"""Surveys as one HTML page."""

from collections.abc import Sequence

from pretrain.reports.grid import MARKS, examples, wrapped
from pretrain.reports.pages import render
from pretrain.reports.sight import Picture
from pretrain.reports.survey import Survey
from pretrain.units.spelling import Spelling

LINE_CELLS = 104


def masks_page(
    surveys: list[Survey], spelling: Spelling, subject: str, pictures: Sequence[Picture] = ()
) -> str:
    return render(
        "masks.html",
        subject=subject,
        surveys=surveys,
        marks=MARKS,
        pictures=pictures,
        examples=[list(wrapped(columns, LINE_CELLS)) for columns in examples(surveys, spelling)],
    )
