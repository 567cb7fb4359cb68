"""Adds the reports of a sweep's models up. It keeps a row for each, and one finding for each cause."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from ortstress.engine.results import Finding, Gap, Lead, ModelResult, Report, SharedWrites, Sighting
from ortstress.text import plural

# Counts of a report's coverage that mean the same when added over models.
_SUMMED = (
    "distinct_paths",
    "trials_with_lapses",
    "distinct_inputs",
    "outputs_compared",
    "outputs",
    "nodes_run",
    "nodes",
)


class Summary:
    """Not for several threads at once."""

    def __init__(self, report: Report) -> None:
        """`report` is the sweep's own, still empty."""
        self._total = report
        self._rows: dict[int, ModelResult] = {}
        self._findings: dict[Hashable, Finding] = {}
        self._strategies: Counter[str] = Counter()
        # By instruction, as the first model to have it showed it.
        self._leads: dict[str, Lead] = {}
        # By kind: the models that have such a gap, each with its first.
        self._gaps: dict[str, dict[str, Gap]] = defaultdict(dict)

    def add(self, number: int, name: str, report: Report, causes: Sequence[str], folder: str | None) -> ModelResult:
        """`causes` go with the report's findings. `folder` holds that report, if it was kept."""
        row = ModelResult(name, report.verdict, report.reason, report.trials, report.seconds, report=folder)
        row.findings = [finding.kind for finding in report.findings]
        row.gaps = list(dict.fromkeys(gap.kind for gap in report.gaps))
        self._rows[number] = row
        self._add_counts(report)
        for finding, cause in zip(report.findings, causes, strict=True):
            self._add_finding(name, replace(finding, case=finding.case and f"{folder}/{finding.case}"), cause)
        for gap in report.gaps:
            self._gaps[gap.kind].setdefault(name, gap)
        for lead in report.leads:
            self._leads.setdefault(lead.where, lead)
        return row

    @property
    def counts(self) -> tuple[int, int, int, int]:
        """Of models, trials, runs and findings."""
        return len(self._rows), self._total.trials, self._total.runs, len(self._findings)

    def report(self) -> Report:
        """With no verdict yet."""
        total = self._total
        total.models = [self._rows[number] for number in sorted(self._rows)]
        total.findings = list(self._findings.values())
        total.coverage.trials_by_strategy = dict(self._strategies)
        total.leads = list(self._leads.values())
        total.gaps = []
        for kind, by_model in self._gaps.items():
            name, gap = next(iter(by_model.items()))
            where = name if len(by_model) == 1 else f"{plural(len(by_model), 'model')}, such as {name}"
            total.gaps.append(Gap(kind, f"In {where}: {gap.message}"))
        return total

    def _add_counts(self, report: Report) -> None:
        total, coverage = self._total, self._total.coverage
        total.ort, total.seed = total.ort or report.ort, report.seed or total.seed
        total.trials += report.trials
        total.runs += report.runs
        total.overlapped_calls += report.overlapped_calls
        self._strategies.update(report.coverage.trials_by_strategy)
        for name in _SUMMED:
            setattr(coverage, name, getattr(coverage, name) + getattr(report.coverage, name))
        coverage.pool_used |= report.coverage.pool_used
        old, new = coverage.shared_writes, report.coverage.shared_writes
        coverage.shared_writes = SharedWrites(old.seen + new.seen, old.raced + new.raced, old.unlocked + new.unlocked)

    def _add_finding(self, name: str, finding: Finding, cause: str) -> None:
        key = merging_key(name, finding, cause)
        sighting = Sighting(name, finding.count, finding.case, finding.replay)
        earlier = self._findings.get(key)
        best = finding if earlier is None else max(earlier, finding, key=_reliability)
        sightings = [*earlier.variants, sighting] if earlier else [sighting]
        self._findings[key] = replace(best, variants=sightings, count=sum(each.count for each in sightings))


def merging_key(model: str, finding: Finding, cause: str) -> Hashable:
    """Equal for one fault in two models. A fault with no known place and no message stays with its model."""
    message = "" if finding.kind == "wrong_output" else cause
    return finding.kind, finding.known, message, finding.op_type or ("" if message else finding.function or model)


def _reliability(finding: Finding) -> float:
    return finding.replay.hits / (finding.replay.tries + 1)
