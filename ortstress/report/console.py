"""A progress bar while the engine works, then a summary."""

from pathlib import Path

from rich.padding import Padding
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from ortstress.campaign.events import Event, FindingSeen, Finished, Noted, Progressed, Started
from ortstress.engine.results import Finding, LoadResult, Report
from ortstress.report.tables import add_row, columns_of, make_console, operations_table, plain_table
from ortstress.report.text import contract_sentence, needs_sentence, plural, printable, size_sentence

_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_SHOWN_OPERATIONS = 8


class ConsoleListener:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._console = make_console()
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[counts]}"),
        )
        quiet = not self._console.is_terminal
        self._progress = Progress(*columns, console=self._console, transient=True, auto_refresh=False, disable=quiet)
        self._task = self._progress.add_task("setting up", total=None, counts="")
        self._told: set[str] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case Noted(text):
                self._told.add(text)
                self._line(f"note: {text}", "yellow")
            case Started(name, build, subjects, seconds):
                variants = f", {len(subjects)} variants" if len(subjects) > 1 else ""
                self._line(f"{name} on ONNX Runtime {build.version}{variants}", "bold")
                self._progress.update(self._task, total=seconds)
            case Progressed(activity, seconds, trials, runs, findings):
                counts = (
                    f"{seconds:.0f}s" + f"  {trials:,} trials  {runs:,} runs" * bool(trials) + f"  {findings} found"
                )
                self._progress.start()
                self._progress.update(
                    self._task,
                    description=activity or "setting up",
                    completed=seconds,
                    counts=counts,
                    refresh=True,
                )
            case FindingSeen(finding) if self._console.is_terminal:
                self._line(f"found {finding.kind} after {finding.first_seconds:.2f}s", "dim")
            case Finished(report):
                self.close()
                self._summarise(report)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

    def _line(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)

    def _block(self, table: Table) -> None:
        self._console.print(Padding(table, (0, 0, 0, 2), expand=False))

    def _summarise(self, report: Report) -> None:
        for finding in sorted(report.findings, key=lambda finding: not finding.known):
            if finding.count or finding.threads:
                self._show_finding(finding, report)
        if len(report.variants) > 1:
            self._show_variants(report)
        for load in report.loads:
            self._show_load(load)
        if report.streams:
            self._show_streams(report)
        if report.statistics and report.statistics["operations"]:
            self._line("")
            self._block(operations_table(report.statistics["operations"][:_SHOWN_OPERATIONS]))
        self._line("")
        for note in filter(lambda note: note not in self._told, report.notes):
            self._line(f"note: {note}", "yellow")
        self._line(f"{report.verdict.upper()}: {report.reason}", _VERDICT_STYLES[report.verdict])
        if report.trials:
            self._line(f"  {_totals(report)}")
            if coverage := _coverage(report):
                self._line(f"  {coverage}")
        if (self._out / "report.html").exists():
            self._line(f"  report: {self._out / 'report.html'}")

    def _show_finding(self, finding: Finding, report: Report) -> None:
        self._line("")
        title = f"{finding.kind} x{finding.count}{' (known)' * finding.known}: {finding.message}"
        self._line(title, "bold red" if report.fails(finding) else "bold yellow")
        if finding.interleaving.rows and finding.kind not in ("leak", "threshold"):
            self._block(columns_of(finding.interleaving))
        rate = f"; failed in {finding.replay} replays" if finding.replay.tries else ""
        needs = f"; {needs_sentence(finding)}" if finding.needs is not None else ""
        self._line(f"  {size_sentence(finding)}{rate}{needs}")
        for line in [contract_sentence(finding), *finding.notes]:
            self._line(f"  {line}", "dim")
        if finding.command:
            self._line(f"  {finding.command}", "bold")

    def _show_variants(self, report: Report) -> None:
        table = plain_table("variant", "findings", "trials", "overlapped", "cut off", left=2)
        for variant in report.variants:
            kinds = [f.kind for f in report.findings if any(seen.variant == variant.label for seen in f.variants)]
            found = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
            counts = (f"{count:,}" for count in (variant.trials, variant.overlapped_calls, variant.cut_off_runs))
            add_row(table, variant.label, found or ("clean" if variant.trials else "not run"), *counts)
        self._line("")
        self._block(table)

    def _show_load(self, load: LoadResult) -> None:
        loop = f"open loop at {load.rate:g}/s" if load.rate else "closed loop"
        self._line(f"\n  {load.variant}{': ' * bool(load.variant)}{loop}, {load.throughput:,.0f} runs/s")
        self._line("  latency ms: " + "  ".join(f"{name} {value:.3f}" for name, value in load.latency_ms.items()))
        growth = "too short to tell" if load.memory_growth_mb is None else f"{load.memory_growth_mb:+.1f} MB"
        self._line(f"  memory after warm-up: {growth}")
        if load.windows:
            self._line(
                f"  {plural(load.windows, 'window')} checked: {load.runs_in_windows:,} runs, {load.events:,} events"
            )
        if load.missed:
            self._line(f"  {plural(load.missed, 'arrival')} never started, and are not in the percentiles", "yellow")

    def _show_streams(self, report: Report) -> None:
        table = plain_table("lane", "replays", "captured ms p50/p95/p99", "uncaptured", "ratio")
        for row in report.streams:
            figures = (
                "/".join(f"{values[name]:.{digits}f}" for name in ("p50", "p95", "p99")) if values else "-"
                for values, digits in ((row.captured_ms, 3), (row.uncaptured_ms, 3), (row.ratio, 2))
            )
            add_row(table, f"{row.variant} {row.lane}".strip(), f"{row.replays:,}", *figures)
        self._line("")
        self._block(table)
        self._line(f"  replays counted in traces: {sum(variant.proven_replays for variant in report.variants):,}")


def _totals(report: Report) -> str:
    counts = f"{plural(report.trials, 'trial')}, {plural(report.runs, 'run')}"
    return f"{counts}, {report.overlapped_calls:,} calls overlapped, {report.seconds:.1f}s"


def _coverage(report: Report) -> str:
    coverage = report.coverage
    if not coverage.distinct_paths or "replay" in coverage.trials_by_strategy:
        return ""
    lapses = f", control lapsed in {plural(coverage.trials_with_lapses, 'trial')}" * bool(coverage.trials_with_lapses)
    boundaries = f"{coverage.boundaries_resolved:,} of {coverage.boundaries_seen:,} boundaries resolved"
    return f"{plural(coverage.distinct_paths, 'distinct path')}, {boundaries}{lapses}"
