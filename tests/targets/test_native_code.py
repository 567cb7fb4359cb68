"""Sessions, operators and native libraries inside the user's code."""

import subprocess

import pytest
from support.code import PREDICT, calling, with_wrappers, written
from support.lab import kinds, schedule

from ortstress.explain.contract import classify
from ortstress.model.sites import python_site
from ortstress.model.trial import Position
from ortstress.scenario.builtin import build_model
from ortstress.search.portfolio import Portfolio, make_searchers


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
