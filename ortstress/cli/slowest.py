"""Prints the answer to "what is slow?", for `trace` and `attach`."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console

from ortstress.report.tables import add_row, plain_table

# With the table of nodes, this still fits one screen.
_SHOWN_TYPES = 10


def print_slowest(console: Console, summary: Mapping[str, Any], shown: int) -> None:
    operations, types = summary["operations"], summary["operator_types"]
    if not operations:
        return
    device = ["on device"] if any(row["device_us"] for row in operations) else []
    table = plain_table("node", "type", "share", "total ms", *device, "count", "mean µs", "p50", "p99", left=2)
    for row in operations[:shown]:
        on_device = [_percent(row["device_us"], row["total_us"]) for _ in device]
        times = [_microseconds(row[key]) for key in ("mean_us", "p50_us", "p99_us")]
        total = f"{row['total_us'] / 1000:,.2f}"
        add_row(
            table, row["name"], row["op_type"], f"{row['share']:.1%}", total, *on_device, f"{row['count']:,}", *times
        )
    console.print(table)
    _print_rest(console, len(operations) - shown)
    table = plain_table("operator type", "share", "total ms", "nodes", "count")
    for row in types[:_SHOWN_TYPES]:
        total = f"{row['total_us'] / 1000:,.2f}"
        add_row(table, row["op_type"], f"{row['share']:.1%}", total, f"{row['nodes']:,}", f"{row['count']:,}")
    console.print()
    console.print(table)
    _print_rest(console, len(types) - _SHOWN_TYPES)


def _microseconds(value: float) -> str:
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _print_rest(console: Console, count: int) -> None:
    if count > 0:
        console.print(f"and {count:,} more; --json lists all")
