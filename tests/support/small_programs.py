"""Random small threaded programs, each as Python source, and all their outcomes by a brute-force enumeration.

The enumeration interprets the statements itself. It shares nothing with the scheduler or with the search.
"""

import ast
import copy
import random

from ortstress.search.code.exhaustive import ExhaustiveSearch
from ortstress.search.explored import Exhaustion
from ortstress.search.rounds import drive
from support.code import calling, written

DEADLOCK = "deadlock"
_HEAD = """\
import threading, types

g = 0

def make():
    state = types.SimpleNamespace(x=0, y=0, items=[], table={"k": 0}, seen=[None] * 3)
    state.a, state.b, state.alias = threading.Lock(), threading.Lock(), lambda: state.items
    return state

def check(s):
    with open("outcomes.txt", "a") as file:
        print((s.x, s.y, g, tuple(s.items), s.table["k"], tuple(s.seen)), file=file)
"""
# Each makes one shared access, and some reach the same thing in different ways.
_READS = {"x": ["s.x", "getattr(s, 'x')"], "y": ["s.y"], "g": ["g"], "k": ["s.table['k']", "s.table.get('k')"]}
_WRITES = {"x": ["s.x = {}", "vars(s)['x'] = {}"], "y": ["s.y = {}", "setattr(s, 'y', {})"], "g": ["g = {}"]}
_WRITES["k"] = ["s.table['k'] = {}", "s.table.update(k={})"]


def draw_program(seed):
    """For each thread, a list of statements."""
    rng = random.Random(seed)
    count = rng.choice([2, 2, 2, 3])
    names = rng.sample([*_READS, "items"], rng.randint(1, 2))
    threads = [_draw_block(rng, names, rng.randint(1, 5 - count), ()) for _ in range(count)]
    return [threads[0]] * count if rng.random() < 0.15 else threads


def _draw_block(rng, names, length, held):
    block = []
    for _ in range(length):
        name, chance, free = rng.choice(names), rng.random(), [lock for lock in "ab" if lock not in held]
        if chance < 0.3 and free:
            lock = rng.choice(free)
            block.append(
                ("try" if chance < 0.06 else "with", lock, _draw_block(rng, names, rng.randint(1, 2), (*held, lock)))
            )
        elif chance < 0.4:
            block += [("read", name, rng.random()), ("if", None, _draw_block(rng, names, 1, held))]
        else:
            block.append((rng.choice(["read", "write"]), name, rng.random()))
    return block


def _constant(chance):
    return 1 + int(chance * 1000) % 3


def _lines(block):
    for kind, name, more in block:
        inner = [f"    {line}" for line in _lines(more)] if isinstance(more, list) else []
        if kind == "with":
            yield from [f"with s.{name}:", *inner]
        elif kind == "try":
            yield from [f"if s.{name}.acquire(False):", *inner, f"    s.{name}.release()"]
        elif kind == "if":
            yield from ["if r % 2:", *inner]
        else:
            reads, writes = (_READS[name], _WRITES[name]) if name != "items" else _ITEMS
            forms = reads if kind == "read" else writes
            form = forms[int(more * len(forms))]
            yield f"r = r * 4 + {form}" if kind == "read" else form.format(f"r + {_constant(more)}")


_ITEMS = ["len(s.items)", "sum(1 for _ in s.alias()[:])"], ["s.items.append({})", "s.alias().extend([{}])"]


def source_of(program):
    parts = [_HEAD]
    for number, block in enumerate(program):
        body = ["global g", "r = 0", *_lines(block), f"s.seen[{number}] = r"]
        parts.append("\n    ".join([f"def thread{number}(s):", *body]))
    return "\n\n".join(parts) + "\n"


def _flattened(block):
    """With jumps: each test is followed by how many statements to skip if it fails."""
    flat = []
    for kind, name, more in block:
        if kind in ("read", "write"):
            flat.append((kind, name, _constant(more)))
        else:
            inner = _flattened(more) + [("release", name, 0)] * (kind != "if")
            flat += [(kind, name, len(inner)), *inner]
    return flat


def enumerate_outcomes(program, bound):
    codes, outcomes = [_flattened(block) for block in program], set()

    def can_run(state, thread):
        statement = codes[thread][state["at"][thread] :][:1]
        return bool(statement) and not (statement[0][0] == "with" and state[statement[0][1]])

    def visit(state, last, preemptions):
        ready = [thread for thread in range(len(codes)) if can_run(state, thread)]
        if not ready:
            seen = (*state["r"], None)[:3]
            has_ended = state["at"] == [len(code) for code in codes]
            outcomes.add(
                (*(state[name] for name in "xyg"), tuple(state["items"]), state["k"], seen) if has_ended else DEADLOCK
            )
        for thread in ready:
            cost = preemptions + (last in ready and thread != last)
            if cost <= bound:
                visit(_after(copy.deepcopy(state), thread, codes[thread]), thread, cost)

    visit({**dict.fromkeys("xygkab", 0), "items": [], "at": [0] * len(codes), "r": [0] * len(codes)}, None, 0)
    return outcomes


def _after(state, thread, code):
    kind, name, number = code[state["at"][thread]]
    state["at"][thread] += 1
    if kind == "read":
        state["r"][thread] = state["r"][thread] * 4 + (len(state[name]) if name == "items" else state[name])
    elif kind == "write":
        value = state["r"][thread] + number
        state[name] = [*state[name], value] if name == "items" else value
    elif kind == "release":
        state[name] = 0
    elif (kind == "if" and state["r"][thread] % 2 == 0) or (kind == "try" and state[name]):
        state["at"][thread] += number
    elif kind != "if":
        state[name] = 1
    return state


def search_outcomes(lab, folder, program, bound):
    """What the exhaustive search comes upon, and what it says of itself."""
    file = written(folder, source_of(program))
    data = calling(file, "make", *([{"call": f"thread{number}"}] for number in range(len(program))), check="check")
    subject, outcomes = lab.prepare(data | {"search": {"preemptions": bound}}), set()
    log = folder / "outcomes.txt"

    def run(trial):
        log.write_text("")
        outcome = lab.runner.run(subject, trial)
        # The first line is the trial's. Serial runs follow it.
        has_hung = any(symptom.kind == "hang" for symptom in outcome.symptoms)
        outcomes.add(DEADLOCK if has_hung else ast.literal_eval(log.read_text().splitlines()[0]))
        return outcome

    search = ExhaustiveSearch(subject, random.Random(0), Exhaustion())
    drive(search.cold(), run)
    return outcomes, search.result
