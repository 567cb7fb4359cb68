"""A finding's interleaving, with one column per thread."""

import io
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from ortstress.engine.results import FAILS, Interleaving
from ortstress.model.code import CONTESTED
from ortstress.text import one_line

# Three or more columns that need more than this would wrap every line of source.
_WIDEST_COLUMNS = 160
_HANGING_INDENT = "    "


@dataclass(frozen=True)
class _Cell:
    """What does not fit goes on under an indent, so that it is not taken for another line of source."""

    text: Text

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement.get(console, options, self.text)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        first = self.text.wrap(console, options.max_width, overflow="fold")[0]
        yield first
        if rest := self.text.plain[len(first.plain) :].strip():
            width = max(1, options.max_width - len(_HANGING_INDENT))
            for line in Text(rest, self.text.style).wrap(console, width, overflow="fold"):
                yield Text(_HANGING_INDENT) + line


def columns_of(interleaving: Interleaving) -> Table:
    widths = {column: 0 for column, _ in interleaving.rows}
    for column, text in interleaving.rows:
        widths[column] = max(widths[column], len(text))
    if len(widths) > 2 and sum(widths.values()) > _WIDEST_COLUMNS:
        return _as_list(interleaving)
    table = Table(box=box.MINIMAL, show_edge=False)
    for name in interleaving.threads:
        table.add_column(Text(one_line(name)), overflow="fold")
    for column, text in interleaving.rows:
        cells = [Text() for _ in range(column)]
        table.add_row(*cells, _Cell(Text(one_line(text), _style_of(text))))
    return table


def _as_list(interleaving: Interleaving) -> Table:
    """One row under another, with the thread's name wherever it changes."""
    table, previous = Table("thread", "what it does", box=box.MINIMAL, show_edge=False), None
    for column, text in interleaving.rows:
        name = "" if column == previous else interleaving.threads[column]
        table.add_row(Text(one_line(name)), _Cell(Text(one_line(text), _style_of(text))))
        previous = column
    return table


def columns_as_text(interleaving: Interleaving, width: int = 110) -> str:
    text = io.StringIO()
    Console(file=text, width=width, color_system=None).print(columns_of(interleaving))
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def _style_of(text: str) -> str:
    if FAILS in text:
        return "bold red"
    if CONTESTED in text:
        return "bold yellow"
    return "cyan" if "preempted" in text else ""
