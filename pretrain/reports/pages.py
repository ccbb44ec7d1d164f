"""HTML pages that need no other file and run no script."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from pretrain.reports.terminal import printable


def render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("pretrain.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template(template).render(**values))
