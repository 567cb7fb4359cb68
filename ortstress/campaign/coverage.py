"""What a run covered, from its counts and from what set-up saw."""

import dataclasses
from collections.abc import Iterable, Sequence

import msgspec

from ortstress.campaign.counts import Counts
from ortstress.engine.results import Coverage, Lead, SharedWrites, VariantResult
from ortstress.engine.subject import Subject
from ortstress.explain.findings import Entry
from ortstress.model.coverage import SessionRecord
from ortstress.model.plan import SessionPlan
from ortstress.search.explored import SharedWrite


def coverage_of(subjects: Sequence[Subject], counts: Counts) -> Coverage:
    writes, models = counts.explored.writes.values(), list(records_by_model(subjects).values())
    return Coverage(
        trials_by_strategy=dict(counts.trials_by_strategy),
        distinct_paths=len(counts.paths),
        trials_with_lapses=sum(counts.trials_with_lapses.values()),
        distinct_inputs=sum(max(record.distinct_inputs for record in records) for records in models),
        outputs_compared=sum(min(record.outputs_compared for record in records) for records in models),
        outputs=sum(min(record.outputs for record in records) for records in models),
        nodes_run=sum(_fullest(records).nodes_run for records in models),
        nodes=sum(_fullest(records).nodes for records in models),
        pool_used=any(record.pool_used for records in models for record in records),
        shared_writes=_counted(list(writes)),
        shared_writes_by_library={
            library: _counted([write for write in writes if _library(write) == library])
            for library in sorted(set(map(_library, writes)))
        },
    )


def _library(write: SharedWrite) -> str:
    return write.where.rpartition("+")[0]


def _counted(writes: Sequence[SharedWrite]) -> SharedWrites:
    return SharedWrites(len(writes), sum(write.raced for write in writes), sum(write.is_unlocked for write in writes))


def result_of(subject: Subject, counts: Counts) -> VariantResult:
    plans = subject.plan.sessions
    return msgspec.structs.replace(
        counts.of(subject.variant.label),
        not_compared=sorted({name for plan in plans.values() for name in plan.uncompared}),
        settings={name: _settings_of(plan) for name, plan in plans.items()},
    )


def _settings_of(plan: SessionPlan) -> str:
    entries = {**plan.provider_options, **plan.options, **plan.config, "guard": plan.guard}
    return ", ".join([plan.traits.label, *(f"{key}={value}" for key, value in entries.items())])


def sessions_of(subjects: Sequence[Subject]) -> list[SessionRecord]:
    """One record for each session, and more only where variants give it another model, inputs or tolerances."""
    merged: dict[str, SessionRecord] = {}
    for subject in subjects:
        for record in subject.setup.sessions:
            key = repr(dataclasses.replace(record, nodes=0, nodes_run=0, pool_used=False, gaps=()))
            alike = [merged.get(key, record), record]
            pool_used = any(each.pool_used for each in alike)
            merged[key] = dataclasses.replace(_fullest(alike), pool_used=pool_used, gaps=())
    return list(merged.values())


def records_by_model(subjects: Sequence[Subject]) -> dict[str, list[SessionRecord]]:
    """By the model's hash: one record for each session that has it, in each variant."""
    by_model: dict[str, list[SessionRecord]] = {}
    for subject in subjects:
        for record in subject.setup.sessions:
            by_model.setdefault(record.model_sha256, []).append(record)
    return by_model


def _fullest(records: Sequence[SessionRecord]) -> SessionRecord:
    return min(records, key=lambda record: record.nodes - record.nodes_run)


def leads_of(counts: Counts, entries: Iterable[Entry]) -> list[Lead]:
    """Unlocked writes, less those whose race ended in a finding."""
    targets = [outcome.trial.target for entry in entries for outcome in entry.samples.values()]
    harmful = {target.site for target in targets if target is not None}
    return [
        Lead(write.where, write.step, write.memory, write.node, write.op_type, write.raced)
        for write in counts.explored.writes.values()
        if write.is_unlocked and write.site not in harmful
    ]
