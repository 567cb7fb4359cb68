"""`attach`."""

import contextlib
import json
from pathlib import Path
from typing import Literal

from ortstress.cli.values import option_value
from ortstress.data.plan import LOG_LEVELS
from ortstress.live.client import Attachment, Message, RunEnded
from ortstress.report.tables import make_console, operations_table
from ortstress.report.text import printable
from ortstress.scenario.schema import LogLevel, Seconds

_Keyword = Literal["session", "run", "profiling", "logs"]
_WINDOW_SECONDS = 2.0
_SHOWN_OPERATIONS = 15


def attach_to(
    folder: Path,
    level: str | None,
    keywords: str | None,
    state: bool,
    window: str | None,
    duration: str | None,
    as_json: bool,
) -> None:
    listen: dict[str, object] = {"level": LOG_LEVELS.index(option_value("--level", level or "info", LogLevel))}
    if keywords:
        listen["keywords"] = [option_value("--keywords", word, _Keyword) for word in keywords.split(",")]
    detail = window and option_value("--window", window, Literal["basic", "detailed"])
    seconds = option_value("--for", duration, Seconds) if duration else _WINDOW_SECONDS if window else None
    listens = bool(level or keywords) or not (state or window)

    def show(message: Message) -> None:
        # A window's own events are many. They are printed for a listener, and summed up for the rest.
        if as_json:
            print(json.dumps(message), flush=True)
        elif listens or message["event"] in ("state", "window_closed"):
            _show(message)

    with Attachment(folder, show) as run, contextlib.suppress(RunEnded):
        if listens:
            show(run.ask("listen", **listen))
        if state:
            show(run.ask("state"))
        if detail:
            show(run.ask("open_window", detail=detail))
        with contextlib.suppress(KeyboardInterrupt):
            run.follow(seconds if listens or detail else 0)
        if detail:
            show(run.ask("close_window"))


def _show(message: Message) -> None:
    event = message.pop("event")
    if event == "state":
        print(printable(json.dumps(message["sessions"], indent=2, ensure_ascii=False)))
        return
    operations = message.pop("operations", None)
    if "latency_ms" in message:
        message |= {f"{name}_ms": round(value, 3) for name, value in message.pop("latency_ms").items()}
    head = " ".join(filter(None, [message.pop("timestamp", "")[11:23], message.pop("level", ""), event]))
    message.pop("keyword", None)
    print(printable(f"{head} {' '.join(f'{key}={value}' for key, value in message.items())}"), flush=True)
    if operations:
        make_console().print(operations_table(operations[:_SHOWN_OPERATIONS]))
