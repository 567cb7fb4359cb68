"""Compares the exhaustive search with a brute-force enumeration, on seeded random small programs.

Usage: python benchmarks/exhaustive.py [--programs N] [--first SEED]
"""

import argparse
import statistics
import sys

from labs import new_lab
from support.small_programs import draw_program, enumerate_outcomes, search_outcomes, source_of


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=200)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    schedules, outcomes, wrong = [], [], 0
    with new_lab() as (lab, folder):
        for seed in range(arguments.first, arguments.first + arguments.programs):
            program, own_folder = draw_program(seed), folder / str(seed)
            found, result = search_outcomes(lab, own_folder, program, 2)
            expected = enumerate_outcomes(program, 2)
            schedules.append(result.schedules)
            outcomes.append(len(expected))
            if found != expected or not result.is_complete:
                wrong += 1
                print(f"Seed {seed}: missed {expected - found}, extra {found - expected}. {result.doubt}")
                print(source_of(program), flush=True)
    print(f"{arguments.programs - wrong} of {arguments.programs} programs agree, and are complete.")
    for name, counts in (("Schedules", schedules), ("Outcomes", outcomes)):
        print(f"{name}: median {statistics.median(counts)}, most {max(counts)}, in all {sum(counts):,}")
    return wrong


if __name__ == "__main__":
    sys.exit(bool(main()))
