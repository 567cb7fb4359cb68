"""Each race of tests/support/racy.cc, deep in a model of 300 nodes: when `auto` finds it, and how it replays.

Usage: python benchmarks/planted.py [NAME...]
"""

import sys

from labs import cells, new_lab, table
from support.lab import scenario
from support.racy import DEEPER_RACES, RACES, RacyLibrary

from ortstress.search.hunt import Reproducer
from ortstress.search.portfolio import Portfolio, make_searchers

MOST_TRIALS, REPLAYS = 100, 100


def main(names):
    table("Race", "Found at trial", "The write", "Replays", "Corrected twin")
    with new_lab() as (lab, folder):
        library = RacyLibrary(folder)
        reproducer = Reproducer(lab.runner, lambda symptom: True)
        for op in names or [*RACES, *DEEPER_RACES]:
            callers = [["run"]] * DEEPER_RACES.get(op, 2)
            racy, twin = (lab.prepare(scenario(*callers, **library.session(op, fixed))) for fixed in (0, 1))
            catch = reproducer.search([racy], "auto", float("inf"), trials=MOST_TRIALS)
            found = [f"NOT IN {MOST_TRIALS}", "", ""]
            if catch.outcome:
                trial = catch.outcome.trial
                write = f"{trial.target.memory}, {trial.target.locking}" if trial.target else ""
                # Each is a new fork of the template.
                found = [catch.rate.tries, write, reproducer.repeat(racy, trial, REPLAYS, float("inf")).rate]
            portfolio = Portfolio(make_searchers([twin], "audit", 1, None))
            failures = [bool(outcome.symptoms) for _, outcome in portfolio.outcomes(lab.runner.run_some)]
            writes = portfolio.explored.writes.values()
            raced = f"{sum(write.raced for write in writes)} of {len(writes)} writes raced"
            cells(op, *found, f"{'FAILS' if any(failures) else 'clean'} in {len(failures)} trials, {raced}")


if __name__ == "__main__":
    main(sys.argv[1:])
