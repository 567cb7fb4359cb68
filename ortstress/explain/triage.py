"""Turns the trial that first showed a fault into the best one to hand over."""

import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Rate, Sighting
from ortstress.engine.runner import Runner
from ortstress.explain.ablations import find_needs
from ortstress.explain.code import closer_look, code_notes
from ortstress.explain.findings import Entry, Provenance, describe
from ortstress.explain.memory_options import explain_memory_options
from ortstress.explain.places import Places
from ortstress.explain.refining import Refiner, has_free_pool, is_least_race, share_of
from ortstress.explain.shared import name_what_is_shared
from ortstress.model.contract import PROMISED
from ortstress.model.trial import Mode
from ortstress.scenario.requests import has_requests
from ortstress.search.hunt import Catch, Reproducer
from ortstress.text import plural

# What reduces a model or its inputs needs onnx, which is slow to import and of no use to a race of plain code.
if TYPE_CHECKING:
    from ortstress.explain.reduction.reducer import Reducer, Reduction
    from ortstress.explain.reduction.requests import Requests

# Each other variant gets a case of its own, with a rough rate.
_MOST_OTHER_VARIANTS = 3
_OTHER_VARIANT_TRIES = 5
# A model is taken not to fail after as many tries as should have failed this often.
_EXPECTED_FAILURES = 4
# The kinds of finding that a kernel can be to blame for.
_FAULTS_OF_NODES = ("wrong_output", "run_error", "crash", "hang", "lock_order")


class Triage:
    def __init__(
        self, runner: Runner, entry: Entry, seconds: float, private: bool = False, is_brief: bool = False
    ) -> None:
        """`is_brief`: a steady failure is replayed only a few times, and nothing is taken away to see what it needs."""
        self._is_brief = is_brief
        # As the returned trial shows it. A smaller model has other names for its outputs.
        self.cause = entry.key[1]
        self.provenance = Provenance(entry.best.subject)
        self._entry = entry
        self._finding = entry.finding
        self._seconds = seconds
        self._private = private
        self._reproducer = Reproducer(runner, lambda symptom: symptom.key == (self._finding.kind, self.cause))

    def explain(self) -> Outcome:
        """Fills in the finding, and returns the trial that it now describes. That may be on a smaller model."""
        finding, outcome = self._finding, self._entry.best
        if least := self._least_race():
            outcome = least
        elif outcome.trial.load is None:
            catch = Refiner(self._reproducer, outcome.subject, self._seconds, self._is_brief).refine(outcome.trial)
            catch = self._on_generated_inputs(catch)
            self._describe(catch.outcome or outcome)
            # A try at a leak takes seconds, and a reduction takes dozens.
            if outcome.subject.models and outcome.trial.mode is not Mode.LEAK:
                catch = self._on_smaller_model(catch)
            outcome, finding.replay = catch.outcome or outcome, catch.rate
            if not self._is_brief:
                finding.needs, finding.undetermined = find_needs(
                    self._reproducer, outcome, finding.kind, catch.rate, self._seconds * 0.2
                )
            explain_memory_options(self._reproducer, outcome, finding, self._seconds * 0.2)
        finding.notes[:0] = self._describe(outcome).notes()
        if outcome.trial.schedule and has_free_pool(outcome.subject, outcome.trial):
            finding.notes.append("ORT's own pool threads ran free, so the schedule alone does not fix the outcome.")
        if outcome.history.control_losses:
            finding.notes.append(
                "A thread waited in a way that ortstress cannot see, so this may not replay every time."
            )
        closer = closer_look(self._reproducer, outcome)
        finding.notes += code_notes(self._reproducer, outcome, closer)
        symptom = self._reproducer.target_fault_in(closer) if closer else None
        if least:
            finding.replay = Rate(2 if symptom else 1, 2)  # that one, and the closer look
        if closer is not None and symptom is not None:
            name_what_is_shared(closer, symptom, finding)
        return outcome

    def _least_race(self) -> Outcome | None:
        """For a brief triage: the run that confirmed the survey's failure, if nothing could be taken out of it."""
        replayed = self._entry.best.unsurveyed
        if self._is_brief and replayed and self._reproducer.target_fault_in(replayed) and is_least_race(replayed):
            return replayed
        return None

    def elsewhere(self) -> list[tuple[Sighting, Outcome, Provenance]]:
        """The other variants' schedules, each with its own rate. They are on the original model."""
        reproducer = Reproducer(self._reproducer.runner, lambda symptom: symptom.key == self._entry.key)
        others: list[tuple[Sighting, Outcome, Provenance]] = []
        for sighting in self._finding.variants:
            sample = self._entry.samples[sighting.variant]
            if sample is self._entry.best:
                sighting.replay = self._finding.replay
            elif sample.trial.schedule and len(others) < _MOST_OTHER_VARIANTS:
                provenance = Provenance(sample.subject)
                for name in _sessions_with_requests(sample):
                    if name not in self.provenance.needing_requests:
                        sample = _requests(reproducer, sample, name, _OTHER_VARIANT_TRIES).generated() or sample
                catch = reproducer.repeat(sample.subject, sample.trial, _OTHER_VARIANT_TRIES, self._seconds * 0.05)
                sighting.replay = catch.rate
                others.append((sighting, sample, provenance))
        return others

    def _on_generated_inputs(self, catch: Catch) -> Catch:
        """Before the model is cut, since a cut is fed values that are computed from the inputs."""
        original = outcome = catch.outcome or self._entry.best
        for name in _sessions_with_requests(original):
            requests = _requests(self._reproducer, outcome, name, _tries_to_see(catch.rate))
            found = requests.generated()
            # A failure that did not come again on the real ones either says nothing about them.
            if found is None and catch.outcome is not None:
                self.provenance.needing_requests.add(name)
                self._finding.notes.append(f"It did not show on generated inputs for session {name}.")
                found = requests.fewest()
            outcome = found or outcome
        if outcome is original:
            return catch
        if outcome.trial.mode is Mode.LEAK:
            return Catch(Rate(1, 1), outcome)  # it confirms itself
        refined = Refiner(self._reproducer, outcome.subject, self._seconds).refine(outcome.trial)
        return refined if refined.outcome else Catch(Rate(1, refined.rate.tries + 1), outcome)

    def _symptom_in(self, outcome: Outcome) -> Symptom:
        symptom = self._reproducer.target_fault_in(outcome)
        assert symptom is not None
        return symptom

    def _describe(self, outcome: Outcome) -> Places:
        symptom, places = self._symptom_in(outcome), Places(self._reproducer.runner, outcome)
        describe(self._finding, outcome, symptom)
        places.fill_in(self._finding, symptom)
        return places

    def _on_smaller_model(self, catch: Catch) -> Catch:
        """Also names the node, where what is left of the model shows it."""
        from ortstress.explain.reduction.reducer import Reducer, can_reduce

        finding, outcome = self._finding, catch.outcome or self._entry.best
        session = _session_of(outcome, self._symptom_in(outcome))
        if not can_reduce(outcome.subject, session):
            return catch
        may_be_a_node = finding.kind in _FAULTS_OF_NODES and finding.contract == PROMISED
        is_builtin = outcome.subject.variant.scenario.sessions[session].model.lower().startswith("builtin:")
        if is_builtin and not may_be_a_node:
            return catch
        reproducer = Reproducer(self._reproducer.runner, _same_fault_as(self._entry.key))
        reducer = Reducer(reproducer, outcome, session, _tries_to_see(catch.rate))
        # The built-in models are small already. And a failure that did not come again cannot judge a cut.
        if is_builtin or catch.outcome is None:
            left = reducer.whole()
        else:
            # A kernel's class is mostly named after its operator.
            frames = " ".join(frame for stack in finding.stacks for frame in stack.frames)
            left = reducer.reduce({finding.node, finding.op_type, *re.findall(r"\w+", frames)} - {""})
        if len(left.nodes) < left.original_count:
            smaller = self._confirmed(reproducer, left.outcome, catch.rate)
            if smaller is None:
                finding.notes.append("A smaller model failed too, but less reliably, so the case holds the whole one.")
                return catch
            catch = smaller
            finding.notes.append(_reduction_sentence(left))
        if may_be_a_node and (node := reducer.culprit()):
            finding.node, finding.op_type = node.name or node.output[0], node.op_type
        if self._private and not is_builtin and catch.outcome:
            return self._disguised(reproducer, reducer, catch)
        return catch

    def _disguised(self, reproducer: Reproducer, reducer: "Reducer", catch: Catch) -> Catch:
        from ortstress.explain.reduction.disguise import KEPT

        found = reducer.disguised()
        confirmed = None if isinstance(found, str) else self._confirmed(reproducer, found, catch.rate)
        if confirmed is None:
            reason = found if isinstance(found, str) else "the fault was less reliable with random weights and inputs"
            self._finding.notes.append(f"The case has no stand-in for the private model: {reason}.")
            return catch
        self._finding.disguised = True
        self._finding.notes.append(
            f"The case holds a stand-in for the private model, with neutral names and random numbers. It keeps {KEPT}."
        )
        return confirmed

    def _confirmed(self, reproducer: Reproducer, outcome: Outcome, to_match: Rate) -> Catch | None:
        """The failure on another model, if it is about as reliable there. From then on, that is the finding's cause."""
        symptom = reproducer.target_fault_in(outcome)
        assert symptom is not None
        exact = Reproducer(reproducer.runner, lambda other: other.key == symptom.key)
        catch = Refiner(exact, outcome.subject, self._seconds).refine(outcome.trial)
        was_certain = to_match.hits == to_match.tries and not has_free_pool(outcome.subject, outcome.trial)
        least = 1.0 if was_certain else share_of(to_match) / 2
        if share_of(catch.rate) < least:
            return None
        self.cause = symptom.cause
        return catch


def _requests(reproducer: Reproducer, outcome: Outcome, session: str, tries: int) -> "Requests":
    from ortstress.explain.reduction.requests import Requests

    return Requests(reproducer, outcome, session, tries)


def _sessions_with_requests(outcome: Outcome) -> list[str]:
    return [name for name, session in outcome.subject.variant.scenario.sessions.items() if has_requests(session)]


def _same_fault_as(key: tuple[str, str]) -> Callable[[Symptom], bool]:
    """A wrong answer's cause names an output, and a cut model has others."""
    kind = key[0]
    return lambda symptom: symptom.kind == kind if kind == "wrong_output" else symptom.key == key


def _tries_to_see(rate: Rate) -> int:
    if rate.hits == rate.tries:
        return 2
    return math.ceil(_EXPECTED_FAILURES * rate.tries / max(1, rate.hits))


def _session_of(outcome: Outcome, symptom: Symptom) -> str:
    """The session of the call that failed, or else the first that was run."""
    failed = [call for call in outcome.history.calls if (call.thread, call.step) == (symptom.thread, symptom.step)]
    running = [step for step in outcome.trial.steps if step.action.runs]
    return next(iter([*(call.session for call in failed), *(step.session for step in running)]), "")


def _reduction_sentence(left: "Reduction") -> str:
    operators = ", ".join(dict.fromkeys(node.op_type for node in left.nodes))
    sentence = f"The model was cut from {left.original_count} nodes to {plural(len(left.nodes), 'node')} ({operators})"
    return f"{sentence}." if left.is_minimal else f"{sentence}, before time ran out."
