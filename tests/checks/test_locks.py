import pytest

from ortstress.checks.evidence import Evidence, GaveUp
from ortstress.checks.locks import check_lock_order
from ortstress.model.history import Acquisition, History
from ortstress.model.sites import native_site


def remarks(*nestings, **history):
    """Each nesting is the locks that one thread took, outermost first."""
    acquisitions = [
        Acquisition(thread, locks[depth], list(locks[:depth]), native_site(1, depth))
        for thread, locks in enumerate(nestings)
        for depth in range(1, len(locks))
    ]
    return list(check_lock_order(Evidence(None, None, History(acquisitions=acquisitions, **history))))


@pytest.mark.parametrize("nestings", [[(1, 2), (2, 1)], [(1, 2), (2, 3), (3, 1)]])
def test_locks_taken_in_a_cycle_are_a_finding(nestings):
    (symptom,) = remarks(*nestings)
    assert symptom.message.startswith(f"{len(nestings)} locks are taken in a cycle")


def test_one_order_is_no_cycle():
    assert remarks((1, 2), (2, 3), (1, 3)) == []


def test_two_orders_under_a_common_lock_are_no_cycle():
    assert remarks((9, 1, 2), (9, 2, 1)) == []


def test_with_nestings_left_unrecorded_the_check_says_that_it_gave_up():
    assert [type(remark) for remark in remarks((1, 2), has_all_acquisitions=False)] == [GaveUp]
