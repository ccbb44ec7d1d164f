"""HTML pages that need no other file and run no script."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from pretrain.reports.attention_mask import Picture
from pretrain.reports.grid import MARKS, examples, wrapped
from pretrain.reports.masking import MaskingReport
from pretrain.reports.terminal import printable
from pretrain.tokenization.decoder import TokenDecoder

LINE_CELLS = 104
_TEMPLATES = Environment(
    loader=PackageLoader("pretrain.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def masking_page(
    reports: list[MaskingReport],
    token_decoder: TokenDecoder,
    subject: str,
    pictures: Sequence[Picture] = (),
) -> str:
    return render(
        "masks.html",
        subject=subject,
        reports=reports,
        marks=MARKS,
        pictures=pictures,
        examples=[
            list(wrapped(columns, LINE_CELLS)) for columns in examples(reports, token_decoder)
        ],
    )


def render(template: str, **values: object) -> str:
    return printable(_TEMPLATES.get_template(template).render(**values))
