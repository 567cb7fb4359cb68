"""Trials to the first failure, for each strategy alone, on the planted and the known faults.

Usage: python benchmarks/strategies.py [--seconds N] [NAME...]
`stress` is plain threads. A search is given up after that many seconds, and shows how far it got.
"""

import argparse

from labs import cells, known_faults, new_lab, table
from support.lab import scenario
from support.racy import RACES, RacyLibrary

from ortstress.search.hunt import Reproducer

STRATEGIES = ("auto", "audit", "random", "hypothesis", "stress")
# No schedule finds these sooner than a single trial or a look at memory does, and each try takes many seconds.
NOT_SEARCHED = ("event-cap", "string-inputs-leak")


def compare(name, lab, data, kinds, seconds):
    subject = lab.prepare(data)
    reproducer = Reproducer(lab.runner, lambda symptom: not kinds or symptom.kind in kinds)
    # Outside the time: a template's start.
    reproducer.search([subject], "audit", 0)
    rates = [reproducer.search([subject], strategy, seconds).rate for strategy in STRATEGIES]
    cells(name, *(f"{rate.tries:,}" if rate.hits else f"not in {rate.tries:,}" for rate in rates))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    table("Fault", *STRATEGIES)
    with new_lab() as (lab, folder):
        library = RacyLibrary(folder)
        for op in RACES:
            if op in (arguments.names or RACES):
                data = scenario(["run"] * 2, ["run"] * 2, **library.session(op))
                compare(op, lab, data, (), arguments.seconds)
    for name, (data, kinds, ort) in known_faults().items():
        if name in arguments.names or not (arguments.names or name in NOT_SEARCHED):
            with new_lab(ort) as (lab, _):
                compare(name, lab, data, kinds, arguments.seconds)


if __name__ == "__main__":
    main()
