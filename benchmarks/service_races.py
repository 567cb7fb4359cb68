"""Faults of services that wait: trials and seconds to the first failure, and how often it replays.

The asyncio ones are also given to frontrun, and to plain calls with random delays. Each tool gets two calls.
With `--busy`, ortstress alone runs beside eight busy processes, and its mended twins are raced too.
"""

import asyncio
import contextlib
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from labs import cells, new_lab, table
from support.code import WRAPPERS, calling
from targets.test_everyday import CORRECT, FAULTS

ASYNCIO = [
    "UnlockedAcrossAnAwait",
    "BufferBehindThreads",
    "GateFreedByACancel",
    "PermitLostByACancel",
    "DeadlineOnItsOwnLoop",
    "WorkerDiesOfACancel",
]
ARGUMENTS = (1, 2)
MOST_TRIALS, REPLAYS = 200, 20
# For each of the other tools.
SEARCH_SECONDS = 3.0
LONGEST_DELAY = 0.002


def with_ortstress(lab, file, name, trials=MOST_TRIALS, replays=REPLAYS):
    began, seen = time.monotonic(), []
    subject = lab.prepare(calling(WRAPPERS / file, name))
    found = lab.hunt(subject, trials=trials, strategy="shared_state", on_outcome=seen.append)
    if found is None:
        return f"none in {len(seen)}; gaps: {len({gap.message for outcome in seen for gap in outcome.gave_up})}"
    seconds = time.monotonic() - began
    hits = sum(bool(lab.runner.run(subject, found.trial.without_survey()).symptoms) for _ in range(replays))
    return f"{len(seen)}; {seconds:.1f} s; {hits} of {replays}"


async def answer_of(service, value):
    answer = service.predict(value)
    return await (answer if asyncio.iscoroutine(answer) else asyncio.wrap_future(answer))


async def serial_answers(make):
    answers = []
    for order in (ARGUMENTS, ARGUMENTS[::-1]):
        service = make()
        answers.append({value: await answer_of(service, value) for value in order})
    return answers


async def with_random_delays(make):
    async def fails(seed):
        service, rng = make(), random.Random(seed)

        async def call(value, delay):
            await asyncio.sleep(delay)
            return value, await answer_of(service, value)

        delays = [rng.choice([0, rng.uniform(0, LONGEST_DELAY)]) for _ in ARGUMENTS]
        return dict(await asyncio.gather(*map(call, ARGUMENTS, delays))) not in right

    began, right, trials = time.monotonic(), await serial_answers(make), 0
    while time.monotonic() < began + SEARCH_SECONDS:
        trials += 1
        if await fails(trials):
            seconds, hits = time.monotonic() - began, sum([await fails(trials) for _ in range(REPLAYS)])
            return f"{trials}; {seconds:.2f} s; {hits} of {REPLAYS}"
    return f"none in {trials:,}"


async def with_frontrun(make):
    import frontrun

    def setup():
        service = make()
        service.given = {}
        return service

    def worker(value):
        async def call(service):
            service.given[value] = await answer_of(service, value)

        return call

    began, right = time.monotonic(), await serial_answers(make)
    workers, settings = [worker(value) for value in ARGUMENTS], {"total_timeout": SEARCH_SECONDS}
    try:
        result = await frontrun.explore(setup, workers, lambda service: service.given in right, **settings)
    except Exception as error:
        return f"raises {type(error).__name__}"
    if result.property_holds is not False:
        return f"none in {result.num_explored}"
    replays = f"{result.reproduction_successes} of {result.reproduction_attempts}"
    return f"{result.num_explored}; {time.monotonic() - began:.2f} s; {replays}"


def in_own_process(tool, name):
    """They leave threads behind, and frontrun patches asyncio."""
    command = [sys.executable, os.path.abspath(__file__), "--search", tool, name]
    if tool == "frontrun":
        command.insert(0, str(Path(sys.executable).with_name("frontrun")))
    with contextlib.suppress(subprocess.TimeoutExpired, ValueError):
        return json.loads(subprocess.run(command, capture_output=True, timeout=6 * SEARCH_SECONDS).stdout)
    return "no answer"


@contextlib.contextmanager
def busy_processes():
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(8)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def main(is_busy):
    with new_lab() as (lab, _), busy_processes() if is_busy else contextlib.nullcontext():
        table("Service", "ortstress")
        for name, _, _ in FAULTS:
            cells(name, with_ortstress(lab, "everyday.py", name, replays=3 if is_busy else REPLAYS))
        if is_busy:
            for name, trials in CORRECT.items():
                cells(name, with_ortstress(lab, "everyday.py", name, trials))
            return
        table("asyncio service", "ortstress", "frontrun", "Random delays")
        for name in ASYNCIO:
            others = [in_own_process(tool, name) for tool in ("frontrun", "delays")]
            cells(name, with_ortstress(lab, "services.py", name), *others)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--search"]:
        sys.path.insert(0, str(WRAPPERS))
        import services

        search = with_frontrun if sys.argv[2] == "frontrun" else with_random_delays
        print(json.dumps(asyncio.run(search(getattr(services, sys.argv[3])))), flush=True)
        os._exit(0)
    main("--busy" in sys.argv)
