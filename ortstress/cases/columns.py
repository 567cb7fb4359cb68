"""A finding's interleaving, with one column per thread."""

import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement, measure_renderables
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

    texts: Sequence[Text]

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return measure_renderables(console, options, self.texts)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for text in self.texts:
            first = text.wrap(console, options.max_width, overflow="fold")[0]
            yield first
            if rest := text.plain[len(first.plain) :].strip():
                width = max(1, options.max_width - len(_HANGING_INDENT))
                for line in Text(rest, text.style).wrap(console, width, overflow="fold"):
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
    for column, cell in _turns(interleaving):
        table.add_row(*(Text() for _ in range(column)), cell)
    return table


def _as_list(interleaving: Interleaving) -> Table:
    """One row under another, with the thread's name wherever it changes."""
    table = Table("thread", "what it does", box=box.MINIMAL, show_edge=False)
    for column, cell in _turns(interleaving):
        table.add_row(Text(one_line(interleaving.threads[column])), cell)
    return table


def _turns(interleaving: Interleaving) -> Iterator[tuple[int, _Cell]]:
    """The rows that one thread has in a row, with its column."""
    for column, rows in itertools.groupby(interleaving.rows, lambda row: row[0]):
        yield column, _Cell([Text(one_line(text), _style_of(text)) for _, text in rows])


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
