"""What `attach` prints for a person."""

import json
import shlex

from ortstress.cli.slowest import print_slowest
from ortstress.live.target import Message
from ortstress.report.tables import make_console
from ortstress.text import one_line, plural, printable

# The rest is in --json.
_SHOWN_NODES = 15


def say(text: str) -> None:
    print(one_line(text), flush=True)


def print_state(sessions: list[Message]) -> None:
    print(printable(json.dumps(sessions, indent=2, ensure_ascii=False)), flush=True)


def print_event(message: Message) -> None:
    fields = dict(message)
    head = [fields.pop("timestamp", "")[11:23], fields.pop("level", ""), fields.pop("event")]
    fields.pop("keyword", None)
    say(" ".join([*filter(None, head), *(f"{key}={value}" for key, value in fields.items())]))


def print_window(closed: Message) -> None:
    fields = {key: value for key, value in closed.items() if not isinstance(value, dict | list) and key != "full"}
    if closed["runs"]:
        fields |= {f"{name}_ms": round(value, 3) for name, value in closed["latency_ms"].items()}
    print_event(fields)
    if closed.get("full"):
        say("  It ended early, at its bound. --max-events raises that.")
    for trace in closed.get("traces", ()):
        parts = []
        if "events" in trace:
            parts += [plural(trace["runs"], "run"), plural(trace["events"], "event")]
        if "complete" in trace:
            parts.append("complete" if trace["complete"] else f"NOT complete: {'; '.join(trace['problems'])}")
        if "path" in trace:
            parts.append(f"saved as {trace['path']}")
        if parts:
            say(f"  {trace['session']}: {', '.join(parts)}")
        if "accelerator" in trace:
            _print_accelerator(trace["session"], trace["runs"], trace["accelerator"])


def _print_accelerator(session: str, runs: int, summary: Message) -> None:
    parts = [
        plural(runs, "run"),
        "complete" if summary["complete"] else f"NOT complete: {'; '.join(summary['problems'])}",
    ]
    if times := summary["run_us"]:
        parts.append(f"median {summary['median_us']:,.0f} us, longest {summary['max_us']:,} us")
    if "path" in summary:
        parts.append(f"saved as {summary['path']}")
    say(f"  {session}, on the accelerator: {', '.join(parts)}")
    if times:
        say(f"    us of each run: {' '.join(map(str, times[:_SHOWN_NODES]))}{' ...' * (len(times) > _SHOWN_NODES)}")
    for node in summary["nodes"][:_SHOWN_NODES]:
        print(f"    {node['cycles_per_run']:>14,} cycles a run  {one_line(node['name'])}", flush=True)


def print_nodes(title: str, summary: Message) -> None:
    if summary["operations"]:
        print()
        say(title)
        print_slowest(make_console(), summary, _SHOWN_NODES)


def print_recording(saved: Message) -> None:
    counts = ", ".join(f"{plural(count, 'request')} of {name}" for name, count in saved["requests"].items())
    for name, losses in saved["not_kept"].items():
        for loss in losses:
            say(f"{name}: not kept: {loss}.")
    say(f"Recorded {counts}, on ONNX Runtime {saved['ort']}. To stress them:")
    say(f"  ortstress run {shlex.quote(saved['scenario'])}")
