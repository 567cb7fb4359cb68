import pytest

from ortstress.model.audit import Access, HeldLock
from ortstress.model.history import Call, History
from ortstress.model.sites import NO_SITE, STEP_ENTRY, native_site
from ortstress.model.trial import Position
from ortstress.search.writes.leads import leads_of

WRITE, OTHER_WRITE, POINT, ARENA_POINT = (native_site(2, offset) for offset in (0x10, 0x20, 0x30, 0x40))


def write(*locks, site=WRITE, memory="heap", is_atomic=False, points=0):
    return Access(site, False, NO_SITE, False, is_atomic, 1, memory, 0x1000, 0, 0, points, 0, points, 1, list(locks))


def history(*accesses, sites=()):
    return History([Call(0, 0, "run", "main", sites=list(sites), accesses=list(accesses))])


def lock(address=1, mode="exclusive", is_global=False):
    return HeldLock(address, mode, is_global)


@pytest.mark.parametrize(
    ("accesses", "locking"),
    [
        ([write()], "none"),
        ([write(is_atomic=True)], "atomic"),
        ([write(lock(mode="reader"))], "reader"),
        ([write(lock()), write(lock(), site=OTHER_WRITE)], "exclusive"),
        ([write(lock(1)), write(lock(2), site=OTHER_WRITE)], "differing"),
        ([write(lock(), memory="global")], "differing"),
        ([write(lock(is_global=True), memory="global")], "exclusive"),
    ],
)
def test_a_write_is_classed_by_the_locks_that_its_writers_held(accesses, locking):
    assert leads_of(history(*accesses), history(), 1)[0].locking == locking


def test_a_write_is_anchored_at_the_last_point_that_an_ordinary_trial_has_too():
    audited = history(write(points=4), sites=[STEP_ENTRY, POINT, POINT, ARENA_POINT, POINT])
    (lead,) = leads_of(audited, history(sites=[STEP_ENTRY, POINT, POINT, POINT]), 1)
    assert lead.before() == Position(POINT, 1, WRITE, instructions=0, passes=1)
    assert lead.after() == Position(POINT, 1, WRITE, instructions=1, passes=1)
