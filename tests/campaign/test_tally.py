"""Findings, gaps and the verdict, from outcomes that are made up here. No worker runs."""

import dataclasses

import pytest
from support.campaigns import variants_from
from support.lab import scenario

from ortstress.campaign.advice import CALLERS
from ortstress.campaign.counts import Counts
from ortstress.campaign.events import Bus, FindingSeen
from ortstress.campaign.tally import Tally
from ortstress.campaign.verdict import Policy
from ortstress.checks.evidence import GaveUp, Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.subject import Subject
from ortstress.model.coverage import SessionRecord, Setup, SetupGap
from ortstress.model.history import History
from ortstress.model.plan import Build, Plan, ProcessPlan, SessionPlan
from ortstress.model.trial import Schedule
from ortstress.scenario.program import expand_actors
from ortstress.search.explored import Explored, SharedWrite

BUILD = Build("1.0.0", "library", "identity", "", (), "3.11", "instructions")
RECORD = SessionRecord("main", "m.onnx", "hash", distinct_inputs=4, outputs=1, outputs_compared=1, nodes=3, nodes_run=3)
ERROR = Symptom("run_error", "cause", "it broke")


def subject_of(threads=(["run"], ["run"]), label="", record=RECORD, build=BUILD, **top):
    (variant,) = variants_from(scenario(*threads, top={"search": {"trials": 1}} | top))
    plan = Plan(ProcessPlan(), {"main": SessionPlan("main", "m.onnx", "", 1, {}, {})})
    variant = dataclasses.replace(variant, label=label)
    return Subject(variant, plan, build, expand_actors(variant), {}, {}, {}, 0.0, setup=Setup((record,)))


def outcome_of(subject, controlled=True, **facts):
    schedule = Schedule(tuple(range(len(subject.threads)))) if controlled else None
    trial = dataclasses.replace(subject.program(), schedule=schedule, from_template=True)
    return Outcome(subject, trial, History(), **{"runs": 2, "overlapped": 2} | facts)


def tally_of(*outcomes, explored=None, policy=None, listeners=()):
    tally = Tally(Bus(listeners), policy=policy)
    tally.begin(list(dict.fromkeys(outcome.subject for outcome in outcomes)))
    for outcome in outcomes:
        tally.count(outcome, "test")
    tally.add_counts(Counts(explored=explored or Explored(audits_finished={"", "a", "b", "c"})))
    return tally


def gap_kinds(*outcomes, **more):
    return [gap.kind for gap in tally_of(*outcomes, **more).report().gaps]


def write(where, locking, raced):
    return SharedWrite(hash(where), where, "run", "heap", locking, raced=raced)


def test_a_run_that_covered_everything_passes_with_no_gap():
    report = tally_of(outcome_of(subject_of()), policy=Policy(fail_on_gaps=True)).report()
    assert (report.verdict, report.gaps, report.exit_status) == ("pass", [], 0)
    assert (report.coverage.distinct_inputs, report.coverage.nodes_run, report.coverage.outputs_compared) == (4, 3, 1)


@pytest.mark.parametrize(("policy", "status"), [(Policy(), 0), (Policy(fail_on_gaps=True), 3)])
def test_a_gap_changes_the_exit_status_only_on_request(policy, status):
    report = tally_of(outcome_of(subject_of(), controlled=False), policy=policy).report()
    assert (report.verdict, report.gaps[0].kind, report.exit_status) == ("pass", "no_controlled_trial", status)


@pytest.mark.parametrize(
    ("threads", "facts", "reason"),
    [
        ([[{"sleep": "1ms"}]], {"runs": 0, "overlapped": 0}, "nothing ran"),
        ([["capture_state"], ["terminate"]], {"runs": 0}, "nothing ran"),
        ([["run"], ["end_profiling"]], {"runs": 0}, "nothing ran"),
        ([["run"], ["run"]], {"overlapped": 0}, "no calls overlapped"),
    ],
)
def test_a_search_that_showed_nothing_is_inconclusive(threads, facts, reason):
    report = tally_of(outcome_of(subject_of(threads), **facts)).report()
    assert report.verdict == "inconclusive" and reason in report.reason


def test_sessions_that_race_with_no_run_pass_with_a_gap():
    assert gap_kinds(outcome_of(subject_of([["create_session"]] * 2), runs=0)) == ["no_runs"]


def test_a_check_that_gave_up_is_one_gap_that_names_its_variants():
    gave_up = [GaveUp("locks", "too many. Use fewer.")]
    outcomes = [outcome_of(subject_of(label=label), gave_up=gave_up) for label in "ab"]
    (gap,) = tally_of(*outcomes, *outcomes, outcome_of(subject_of(label="c"))).report().gaps
    assert (gap.kind, gap.variants) == ("check_gave_up", ("a", "b")) and "Use fewer" in gap.message


def test_one_variant_closes_the_gap_of_another():
    idle = subject_of(label="a", record=dataclasses.replace(RECORD, gaps=(SetupGap("pool_not_used", "idle"),)))
    working = subject_of(label="b", record=dataclasses.replace(RECORD, pool_used=True))
    assert gap_kinds(outcome_of(idle)) == ["pool_not_used"]
    assert gap_kinds(outcome_of(idle), outcome_of(working)) == []


@pytest.mark.parametrize(
    ("explored", "kind"),
    [
        (Explored(audits_begun={""}), "audit_unfinished"),
        (Explored(audit_problem="not here"), "audit_impossible"),
        (Explored(audits_finished={""}, writes={"a": write("a", "exclusive", raced=False)}), "shared_writes_not_raced"),
    ],
)
def test_shared_writes_that_were_not_seen_or_not_raced_are_a_gap(explored, kind):
    assert gap_kinds(outcome_of(subject_of()), explored=explored) == [kind]


def test_control_between_steps_only_is_a_gap():
    assert gap_kinds(outcome_of(subject_of(build=dataclasses.replace(BUILD, control="steps")))) == ["coarse_control"]


def test_a_timed_search_that_never_looked_at_memory_says_so():
    assert gap_kinds(outcome_of(subject_of(search={"budget": "1s"}))) == ["memory_not_measured"]


def test_an_unlocked_write_that_did_no_harm_is_a_lead_and_no_gap():
    explored = Explored(
        audits_finished={""}, writes={"a": write("lib+0x1", "none", True), "b": write("lib+0x2", "exclusive", True)}
    )
    report = tally_of(outcome_of(subject_of()), explored=explored).report()
    assert ([lead.where for lead in report.leads], report.gaps) == (["lib+0x1"], [])
    assert (report.coverage.shared_writes.seen, report.coverage.shared_writes.unlocked) == (2, 1)


def test_equal_causes_are_one_finding_that_is_announced_once():
    events, subject = [], subject_of()
    report = tally_of(*[outcome_of(subject, symptoms=[ERROR])] * 3, listeners=[events.append]).report()
    assert [finding.count for finding in report.findings] == [3]
    assert sum(isinstance(event, FindingSeen) for event in events) == 1


@pytest.mark.parametrize("entry", [{}, {"match": " "}])
def test_an_empty_known_entry_silences_nothing(entry):
    assert tally_of(outcome_of(subject_of(known=[entry]), symptoms=[ERROR])).report().verdict == "fail"


def test_known_entries_that_matched_nothing_are_named():
    tally = tally_of(outcome_of(subject_of(known=[{"match": "BROKE"}, {"kind": "hang"}, {}]), symptoms=[ERROR]))
    second, third = tally.unmatched_known()
    assert tally.report().verdict == "pass"
    assert second.startswith("known.1 (kind: hang) matched nothing") and third.startswith("known.2 is empty")


def test_a_pool_that_worked_but_was_never_scheduled_is_a_gap():
    free = outcome_of(subject_of(record=dataclasses.replace(RECORD, pool_used=True)))
    free.trial = dataclasses.replace(free.trial, from_template=False)
    forked = dataclasses.replace(free, trial=dataclasses.replace(free.trial, from_template=True))
    assert (gap_kinds(free), gap_kinds(free, forked)) == (["pool_not_controlled"], [])


def test_trials_that_lost_control_are_one_gap_that_counts_them():
    subjects = [subject_of(label=label) for label in "abc"]
    outcomes = [outcome_of(subject) for subject in subjects for _ in range(3)]
    assert gap_kinds(*outcomes) == []
    for lost in (0, 1, 3):
        outcomes[lost].history.control_losses = 2
    report = tally_of(*outcomes, policy=Policy(fail_on_gaps=True)).report()
    (gap,) = report.gaps
    assert (gap.kind, gap.variants, report.exit_status) == ("control_lost", ("a", "b"), 3)
    assert gap.message.startswith("3 of 6 scheduled trials lost control") and report.coverage.trials_with_lapses == 3


def test_a_check_that_needs_time_names_the_callers_budget():
    outcome = outcome_of(subject_of(), gave_up=[GaveUp("leak", "too short.", needs_time=True)])
    (gap,) = tally_of(outcome, policy=Policy(caller=CALLERS["race"])).report().gaps
    assert gap.message.endswith("too short. Raise race's `budget`.")
