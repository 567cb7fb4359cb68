"""Cuts the lines that a failed trial ran down to those that a reader needs."""

import functools
import itertools
import linecache
import math
import re
from collections.abc import Collection, Sequence

from ortstress.model.code import CONTESTED
from ortstress.model.sites import Site
from ortstress.scheduler.python_sites import PLACES
from ortstress.targets.judging.observations import AFTERWARDS, Seen

# When it began, and in which thread.
Line = tuple[int, int, Site]
# A stretch of one thread is shown whole up to this length.
_WHOLE_TURN = 7
# Of a longer one: its first and last lines, and those that mention what the others stopped beside.
_FIRST, _LAST, _RELATED = 2, 3, 4
_MAX_LINE = 90
_ATTRIBUTE_OR_GLOBAL = re.compile(r"\.(\w+)\b(?!\()|\b([A-Z_]\w*)")
# To an attribute or an item. Such a line is the likelier culprit.
_ASSIGNMENT = re.compile(r"\(?\w+[.\[][^(]*[^=!<>]=[^=]")


def shown_trail(seen: Seen, with_afterwards: bool) -> list[tuple[int, int, str]]:
    """The lines, and the results of the calls. The calls that came afterwards are left out unless they matter."""
    calls = [call for call in seen.calls if call.request.thread >= 0]
    later = [call for call in seen.calls if call.request.thread == AFTERWARDS]
    end = math.inf if with_afterwards or not later else later[0].begin
    lines = zip(seen.trail[::3], seen.trail[1::3], map(Site, seen.trail[2::3]), strict=True)
    notes = _notes_on(seen)
    rows = _shown_lines([line for line in lines if line[0] < end], {str(call.request) for call in calls}, notes)
    rows += [(call.end, call.request.thread, str(call.result)[:100]) for call in calls]
    for call in later:
        rows += [(call.begin, seen.director, str(call.request)), (call.end, seen.director, str(call.result)[:100])]
    return [row for row in rows + seen.events if row[0] < end]


def _notes_on(seen: Seen) -> dict[int, str]:
    """By when they began: the lines that touch what was raced. They are always shown."""
    if (shared := seen.shared) is None:
        return {}
    pairs = zip(seen.contested_lines, shared.accesses, strict=True)
    return {when: f"  {CONTESTED} {shared.name} is {shared.verb(access)}" for when, access in pairs}


def _shown_lines(trail: Sequence[Line], titles: Collection[str], notes: dict[int, str]) -> list[tuple[int, int, str]]:
    """A lambda that is one of the `titles` of the calls is shown as that already."""
    repeats = {site for _, _, site in trail if "lambda" in _source(site) and any(t in _source(site) for t in titles)}
    trail = [line for line in trail if line[2] not in repeats or line[0] in notes]
    turns = [list(turn) for _, turn in itertools.groupby(trail, key=lambda line: line[1])]
    # Where a thread stopped, and went on later, is where the race is.
    names: set[str] = set()
    for number, turn in enumerate(turns):
        resumed = next((later for later in turns[number + 1 :] if later[0][1] == turn[0][1]), None)
        if resumed is not None:
            names.update(*(_names_in(site) for _, _, site in [*turn[-_LAST:], *resumed[:_FIRST]]))
    return [row for turn in turns for row in _rows_of(turn, names, notes)]


def _rows_of(turn: list[Line], names: set[str], notes: dict[int, str]) -> list[tuple[int, int, str]]:
    first_visits = {site: number for number, (_, _, site) in reversed(list(enumerate(turn)))}
    # A loop is shown once.
    firsts = sorted(first_visits.values())
    kept = {*firsts, len(turn) - 1}
    if len(kept) > _WHOLE_TURN:
        related = [number for number in firsts if names & _names_in(turn[number][2])]
        related.sort(key=lambda number: not _ASSIGNMENT.match(_source(turn[number][2])))
        kept = {*firsts[:_FIRST], *related[:_RELATED], *range(len(turn) - _LAST, len(turn))}
    kept |= {number for number, line in enumerate(turn) if line[0] in notes}
    rows, previous = [], -1
    for number in sorted(kept):
        when, thread, site = turn[number]
        if number > previous + 1:
            rows.append((turn[previous + 1][0], thread, f"… {number - previous - 1} more"))
        text = _source(site)
        shortened = text if len(text) <= _MAX_LINE else f"{text[:_MAX_LINE]}…"
        rows.append((when, thread, f"{PLACES[site][0].rpartition('/')[2]}  {shortened}{notes.get(when, '')}"))
        previous = number
    return rows


@functools.cache
def _source(site: Site) -> str:
    _, file, line = PLACES[site]
    return linecache.getline(file, line).strip()


def _names_in(site: Site) -> set[str]:
    return {attribute or name for attribute, name in _ATTRIBUTE_OR_GLOBAL.findall(_source(site))}
