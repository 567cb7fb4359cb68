"""What is a finding in the user's code, what is a gap, and what is their mistake."""

import pytest
from support.code import calling, hunt, written
from support.lab import kinds, schedule

from ortstress.errors import BadInput

SERVICE = """
    import queue, threading, time, uuid

    class Service:
        def __init__(self):
            self.lock, self.count, self.items, self.meeting = threading.Lock(), 0, queue.Queue(), threading.Barrier(2)

        def add(self):
            self.count += 1

        def add_locked(self):
            with self.lock:
                self.add()

        def put(self):
            self.items.put(1)

        def get(self):
            return self.items.get()

        def meet(self):
            return self.meeting.wait()

        def stamp(self, value):
            began = time.monotonic()
            return {"value": value, "id": uuid.uuid4().hex, "ms": int(1000 * (time.monotonic() - began))}

        def wait_an_hour(self):
            began = time.monotonic()
            assert not threading.Event().wait(3600)
            return round((time.monotonic() - began) / 3600)

        def spin(self):
            while not self.count:
                pass

        def start_a_reader(self):
            self.table = {"key": 1}
            reader = threading.Thread(target=lambda: self.table["key"])
            reader.start()
            self.table = {}
            self.table["key"] = 2
            reader.join()

        def echo(self, value):
            assert value in (1, "1", 2.5, None, True, [1, {"a": "b"}]), value
            return value

        def slip(self):
            return missing

    def is_two(service):
        assert service.count == 2

    def broken():
        raise OSError("no model here")
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    return written(tmp_path_factory.mktemp("service"), SERVICE)


def calls(*names):
    return [{"call": name} for name in names]


def test_a_check_finds_what_no_result_shows(lab, service):
    found = hunt(lab, calling(service, "Service", calls("add"), calls("add"), check="is_two"))
    assert [(each.kind, each.message) for each in found.symptoms] == [
        ("assertion", "is_two fails: assert service.count == 2")
    ]


def test_a_check_is_not_held_against_a_part_of_the_program(lab, service):
    subject = lab.prepare(calling(service, "Service", calls("add_locked"), calls("add_locked"), check="is_two"))
    assert kinds(lab.run(subject, threads=subject.threads[:1], schedule=schedule([0]))) == []
    assert lab.hunt(subject, trials=25, strategy="shared_state") is None


def test_a_check_that_fails_serially_says_so(lab, service):
    outcome = lab.run(lab.prepare(calling(service, "Service", calls("add"), check="is_two")))
    assert "also fails when the calls are made one at a time" in outcome.symptoms[0].message


def test_a_consumer_without_its_producer_is_no_deadlock(lab, service):
    subject = lab.prepare(calling(service, "Service", calls("get"), calls("put")))
    assert kinds(lab.run(subject, schedule=schedule([0, 1]))) == []
    assert kinds(lab.run(subject, threads=subject.threads[:1], schedule=schedule([0]))) == []


@pytest.mark.parametrize("order", [schedule([0, 1]), None])
def test_a_whole_program_that_blocks_is_a_hang(lab, service, order):
    outcome = lab.run(lab.prepare(calling(service, "Service", calls("get", "get"), calls("put"))), schedule=order)
    assert kinds(outcome) == ["hang"] and "t0 waits at service.py:19 in Queue.get" in outcome.symptoms[0].message


def test_calls_that_need_each_other_are_a_gap(lab, service):
    outcome = lab.run(lab.prepare(calling(service, "Service", calls("meet"), calls("meet"))), schedule=schedule([0, 1]))
    assert kinds(outcome) == [] and "no serial order exists" in outcome.gave_up[0].message


def test_what_varies_serially_is_a_gap(lab, service):
    step = {"call": {"function": "stamp", "args": [1, 2]}}
    subject = lab.prepare(calling(service, "Service", [step], [step]))
    assert [gap.split()[1] for _, gap in subject.inventory.gaps] == ["result['id']", "result['ms']"]
    assert lab.hunt(subject, trials=10, strategy="shared_state") is None


@pytest.mark.parametrize("order", [schedule([0, 1]), None])
def test_a_timeout_takes_no_real_time(lab, service, order):
    subject = lab.prepare(calling(service, "Service", calls("wait_an_hour"), calls("wait_an_hour")))
    outcome = lab.run(subject, schedule=order)
    assert kinds(outcome) == [] and subject.inventory.gaps == []


def test_a_thread_that_polls_neither_hides_a_deadlock_nor_makes_one_of_a_long_wait(lab, tmp_path):
    source = """
        import threading, time

        def poll():
            while True:
                time.sleep(0.001)

        threading.Thread(target=poll).start()

        def wait(timeout):
            return threading.Event().wait(timeout)
    """
    for timeout, expected in ((600, []), (None, ["hang"])):
        step = {"call": {"function": "wait", "args": [timeout]}}
        subject = lab.prepare(calling(written(tmp_path, source), None, [step]))
        assert kinds(lab.run(subject, schedule=schedule([0]))) == expected


def test_a_spinning_loop_lets_the_others_run(lab, service):
    subject = lab.prepare(calling(service, "Service", calls("spin"), calls("add")))
    assert kinds(lab.run(subject, schedule=schedule([0, 1]))) == []


def test_a_started_thread_that_dies_is_a_finding(lab, service):
    found = hunt(lab, calling(service, "Service", calls("start_a_reader")))
    assert found.symptoms[0].message == "a thread that the code started dies of KeyError: 'key'"


def test_arguments_keep_their_yaml_types(lab, service):
    values = [1, "1", 2.5, None, True, [1, {"a": "b"}]]
    subject = lab.prepare(calling(service, "Service", [{"call": {"function": "echo", "args": values}}]))
    assert repr(subject.threads[0].steps[0].action.args) == repr(values) and subject.inventory.gaps == []


def test_code_mixes_with_sessions(lab, service):
    data = calling(service, "Service", ["run", *calls("add_locked")], calls("add_locked"), check="is_two")
    outcome = lab.run(lab.prepare(data | {"sessions": {"main": {"model": "builtin:mlp"}}}))
    assert kinds(outcome) == [] and sorted(call.kind for call in outcome.history.calls) == [
        "call",
        "call",
        "close",
        "run",
    ]


@pytest.mark.parametrize(
    ("setup", "function", "words"),
    [
        ("Service", "slip", ["actors: slip fails on one thread", "return missing", "NameError"]),
        ("broken", "add", ["code.setup: broken fails", 'service.py", line', "OSError: no model here"]),
        ("Servise", "add", ["code.setup: service.py has no function 'Servise'", "Did you mean 'Service'?"]),
        ("Service", "ad", ["has no function 'ad'", "Did you mean 'add'?"]),
    ],
)
def test_a_mistake_is_bad_input_with_the_users_own_traceback(lab, service, setup, function, words):
    with pytest.raises(BadInput) as raised:
        lab.prepare(calling(service, setup, calls(function)))
    assert all(each in str(raised.value) for each in words) and "ortstress/targets" not in str(raised.value)


LAZY = """
    loads = []

    def predict(value):
        if not loads:
            loads.append(value)
        return len(loads)
"""


def test_globals_start_afresh_in_each_trial(lab, tmp_path):
    assert kinds(hunt(lab, calling(written(tmp_path, LAZY), None))) == ["wrong_output"]


@pytest.mark.parametrize("control", [["lazy"], []])
def test_an_installed_package_with_shared_state_is_preempted_whether_or_not_it_is_named(lab, tmp_path, control):
    written(tmp_path, LAZY, "site-packages/lazy/__init__.py")
    file = written(tmp_path, "import sys\nsys.path.append('site-packages')\nfrom lazy import predict")
    assert kinds(hunt(lab, calling(file, None, control=control))) == ["wrong_output"]


def test_code_that_fails_on_a_second_import_is_never_imported_twice(lab, tmp_path):
    source = """
        import builtins, queue, threading

        assert not hasattr(builtins, "registered")
        builtins.registered, requests = True, queue.Queue()

        def serve():
            while True:
                requests.get().put(1)

        threading.Thread(target=serve).start()

        def predict(value):
            requests.put(answer := queue.Queue())
            return answer.get()
    """
    subject = lab.prepare(calling(written(tmp_path, source), None))
    assert subject.inventory.gaps == []
    assert lab.hunt(subject, trials=10, strategy="shared_state") is None


def test_a_trial_leaves_no_thread_or_log_handler_behind(lab, tmp_path):
    source = """
        import atexit, concurrent.futures, logging, threading

        logging.getLogger("service").addHandler(logging.NullHandler())

        def make():
            executor = concurrent.futures.ThreadPoolExecutor(1, "leftover")
            atexit.register(executor.shutdown)
            threading.Thread(target=lambda: threading.Event().wait(), name="leftover").start()
            return executor

        def predict(executor, value):
            executor.submit(int).result()
            threads = [thread for thread in threading.enumerate() if "leftover" in thread.name and thread.is_alive()]
            return len(threads), len(logging.getLogger("service").handlers)
    """
    subject = lab.prepare(calling(written(tmp_path, source), "make"))
    assert lab.hunt(subject, trials=5, strategy="shared_state") is None and subject.inventory.gaps == []


def test_functions_that_return_nothing_need_a_check(lab, service):
    unchecked, checked = (calling(service, "Service", calls("add", "add"), check=name) for name in (None, "is_two"))
    assert "add a `check`" in lab.prepare(unchecked).inventory.gaps[0][1]
    assert lab.prepare(checked).inventory.gaps == []


def test_files_are_noted_however_the_code_keeps_or_calls_open(lab, tmp_path):
    source = """
        import os

        class Service:
            opener = open

            def predict(self, value):
                os.close(os.open("raw".upper(), os.O_RDONLY))
                with self.opener("text".upper()) as file:
                    return file.read()
    """
    files = {str(written(tmp_path, "words", name)) for name in ("RAW", "TEXT")}
    assert files <= set(lab.prepare(calling(written(tmp_path, source), "Service")).inventory.data_files)


def test_a_slow_first_call_is_no_hang(lab, tmp_path):
    source = """
        import builtins, select

        def predict():
            if not hasattr(builtins, "has_waited"):
                builtins.has_waited = select.select([], [], [], 3)
            return 1
    """
    subject = lab.prepare(calling(written(tmp_path, source), None, calls("predict")))
    assert subject.inventory.gaps == [] and kinds(lab.run(subject, fresh_process=True)) == []


def test_code_that_dies_in_its_serial_runs_is_a_gap(lab, tmp_path):
    subject = lab.prepare(calling(written(tmp_path, "from os import abort"), None, calls("abort")))
    assert "crashed or hung" in subject.inventory.gaps[0][1] and kinds(lab.run(subject)) == ["crash"]


def test_the_harness_of_a_case_that_race_stored_in_format_1_still_imports(lab, tmp_path):
    source = "from ortstress.targets.loading.borrowed import named\n\npredict = named('builtins', 'abs')"
    assert kinds(lab.run(lab.prepare(calling(written(tmp_path, source), None)))) == []
