"""What a run did not cover, and how to cover it. Each source yields its gaps, one variant at a time."""

from collections.abc import Iterator, Sequence

from ortstress.campaign.advice import Advice
from ortstress.campaign.counts import Counts
from ortstress.campaign.coverage import records_by_model
from ortstress.engine.results import Finding, Gap
from ortstress.engine.subject import Subject
from ortstress.model.command import CommandPlan
from ortstress.search.strategies import CHOICES
from ortstress.search.strategies.leaks import essence_of, looks_at
from ortstress.text import plural


def gaps_of(subjects: Sequence[Subject], counts: Counts, findings: Sequence[Finding], advice: Advice) -> list[Gap]:
    """A gap that several variants share is one gap."""
    labels: dict[Gap, dict[str, None]] = {}
    for subject in subjects:
        label = subject.variant.label
        if subject.plan.command is not None:
            return [*_from_command(subject.plan.command, counts, advice)]
        found = [
            *_from_setup(subject, subjects),
            *_from_search(subject, counts, advice),
            *_from_checks(label, counts, advice),
        ]
        # A look at memory that ends in a finding measures nothing, and would do so again.
        in_the_way = [finding for finding in findings if not finding.known or finding.kind == "leak"]
        if not any(seen.variant == label for finding in in_the_way for seen in finding.variants):
            found += _from_memory(subject, subjects, counts, advice)
        for gap in found:
            labels.setdefault(gap, {})[label] = None
    merged = [Gap(gap.kind, gap.message, tuple(filter(None, where))) for gap, where in labels.items()]
    remedy = "If the library belongs to a package, add that to `control`."
    return [*merged, *_from_lost_control(counts, remedy), *_from_writes(counts, advice)]


def _from_command(plan: CommandPlan, counts: Counts, advice: Advice) -> Iterator[Gap]:
    yield from (Gap(kind, message) for kind, message in plan.gaps)
    if not counts.explored.audits_finished:
        problem = "Not every call, lock and shared access of the program has had a thread held at it."
        yield Gap("places_not_tried", f"{problem} {advice.more_trials}")
    yield from _from_checks("", counts, advice)
    yield from _from_lost_control(counts, "Use the locks and waits of pthreads, C++ or Rust there.")
    yield from _from_writes(counts, advice)


def _from_setup(subject: Subject, subjects: Sequence[Subject]) -> Iterator[Gap]:
    by_model = records_by_model(subjects)
    for record in subject.setup.sessions:
        # One variant may cover what another leaves out.
        alike = by_model[record.model_sha256]
        is_closed = {
            "pool_not_used": any(other.pool_used for other in alike),
            "nodes_not_run": any(other.nodes and other.nodes_run == other.nodes for other in alike),
        }
        for gap in record.gaps:
            if not is_closed.get(gap.kind):
                yield Gap(gap.kind, gap.message)
    if subject.inventory is not None:
        yield from (Gap(kind, message) for kind, message in subject.inventory.gaps)
    if subject.setup.sessions and not subject.makes_runs and subject.variant.scenario.code is None:
        yield Gap("no_runs", "No step runs a model, so no answer was checked under stress. Add a `run` step.")


def _from_search(subject: Subject, counts: Counts, advice: Advice) -> Iterator[Gap]:
    scenario, label, explored = subject.variant.scenario, subject.variant.label, counts.explored
    pool_works = subject.plan.uses_pool and any(record.pool_used for record in subject.setup.sessions)
    if scenario.load is not None or subject.dies_serially or not (subject.is_concurrent or pool_works):
        return
    if not counts.of(label).controlled_trials:
        remedy = advice.more_of(*CHOICES["explore"])
        yield Gap("no_controlled_trial", f"No trial ran under a schedule, so a narrow race would be missed. {remedy}")
        return
    if subject.inventory and subject.inventory.depends_on_time and label not in counts.with_time_jumps:
        problem = "Your code has timers or reads the clock, but no trial let time pass between its calls."
        remedy = advice.more_of("shared_state")
        yield Gap("time_not_passed", f"{problem} {remedy}")
    if not subject.has_native_code:
        return
    if subject.build.control != "instructions":
        problem = f"Threads were stopped only between steps, never inside ORT: {subject.build.control_note}."
        yield Gap("coarse_control", f"{problem} `ortstress doctor` says what is missing here.")
        return
    if pool_works and label not in counts.with_pool_control:
        problem = "ORT's pool threads ran free, so a narrow race between them would be missed."
        yield Gap("pool_not_controlled", f"{problem} Run the model alone, and not on a GPU, to have them scheduled.")
    if label in explored.audits_finished:
        return
    if explored.audit_problem:
        problem = f"Writes to shared memory could not be watched: {explored.audit_problem.rstrip('.')}."
        needs = "That needs Linux with glibc, and a provider that uses no GPU."
        remedy = "Try smaller inputs, or a smaller model." if label in explored.audits_begun else needs
        yield Gap("audit_impossible", f"{problem} {remedy}")
    else:
        yield Gap(
            "audit_unfinished", f"Not all of ORT's writes to shared memory were listed. {advice.more_of('audit')}"
        )


def _from_lost_control(counts: Counts, remedy: str) -> Iterator[Gap]:
    by_variant = counts.trials_with_lapses
    if by_variant:
        controlled = sum(counts.of(label).controlled_trials for label in by_variant)
        yield Gap(
            "control_lost",
            f"{sum(by_variant.values()):,} of {plural(controlled, 'scheduled trial')} lost control: a thread waited "
            "in a way that the scheduler cannot see, such as on a lock of a native library, so the others had to "
            "run on. From there the order of the threads was left to chance, so a race behind that wait may be missed. "
            f"{remedy}",
            tuple(filter(None, by_variant)),
        )


def _from_memory(subject: Subject, subjects: Sequence[Subject], counts: Counts, advice: Advice) -> Iterator[Gap]:
    """A search that is asked for schedules only, or for a number of trials, is not asked about memory."""
    scenario = subject.variant.scenario
    if scenario.load or scenario.search.trials or scenario.search.strategy not in ("auto", "stress"):
        return
    if subject.dies_serially:
        return
    measured = [
        essence_of(other, trial)
        for other in subjects
        if other.plan.sessions == subject.plan.sessions
        for trial in looks_at(other)
        if trial.look.name in counts.memory.get(other.variant.label, {})
    ]
    missing = dict.fromkeys(
        trial.look.name for trial in looks_at(subject) if essence_of(subject, trial) not in measured
    )
    if missing:
        problem = f"Memory was not measured under {' or '.join(missing)}, so a leak there would be missed."
        yield Gap("memory_not_measured", f"{problem} {advice.more_trials}")


def _from_checks(label: str, counts: Counts, advice: Advice) -> Iterator[Gap]:
    for each in counts.gave_up.get(label, {}).values():
        remedy = f" {advice.more_time}" if each.needs_time else ""
        yield Gap("check_gave_up", f"The {each.check} check gave up: {each.message}{remedy}")


def _from_writes(counts: Counts, advice: Advice) -> Iterator[Gap]:
    writes = counts.explored.writes.values()
    left = [write for write in writes if not write.raced]
    if left:
        unlocked = sum(write.is_unlocked for write in left)
        yield Gap(
            "shared_writes_not_raced",
            f"{len(left):,} of {plural(len(writes), 'shared write')} were not raced against another thread "
            f"({unlocked or 'none'} of these made with no lock held). {advice.more_trials}",
        )
