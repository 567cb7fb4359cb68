"""Terminal tables in which users' text is never taken for markup."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ortstress.text import one_line


def make_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, 120)
    return console


def plain_table(*headers: str, left: int = 1) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, header in enumerate(headers):
        table.add_column(Text(one_line(header)), justify="left" if number < left else "right", overflow="fold")
    return table


def add_row(table: Table, *cells: object) -> None:
    table.add_row(*(Text(one_line(cell)) for cell in cells))


def operations_table(operations: list[dict[str, object]]) -> Table:
    table = plain_table("operation", "type", "count", "mean µs", "p50", "p95", "p99", left=2)
    for row in operations:
        times = (f"{row[key]:,.1f}" for key in ("mean_us", "p50_us", "p95_us", "p99_us"))
        add_row(table, row["name"], row["op_type"], f"{row['count']:,}", *times)
    return table
