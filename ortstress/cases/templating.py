"""Fills in the templates of a package. Each can use cases/words.py as `text`."""

import jinja2

from ortstress.cases import words
from ortstress.text import printable


def render(template: str, package: str = "ortstress.cases", /, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = repr
    return environment.get_template(template).render(text=words, **values)
