"""A finding's interleaving, with one column per thread."""

import io

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ortstress.engine.results import FAILS, Interleaving
from ortstress.text import one_line


def columns_of(interleaving: Interleaving) -> Table:
    table = Table(box=box.MINIMAL, show_edge=False)
    for name in interleaving.threads:
        table.add_column(Text(one_line(name)), overflow="fold")
    for column, text in interleaving.rows:
        cells = [Text() for _ in range(column)]
        table.add_row(*cells, Text(one_line(text), _style_of(text)))
    return table


def columns_as_text(interleaving: Interleaving, width: int = 110) -> str:
    text = io.StringIO()
    Console(file=text, width=width, color_system=None).print(columns_of(interleaving))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _style_of(text: str) -> str:
    if FAILS in text:
        return "bold red"
    return "cyan" if "preempted" in text else ""
