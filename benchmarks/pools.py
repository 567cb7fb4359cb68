"""Correct models with their pools under the schedule: findings, lapses, and whether a schedule repeats.

Usage: python benchmarks/pools.py [SCHEDULES]    Each schedule runs twice, for each model and pool size.
"""

import random
import sys

from labs import cells, new_lab, table
from support.pools import POOLED, random_schedules, switches_of


def main(count):
    table("Model", "Pool threads", "Trials", "Findings", "Lapses", "Schedules that repeat")
    with new_lab() as (lab, folder):
        for name, make in POOLED.items():
            for intra in (2, 4):
                subject = lab.prepare(make(folder, intra))
                trials = random_schedules(lab.runner, subject, random.Random(0), count)
                first = [lab.runner.run(subject, trial) for trial in trials]
                lab.runner.renew(subject)
                second = [lab.runner.run(subject, trial) for trial in trials]
                same = sum(switches_of(one) == switches_of(other) for one, other in zip(first, second, strict=True))
                findings = sum(bool(outcome.symptoms) for outcome in first + second)
                lapses = sum(outcome.history.control_losses for outcome in first + second)
                cells(name, intra, 2 * count, findings, lapses, f"{same} of {count}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 84)
