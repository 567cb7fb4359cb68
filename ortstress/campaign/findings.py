"""Merges symptoms with one cause into one finding."""

from collections.abc import Sequence

from ortstress.checks.evidence import Symptom
from ortstress.engine.outcome import Outcome
from ortstress.engine.results import Finding, Sighting
from ortstress.explain.findings import Entry, describe, preference
from ortstress.scenario.schema import Known
from ortstress.scenario.variant import Variant


class Findings:
    def __init__(self) -> None:
        # By kind, cause and whether it is known: a fault may be known in one variant, and news in another.
        self.entries: dict[tuple[str, str, bool], Entry] = {}
        self._matched: list[Known] = []

    @property
    def all(self) -> list[Finding]:
        return [entry.finding for entry in self.entries.values()]

    def has(self, symptom: Symptom, variant: Variant) -> bool:
        entry = self.entries.get((*symptom.key, variant.is_known(symptom.kind, symptom.message)))
        return entry is not None and variant.label in entry.samples

    def add(self, symptom: Symptom, outcome: Outcome, strategy: str, trial: int, seconds: float) -> Entry | None:
        """Returns the finding's entry if it is new."""
        variant = outcome.subject.variant
        matching = variant.known_entries(symptom.kind, symptom.message)
        self._matched += [each for each in matching if each not in self._matched]
        key = (*symptom.key, bool(matching))
        is_new = key not in self.entries
        if is_new:
            finding = Finding(symptom.kind, "", bool(matching), first_trial=trial, first_seconds=seconds)
            finding.strategy = strategy
            describe(finding, outcome, symptom)
            self.entries[key] = Entry(finding, symptom.key)
        entry = self.entries[key]
        if variant.label not in entry.samples:
            entry.finding.variants.append(Sighting(variant.label))
        entry.samples[variant.label] = min(entry.samples.get(variant.label, outcome), outcome, key=preference)
        entry.finding.count += 1
        next(seen for seen in entry.finding.variants if seen.variant == variant.label).count += 1
        return entry if is_new else None

    def has_died(self, label: str) -> bool:
        """Whether a trial of that variant ended in a crash or a hang, and so left no counts behind."""
        return any(label in entry.samples and entry.key[0] in ("crash", "hang") for entry in self.entries.values())

    def unmatched(self, variants: Sequence[Variant]) -> list[str]:
        """A sentence for each entry of `known` that matched nothing."""
        sentences = []
        for variant in variants:
            for number, entry in enumerate(variant.scenario.known):
                if entry not in self._matched:
                    sentences.append(_unmatched_sentence(number, entry))
        return list(dict.fromkeys(sentences))


def _unmatched_sentence(number: int, entry: Known) -> str:
    given = [f"{key}: {value}" for key, value in (("kind", entry.kind), ("match", entry.match)) if value]
    if not given and not entry.when:
        return f"known.{number} is empty, so it matched nothing. Give it a `kind` or a `match`, or remove it."
    described = ", ".join(given) or f"when: {', '.join(entry.when)}"
    return f"known.{number} ({described}) matched nothing in this run. Remove it once that fault is gone."
