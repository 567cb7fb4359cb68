"""Schedules drawn at random, for what no record of conflicts points to. Two ways of drawing them take turns."""

from ortstress.search.priorities import search_priorities
from ortstress.search.random_positions import search_random_positions
from ortstress.search.rounds import Assignment, Paused, Search

# Each of these is a trial, or a batch of them.
_IN_A_TURN = 4


def search_at_random(given: Assignment) -> Search:
    ways = [Paused(search_priorities(given)), Paused(search_random_positions(given))]
    while True:
        for way in ways:
            yield from way.go_on(_IN_A_TURN)
