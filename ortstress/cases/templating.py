"""Fills in the templates of a package. Each can use cases/words.py as `text`."""

import functools
from typing import TYPE_CHECKING

from ortstress.cases import words
from ortstress.text import printable

if TYPE_CHECKING:
    import jinja2


def render(template: str, package: str = "ortstress.cases", /, **values: object) -> str:
    return _environment_of(package).get_template(template).render(text=words, **values)


def compile_all(package: str) -> None:
    environment = _environment_of(package)
    for template in environment.list_templates():
        environment.get_template(template)


@functools.cache
def _environment_of(package: str) -> "jinja2.Environment":
    """It keeps the templates that it has compiled, which takes far longer than filling them in."""
    import jinja2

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
    return environment
