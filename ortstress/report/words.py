"""Says the same things about a run in the same way, on the console, in JUnit and in HTML."""

import math

from ortstress.engine.results import Gap, Lead, LoadResult, MemoryUse, Report, VariantResult
from ortstress.model.memory import UNITS
from ortstress.text import plural

# A longer list would bury the sentence. report.json has them all.
_NAMED_VARIANTS = 2
_MEMORY_NAMES = {
    "heap": "the heap",
    "global": "a global",
    "input": "the caller's input",
    "shard": "memory that two threads of one Run both write",
    "program": "memory that its threads share",
}


def headline(report: Report) -> str:
    """As in "FAIL: 1 finding" or "PASS, with 2 gaps: no finding"."""
    if report.verdict != "pass":
        return f"{report.verdict.upper()}: {report.reason}"
    words = (
        f"PASS, with {plural(len(report.gaps), 'gap')}: {report.reason}" if report.gaps else f"PASS: {report.reason}"
    )
    if report.ort is not None and report.ort.control == "calls":
        words += " (threads were scheduled only at and inside ORT's calls)"
    return words + ordering_note(report)


def ordering_note(report: Report) -> str:
    """Part of a pass, and no gap, since no setting could close it."""
    is_due = report.verdict == "pass" and report.ort is not None and report.ort.orders_memory_weakly
    return " (this processor's weaker memory ordering was not explored)" if is_due else ""


def without_findings(variant: VariantResult) -> str:
    if not variant.trials:
        return "not run"
    return f"none; {plural(len(variant.not_compared), 'output')} not compared" if variant.not_compared else "clean"


def totals(report: Report) -> str:
    counts = f"{plural(report.trials, 'trial')}, {plural(report.runs, 'run')}"
    return f"{counts}, {plural(report.overlapped_calls, 'call')} overlapped, {report.seconds:.1f} s"


def coverage_rows(report: Report) -> list[tuple[str, str]]:
    """A title and a sentence for each thing that the run can speak of."""
    coverage, rows = report.coverage, []
    if "replay" in coverage.trials_by_strategy or not report.trials:
        return []
    if coverage.distinct_inputs:
        parts = [
            plural(coverage.distinct_inputs, "distinct input"),
            f"{coverage.outputs_compared:,} of {plural(coverage.outputs, 'output')} compared",
        ]
        if coverage.nodes:
            parts.append(f"{coverage.nodes_run:,} of {plural(coverage.nodes, 'node')} run")
        if coverage.pool_used:
            parts.append("ORT's thread pool used")
        rows.append(("Coverage", ", ".join(parts)))
    writes = coverage.shared_writes
    if writes.seen:
        raced = f"{writes.raced:,} of {writes.seen:,} raced"
        rows.append(
            ("Shared writes", f"{raced}, {writes.unlocked or 'none'} made with no lock held{_where_listed(report)}")
        )
    if controlled := sum(variant.controlled_trials for variant in report.variants):
        paths = plural(coverage.distinct_paths, "distinct path")
        sentence = f"{plural(controlled, 'trial')} took {paths} through the code"
        if coverage.trials_with_lapses:
            sentence += f"; in {coverage.trials_with_lapses:,} a thread waited in a way that cannot be scheduled"
        rows.append(("Schedules", sentence))
    rows += _extent_rows(report)
    if report.memory:
        rows.append(("Memory", memory_sentence(report.memory)))
    return rows


def _where_listed(report: Report) -> str:
    return " (the report lists those that did no harm)" if report.leads else ""


def _extent_rows(report: Report) -> list[tuple[str, str]]:
    search, rows = report.search, []
    if report.verdict != "fail" and search.assumes:
        rows.append(("Assumed", " ".join(search.assumes)))
    if report.verdict != "fail" and search.reason:
        rows.append(("Sampled", f"Not every schedule of your code was run, because {search.reason}."))
    if report.verdict != "fail" and search.seconds_left:
        rows.append(
            ("Unfinished", f"The search would have finished its plan in about {duration(search.seconds_left)} more.")
        )
    return rows


def duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{math.ceil(seconds)} s"


def memory_sentence(uses: list[MemoryUse]) -> str:
    """Of the greediest among them."""
    sentence = f"peak {max(use.peak_mb for use in uses):,.1f} MB, {max(use.idle_mb for use in uses):,.1f} MB when idle"
    kept = []
    for look in dict.fromkeys(use.look for use in uses if use.look != "load"):
        most = max(use.kept_bytes_per_call for use in uses if use.look == look)
        kept.append(f"{plural(round(most), 'byte')} a {UNITS.get(look, 'call')}")
    return f"{sentence}; kept {', '.join(kept)}" if kept else sentence


def gap_sentence(gap: Gap, report: Report) -> str:
    if not gap.variants or len(gap.variants) == len(report.variants):
        return gap.message
    if len(gap.variants) > _NAMED_VARIANTS:
        return f"{gap.message} (In {len(gap.variants)} {'models' if report.models else 'variants'}.)"
    return f"{gap.message} (In {'; '.join(gap.variants)}.)"


def lead_sentence(lead: Lead) -> str:
    place = f"{lead.function} at {lead.where}" if lead.function else lead.where
    sentence = f"{place} writes to {_MEMORY_NAMES.get(lead.memory, lead.memory)} during {lead.step}"
    if lead.node:
        sentence += f", in node {lead.node} ({lead.op_type})"
    result = "racing it caused no finding" if lead.raced else "it was not raced"
    return f"{sentence}, with no lock held; {result}"


def settings_of(session: str, report: Report) -> list[str]:
    """Each way in which a variant sets the session up."""
    return list(dict.fromkeys(variant.settings[session] for variant in report.variants if session in variant.settings))


def loop_sentence(load: LoadResult) -> str:
    loop = f"open loop at {load.rate:g}/s" if load.rate else "closed loop"
    return f"{loop}, {load.throughput:,.0f} runs/s"
