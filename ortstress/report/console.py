"""A progress bar while the engine works, then a summary whose last line is the verdict."""

from pathlib import Path

from rich.padding import Padding
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from ortstress.campaign.events import Event, FindingSeen, Finished, Noted, Progressed, Started
from ortstress.cases.columns import columns_of
from ortstress.cases.words import (
    contract_sentence,
    heading,
    holdings_lines,
    needs_sentence,
    place_sentence,
    size_sentence,
)
from ortstress.engine.results import Finding, LoadResult, Report
from ortstress.report import words
from ortstress.report.tables import add_row, make_console, operations_table, plain_table
from ortstress.text import indented, one_line, plural

_VERDICT_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
# These keep the summary to about a screen. The report has the rest.
_SHOWN_OPERATIONS = 8
_SHOWN_GAPS = 12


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
                self._note(text)
            case Started(name, build, subjects):
                variants = f", {len(subjects)} variants" if len(subjects) > 1 else ""
                self._line(f"{name} on ONNX Runtime {build.version}{variants}", "bold")
            case Progressed():
                self._show_progress(event)
            case FindingSeen(finding) if self._console.is_terminal:
                self._line(f"found {finding.kind} after {finding.first_seconds:.2f}s", "dim")
            case Finished(report):
                self.close()
                self._summarise(report)

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

    def _line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(one_line(text), style), soft_wrap=True)

    def _block(self, table: Table) -> None:
        self._console.print(Padding(table, (0, 0, 0, 2), expand=False))

    def _note(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._console.print(Text(indented(f"note: {text}"), "yellow"), soft_wrap=True)

    def _show_progress(self, now: Progressed) -> None:
        counts = [f"{now.seconds:.0f}s"]
        if now.trials:
            counts += [plural(now.trials, "trial"), plural(now.runs, "run")]
        counts.append(f"{now.findings} found")
        if now.seconds_left:
            counts.append(f"about {words.duration(now.seconds_left)} left")
        self._progress.start()
        self._progress.update(
            self._task,
            description=one_line(now.activity),
            completed=now.seconds,
            total=now.seconds + now.seconds_left if now.seconds_left else None,
            counts="  ".join(counts),
            refresh=True,
        )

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
            self._line()
            self._block(operations_table(report.statistics["operations"][:_SHOWN_OPERATIONS]))
        self._line()
        for note in report.notes:
            self._note(note)
        self._show_coverage(report)
        if (self._out / "report.html").exists():
            self._line(f"  {'Report':<15}{self._out / 'report.html'}")
        self._show_some("gap", [words.gap_sentence(gap, report) for gap in report.gaps], _SHOWN_GAPS, "yellow")
        style = "bold yellow" if report.verdict == "pass" and report.gaps else _VERDICT_STYLES[report.verdict]
        self._console.print(Text(indented(words.headline(report)), style), soft_wrap=True)

    def _show_coverage(self, report: Report) -> None:
        if report.trials:
            for title, sentence in [("Tried", words.totals(report)), *words.coverage_rows(report)]:
                self._line(f"  {title:<15}{sentence}")

    def _show_some(self, noun: str, sentences: list[str], most: int, style: str) -> None:
        for sentence in sentences[:most]:
            self._console.print(Text(indented(f"{noun}: {sentence}"), style), soft_wrap=True)
        if len(sentences) > most:
            self._line(f"and {plural(len(sentences) - most, f'more {noun}')}, in the report", style)

    def _show_finding(self, finding: Finding, report: Report) -> None:
        self._line()
        known = " (known)" if finding.known else ""
        style = "bold red" if report.fails(finding) else "bold yellow"
        self._line(f"{finding.kind} x{finding.count}{known}: {heading(finding) or finding.message}", style)
        if heading(finding):
            self._line(f"  {finding.message}")
        if place := place_sentence(finding):
            self._line(f"  {place}", "bold")
        if finding.interleaving.rows and finding.kind not in ("leak", "threshold"):
            self._block(columns_of(finding.interleaving))
        clauses = [size_sentence(finding)]
        if finding.replay.tries:
            clauses.append(f"failed in {finding.replay} replays")
        if finding.needs is not None:
            clauses.append(needs_sentence(finding))
        self._line(f"  {'; '.join(clauses)}")
        for line in filter(None, [contract_sentence(finding), *finding.notes]):
            self._line(f"  {line}", "dim")
        if finding.command:
            for line in holdings_lines(finding):
                self._line(f"  {line}")
            self._line(f"  {finding.command}", "bold")

    def _show_variants(self, report: Report) -> None:
        table = plain_table("variant", "findings", "trials", "overlapped calls", left=2)
        for variant in report.variants:
            kinds = [f.kind for f in report.findings if any(seen.variant == variant.label for seen in f.variants)]
            found = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
            counts = (f"{count:,}" for count in (variant.trials, variant.overlapped_calls))
            add_row(table, variant.label, found or words.without_findings(variant), *counts)
        self._line()
        self._block(table)

    def _show_load(self, load: LoadResult) -> None:
        self._line()
        self._line(
            f"  {load.variant}: {words.loop_sentence(load)}" if load.variant else f"  {words.loop_sentence(load)}"
        )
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
        self._line()
        self._block(table)
        self._line(f"  replays counted in traces: {sum(variant.proven_replays for variant in report.variants):,}")
