"""What is a finding in the user's code, what is a gap, and what is their mistake."""

import subprocess

import pytest
from support.code import PREDICT, calling, with_wrappers, written
from support.lab import kinds, schedule

from ortstress.errors import BadInput
from ortstress.explain.contract import classify
from ortstress.model.sites import python_site
from ortstress.model.trial import Position
from ortstress.scenario.builtin import build_model
from ortstress.search.portfolio import Portfolio, make_searchers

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


def hunt(lab, data, trials=25):
    return lab.hunt(lab.prepare(data), trials=trials, strategy="shared_state")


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


def test_a_custom_operator_in_the_codes_own_session_is_preempted_inside(lab, tmp_path, planted):
    session = planted("LostUpdate")
    source = f"""
        import numpy as np, onnxruntime as ort

        def make():
            options = ort.SessionOptions()
            options.intra_op_num_threads = 1
            options.register_custom_ops_library({session["custom_ops"][0]!r})
            return ort.InferenceSession({str(session["model"])!r}, options)

        def predict(session, value):
            return session.run(None, dict(x=np.float32([value])))
    """
    assert lab.hunt(lab.prepare(calling(written(tmp_path, source), "make")), "wrong_output", strategy="audit")


def test_a_package_that_holds_a_session_is_controlled_without_being_named(lab, tmp_path):
    with_wrappers(tmp_path)
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "racy.py").rename(tmp_path / "site-packages/vendor.py")
    file = written(tmp_path, "import sys\nsys.path.append('site-packages')\nfrom vendor import Counter")
    subject = lab.prepare(calling(file, "Counter"))
    assert (subject.inventory.found_packages.whole, subject.inventory.gaps) == (("vendor",), [])
    assert lab.hunt(subject, "wrong_output", strategy="shared_state")


def test_a_library_loaded_by_ctypes_is_preempted_inside(lab, tmp_path):
    source = (
        "#include <stdlib.h>\nstatic int kept;\nint echo(int value) { kept = value; free(malloc(1)); return kept; }"
    )
    library = [
        "cc",
        "-shared",
        "-fPIC",
        "-fno-builtin",
        written(tmp_path, source, "echo.c"),
        "-o",
        tmp_path / "echo.so",
    ]
    subprocess.run(library, check=True)
    file = written(tmp_path, "import ctypes\npredict = ctypes.CDLL('./echo.so').echo")
    found = lab.hunt(
        lab.prepare(calling(file, None, [PREDICT], [PREDICT])), "wrong_output", trials=60, strategy="random"
    )
    assert any(switch.where.startswith("echo+") for switch in found.history.switches)


def test_waiting_for_a_free_native_thread_is_neither_a_deadlock_nor_a_timeout(lab, tmp_path):
    source = """
        #include <linux/futex.h>
        #include <pthread.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        static volatile int asked, done;
        static void* serve(void* nothing) {
          for (;; usleep(2000)) if (asked) asked = 0, done = 1, syscall(SYS_futex, &done, FUTEX_WAKE, 1);
        }
        __attribute__((constructor)) static void start(void) { pthread_t thread; pthread_create(&thread, 0, serve, 0); }
        void work(void) { for (done = 0, asked = 1; !done;) syscall(SYS_futex, &done, FUTEX_WAIT, 0, 0); }
    """
    subprocess.run(["cc", "-shared", "-fPIC", written(tmp_path, source, "w.c"), "-o", tmp_path / "w.so"], check=True)
    source = """
        import ctypes, threading

        library, lock = ctypes.CDLL("./w.so"), threading.Lock()

        def predict(value):
            assert lock.acquire(timeout=-1 if value == 1 else 60)
            library.work()
            lock.release()
    """
    subject = lab.prepare(calling(written(tmp_path, source), None))
    assert [kinds(lab.run(subject, schedule=schedule(order))) for order in ([0, 1], [1, 0])] == [[], []]


@pytest.mark.parametrize("fixed", [False, True])
def test_native_threads_of_the_codes_own_session_are_raced_too(lab, tmp_path, racy, fixed):
    session = racy.session("OwnThreads", fixed, nodes=2)
    source = f"""
        import numpy as np, onnxruntime as ort

        def make():
            options = ort.SessionOptions()
            options.register_custom_ops_library({session["custom_ops"][0]!r})
            return ort.InferenceSession({session["model"]!r}, options)

        def predict(session, value):
            return session.run(None, dict(x=np.full((2, 16), value, "f")))
    """
    found = lab.hunt(lab.prepare(calling(written(tmp_path, source), "make")), strategy="audit")
    assert (found and kinds(found)) == (None if fixed else ["wrong_output"])
    assert fixed or classify(found.subject.plan, found.trial, "wrong_output", "")[0] == "promised"


def test_tensors_in_the_arena_of_the_codes_own_session_are_no_shared_memory(lab, tmp_path):
    (tmp_path / "m.onnx").write_bytes(build_model("mlp").SerializeToString())
    source = """
        import numpy as np, onnxruntime as ort

        def make():
            return ort.InferenceSession("m.onnx")

        def predict(session, value):
            return session.run(None, dict(x=np.full((4, 16), value, "f")))
    """
    portfolio = Portfolio(make_searchers([lab.prepare(calling(written(tmp_path, source), "make"))], "audit", 1, None))
    assert not any(outcome.symptoms for _, outcome in portfolio.outcomes(lab.runner.run_some))
    writes = portfolio.explored.writes.values()
    assert writes and not any(write.is_unlocked for write in writes)


@pytest.mark.parametrize("use", ["pass", "session.run(None, feed)", "run_async(session)"])
def test_a_set_up_may_use_and_drop_a_session_whose_pool_is_under_the_schedule(lab, tmp_path, use):
    source = f"""
        import queue, numpy as np, onnxruntime as ort

        feed, options, run_options = dict(x=np.ones(4, "f")), ort.SessionOptions(), ort.RunOptions()
        options.intra_op_num_threads = 2

        def run_async(session):
            done = queue.Queue()
            session.run_async(None, feed, lambda *answer: done.put(answer), None, run_options)
            done.get()
            # ORT hangs if the session is dropped before the callback has returned.
            vars(ort).setdefault("kept_by_a_test", []).append(session)

        def make():
            session = ort.InferenceSession("double.onnx", options)
            {use}
            return ort.InferenceSession("double.onnx", options)

        def predict(session, value):
            return session.run(None, feed)
    """
    subject = lab.prepare(calling(written(with_wrappers(tmp_path), source), "make"))
    outcome = lab.run(subject, schedule=schedule([0, 1]), from_template=True)
    assert (kinds(outcome), len(outcome.history.calls)) == ([], 2)


def test_a_notification_from_a_library_that_is_not_controlled_ends_a_controlled_wait(lab, tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "libnotify.so"
    notifier = "void notify(pthread_cond_t* condition) { pthread_cond_signal(condition); }"
    waiter = """
        static pthread_mutex_t lock; static pthread_cond_t changed; static int items;
        void notify(pthread_cond_t*);
        void put(void) { pthread_mutex_lock(&lock); items++; notify(&changed); pthread_mutex_unlock(&lock); }
        void get(void) {
          pthread_mutex_lock(&lock);
          while (!items) pthread_cond_wait(&changed, &lock);
          items--;
          pthread_mutex_unlock(&lock);
        }
    """
    for source, more in ((notifier, ["-o", outside]), (waiter, ["-xnone", outside, "-o", tmp_path / "libwait.so"])):
        compiler = ["cc", "-shared", "-fPIC", "-include", "pthread.h", "-xc", "-"]
        subprocess.run([*compiler, *more], input=source, text=True, check=True)
    source = """
        import ctypes, threading

        library = ctypes.CDLL("./libwait.so")

        def hand_over():
            putter = threading.Thread(target=library.put)
            putter.start()
            library.get()
            putter.join()
    """
    # A started thread comes last in the order, so the caller is waiting by the time that it runs.
    subject = lab.prepare(calling(written(tmp_path, source), None, [{"call": "hand_over"}]))
    outcome = lab.run(subject, schedule=schedule([0]))
    assert (kinds(outcome), outcome.history.control_losses) == ([], 0)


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


def test_a_library_that_polls_for_a_parked_thread_lets_it_run(lab, tmp_path):
    poller = """
        import time

        def wait_until_empty(items):
            while items:
                time.sleep(0.001)
    """
    written(tmp_path, poller, "site-packages/poller.py")
    source = """
        import sys
        sys.path.append("site-packages")
        from poller import wait_until_empty

        in_use = []

        def predict(value):
            wait_until_empty(in_use)
            in_use.append(value)
            in_use.remove(value)
            return value
    """
    subject = lab.prepare(calling(written(tmp_path, source), None))
    outcome = lab.run(subject, schedule=schedule([0, 1], (0, 0, Position(python_site("service.py:11")))))
    assert (kinds(outcome), len(outcome.history.switches), outcome.history.control_losses) == ([], 1, 0)


def test_the_harness_of_a_case_that_race_stored_in_format_1_still_imports(lab, tmp_path):
    source = "from ortstress.targets.loading.borrowed import named\n\npredict = named('builtins', 'abs')"
    assert kinds(lab.run(lab.prepare(calling(written(tmp_path, source), None)))) == []
