"""The search of the user's code. It runs every schedule within the bound if it can, and else the likeliest ones."""

from ortstress.search.code.directed import search_at_random, search_directed, search_lockstep
from ortstress.search.code.exhaustive import ExhaustiveSearch
from ortstress.search.explored import Exhaustion
from ortstress.search.rounds import Assignment, Paused, Search, in_turns

# A program with no more schedules than this needs no direction.
_FEW_SCHEDULES = 24
# Where it is known that the schedules will not be exhausted, so many directed trials come first.
_DIRECTED_FIRST = 60
_PLANNED_TRIALS = 300
# The plan runs on to the last schedule if there seem to be no more than this.
_MOST_PLANNED_SCHEDULES = 1000
# Once all schedules are through, the second rounds get as many trials again, and at least this many.
_LEAST_SECOND_ROUND_TRIALS = 60
_RANDOM_TRIALS = 40
# Where each trial runs a large model or other programs, the plan is so many times shorter.
_EXPENSIVE_DIVISOR = 5


def search_shared_state(given: Assignment) -> Search:
    subject, plan, result = given.subject, given.plan, Exhaustion()
    given.explored.exhaustion[subject.variant.label] = result
    is_expensive = subject.is_large or (subject.inventory is not None and subject.inventory.starts_programs)
    divisor = _EXPENSIVE_DIVISOR if is_expensive else 1
    exhaustive = ExhaustiveSearch(subject, given.rng, result)
    cold, directed = Paused(exhaustive.cold()), Paused(search_directed(subject))

    def can_finish_within(schedules: int) -> bool:
        return not result.doubt and result.schedules + exhaustive.waiting <= schedules

    while not cold.is_done and can_finish_within(_FEW_SCHEDULES):
        yield from cold.go_on(1)
    if not result.is_complete:
        yield from directed.go_on(_DIRECTED_FIRST if result.doubt else 2)
    second_rounds = Paused(in_turns(exhaustive.warm(), exhaustive.after_damage()))
    # The directed search mostly races two threads at a time, so it sees less of a program with more.
    usual_share = min(len(subject.threads) - 1, 3) if len(subject.threads) > 2 and not result.doubt else 1
    while not result.is_complete and not (cold.is_done and directed.is_done):
        left = _PLANNED_TRIALS // divisor - cold.trials - directed.trials
        can_finish = can_finish_within(_MOST_PLANNED_SCHEDULES // divisor)
        plan.expect(max(left, exhaustive.waiting + 1 if can_finish else 0))
        yield from cold.go_on(4 if can_finish and directed.trials > _DIRECTED_FIRST else usual_share)
        if not result.is_complete:
            yield from directed.go_on(3 if result.doubt else 1)
    is_planned = result.is_complete or plan.trials_left > 0
    extra = max(_LEAST_SECOND_ROUND_TRIALS // divisor, result.schedules)
    plan.expect(extra * is_planned)
    yield from second_rounds.go_on(extra)
    if result.is_complete:
        # Beyond the bound, but it takes only two trials.
        if exhaustive.can_preempt and not directed.trials:
            plan.expect(2)
            yield from search_lockstep(subject)
        return
    plan.expect(_RANDOM_TRIALS // divisor * is_planned, is_certain=True)
    while True:
        yield from search_at_random(subject, given.rng)
