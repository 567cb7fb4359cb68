import dataclasses
import json

import msgspec
import pytest
from support.campaigns import STORED, stored_case

from ortstress.cases.confinement import Allowed
from ortstress.cases.format_1 import StoredTrial, read_trial
from ortstress.cases.record import open_case
from ortstress.errors import BadInput
from ortstress.model.audit import Audit, Target
from ortstress.model.memory import Look
from ortstress.model.trial import Interruption, Load, Position, Preemption, Schedule, Step, Thread, Trial

# Neither has a field at its default.
FULL = Trial(
    sessions=("main",),
    threads=(Thread("t", (Step("run", "main", 1, {"hold": False}, 2, True),), 3),),
    schedule=Schedule(
        order=(0,),
        preemptions=(Preemption(0, 4, Position(5, 6, 7, 8, 9), 10),),
        wakes=(11,),
        seed=12,
        interruptions=(Interruption(0, 23, 24, True),),
        turns=(25,),
        new_threads_go_first=False,
        shuts_down_early=True,
    ),
    serial=True,
    fresh_process=True,
    reuse_sessions=True,
    leak_seconds=13.0,
    look=Look("new shapes", 14.0, 15.0),
    load=Load(16.0, 17.0, 18.0, 19, 20),
    survey=True,
    lines_only=True,
    records_moves=True,
    logs_accesses=True,
    from_template=True,
    shares_inputs=True,
    audit=Audit(True, True),
    target=Target(21, "heap", "none", "node", "Add", (22,)),
)
FULL_JSON = """{
    "sessions": ["main"],
    "threads": [{"name": "t", "delay_us": 3, "steps": [
        {"kind": "run", "session": "main", "input": 1, "settings": {"hold": false}, "pause_us": 2, "on_twin": true}]}],
    "schedule": {"order": [0], "wakes": [11], "seed": 12, "interruptions": [[0, 23, 24, true]],
        "turns": [25], "new_threads_go_first": false, "shuts_down_early": true,
        "preemptions": [{"thread": 0, "step": 4, "timeouts": 10,
        "at": {"site": 5, "nth": 6, "address": 7, "instructions": 8, "passes": 9}}]},
    "serial": true, "fresh_process": true, "reuse_sessions": true, "leak_seconds": 13.0,
    "look": {"varies": "new shapes", "confirm_seconds": 14.0, "least_bytes": 15.0},
    "load": {"seconds": 16.0, "rate": 17.0, "window_seconds": 18.0, "window_runs": 19, "seed": 20},
    "survey": true, "skims": true, "logs_accesses": true, "from_template": true, "shares_inputs": true,
    "audit": {"shards": true, "names_nodes": true}, "records_moves": true,
    "target": {"site": 21, "memory": "heap", "locking": "none", "node": "node", "op_type": "Add", "stack": [22]}
}"""


def fields_at_default(value):
    if isinstance(value, tuple):
        return [name for each in value for name in fields_at_default(each)]
    found = []
    for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
        given = getattr(value, field.name)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        found += [field.name] if given == default else fields_at_default(given)
    return found


def test_every_field_of_a_trial_is_stored_and_read_under_its_frozen_name():
    # Addresses in one process mean nothing in another, so they are not stored.
    assert fields_at_default(FULL) == ["watched_words"], "give a new field a value here, and a place in format_1.py"
    assert json.loads(msgspec.json.encode(StoredTrial.of(FULL))) == json.loads(FULL_JSON)
    assert read_trial({"trial": json.loads(FULL_JSON)}) == FULL


def test_fields_that_an_earlier_release_did_not_write_take_their_defaults():
    threads = [{"name": "t", "steps": [{"kind": "run", "session": "main"}]}]
    schedule = {"order": [0], "preemptions": [{"thread": 0, "step": 0}]}
    trial = read_trial({"trial": {"sessions": ["main"], "threads": threads, "schedule": schedule}})
    released = Schedule((0,), (Preemption(0, 0),), new_threads_go_first=False)
    assert trial == Trial(("main",), (Thread("t", (Step("run", "main"),)),), released)


def test_a_released_load_loses_its_thread_of_no_steps():
    trial = read_trial(json.loads((STORED / "load/cases/threshold-1/case.json").read_text()))
    assert [thread.name for thread in trial.threads] == ["callers[0]", "callers[1]"]


def test_a_record_that_is_written_again_opens_the_same(tmp_path):
    case = stored_case(tmp_path)
    record = msgspec.structs.replace(open_case(case, Allowed()).record, trial=FULL)
    (case / "case.json").write_bytes(record.encoded())
    assert open_case(case, Allowed()).record == record


def test_a_damaged_trial_is_refused_with_the_place(tmp_path):
    path = stored_case(tmp_path) / "case.json"
    path.write_text(path.read_text().replace('"nth": 0', '"nth": "first"'))
    with pytest.raises(BadInput, match=r"damaged.*\$\.trial\.schedule\.preemptions\[0\]\.at\.nth"):
        open_case(path, Allowed())
