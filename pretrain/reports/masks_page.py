"""Surveys as one HTML page that needs no other file and runs no script."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from pretrain.reports.grid import MARKS, examples, wrapped
from pretrain.reports.sight import Picture
from pretrain.reports.survey import Survey
from pretrain.reports.terminal import printable
from pretrain.words.spelling import Spelling

_LINE_CELLS = 104


def masks_page(
    surveys: list[Survey], spelling: Spelling, subject: str, pictures: Sequence[Picture] = ()
) -> str:
    environment = Environment(
        loader=PackageLoader("pretrain.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("masks.html").render(
        subject=subject,
        surveys=surveys,
        marks=MARKS,
        pictures=pictures,
        names=["text", *(survey.name for survey in surveys)],
        examples=[list(wrapped(columns, _LINE_CELLS)) for columns in examples(surveys, spelling)],
    )
    return printable(page)
