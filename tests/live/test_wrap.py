"""A wrapped program behaves as it would without us."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from ortstress.live.addresses import socket_of
from ortstress.live.client import RunEnded

pytestmark = pytest.mark.slow
DETAILED = {"detail": "detailed"}

SELF_PORTRAIT = """
import signal, sys, threading
import onnxruntime as ort
session = ort.InferenceSession("mlp.onnx")
print(sys.argv, sys.path, type(session), threading.enumerate()[1:], sys.modules["sitecustomize"].MINE)
print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
print("to stderr", file=sys.stderr)
sys.exit(7)
"""


def test_output_status_and_sitecustomize_are_the_programs_own(start, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "sitecustomize.py").write_text("MINE = 'still imported'")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "mine")}
    command = (sys.executable, "-c", SELF_PORTRAIT, "--flag")
    bare, wrapped = (start(*command, wrapped=wrapped, env=environment).process for wrapped in (False, True))
    seen = wrapped.communicate()
    assert seen == bare.communicate() and "still imported" in seen[0] and wrapped.returncode == 7


def test_a_command_inherits_no_ignored_signal(start):
    bare, wrapped = (start("grep", "SigIgn", "/proc/self/status", wrapped=each).process for each in (False, True))
    assert wrapped.communicate() == bare.communicate()


def test_a_missing_command_is_named(cli):
    result = cli("wrap", "--", "no-such-program")
    assert result.status == 2 and "cannot run 'no-such-program'" in result.text


def test_our_threads_take_none_of_the_programs_signals(obedient):
    program = obedient(env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    program.do("session = load(intra_op_num_threads=1)")
    program.attach().ask("state")
    program.do("import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])")
    program.process.terminate()
    assert program.ask("int(signal.sigwait([signal.SIGTERM]))") == signal.SIGTERM


def test_only_the_owner_can_open_the_socket_and_it_goes_at_exit(program):
    path = socket_of(program.pid)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert program.process.communicate() == ("", "") and not path.exists()


def test_a_socket_folder_that_others_can_open_is_not_used(obedient, sockets, cli):
    os.mkdir(sockets)
    os.chmod(sockets, 0o777)
    program = obedient()
    assert program.do("session = load(); run()") is None and os.listdir(sockets) == []
    assert "not a folder that only you can open" in cli("attach", program.pid).text


def test_an_error_in_a_window_is_the_programs_own(program):
    failing = "session.run(None, {'x': np.ones(3, np.float32)})"
    outside, visitor = program.do(failing), program.attach()
    visitor.ask("listen", keywords=["run"])
    visitor.ask("open_window", **DETAILED)
    assert program.do(failing) == outside and outside.startswith("InvalidArgument")
    assert program.await_event(visitor, "run_failed")["error"] in outside
    assert visitor.ask("close_window")["failed"] == 1


def test_a_program_that_ends_hands_over_its_open_window(program):
    visitor = program.attach()
    visitor.ask("open_window", **DETAILED)
    program.do("run(3)")
    assert program.process.communicate() == ("", "") and program.process.returncode == 0
    with pytest.raises(RunEnded):
        visitor.follow(60)
    (trace,) = program.await_event(visitor, "window_closed")["traces"]
    assert trace["runs"] == Path(trace["path"]).read_text().count('"model_run"') == 3


FORK = """
reader, writer = os.pipe()
ready, tell_ready = os.pipe()
child = os.fork()
if not child:
    run()
    os.write(tell_ready, b"!")
    os.read(reader, 1)
    sys.exit(5)
os.read(ready, 1)
answer = child
"""


def test_a_child_forked_in_a_window_has_its_own_socket_and_leaves_the_trace_alone(obedient):
    program = obedient()
    program.do("session = load(intra_op_num_threads=1); run()")
    visitor = program.attach()
    visitor.ask("open_window", **DETAILED)
    program.do("run(2)")
    child = program.do(FORK)
    assert program.attach(child).ask("describe")["pid"] == child
    assert program.ask("os.write(writer, b'!') and os.waitstatus_to_exitcode(os.wait()[1])") == 5
    (trace,) = visitor.ask("close_window")["traces"]
    assert Path(trace["path"]).read_text().count('"model_run"') == 2
    assert socket_of(program.pid).exists() and not socket_of(child).exists()


FORK_WHILE_LOADING = """
from ortstress.live.wrap.window import loading
is_loading, is_forking = threading.Event(), threading.Event()
os.register_at_fork(before=is_forking.set)

def load_as_a_twin_does():
    with loading:
        is_loading.set()
        is_forking.wait()
        load()

threading.Thread(target=load_as_a_twin_does).start()
is_loading.wait()
answer = os.waitstatus_to_exitcode(os.waitpid(os.fork() or os._exit(5), 0)[1])
"""


def test_a_fork_waits_for_a_twin_that_is_loading(program):
    assert program.do(FORK_WHILE_LOADING) == 5


def test_a_model_in_a_pipe_is_left_for_ort_to_read(obedient):
    fill = "reader, writer = os.pipe(); os.write(writer, open('mlp.onnx', 'rb').read()); os.close(writer)"
    code = f"{fill}; session = load(f'/dev/fd/{{reader}}'); answer = run()"
    assert obedient().do(code) == obedient(wrapped=False).do(code)


def test_a_daemon_that_closes_every_descriptor_keeps_the_ones_it_opens_next(program):
    before = socket_of(program.pid).stat().st_mtime_ns
    program.do("os.closerange(3, 100); files = [open('mlp.onnx', 'rb') for _ in range(9)]")
    while not socket_of(program.pid).exists() or socket_of(program.pid).stat().st_mtime_ns == before:
        program.do("run()")
    program.attach().ask("open_window", **DETAILED)
    assert program.ask("len({file.read() for file in files})") == 1


def test_one_call_does_the_same_from_code_and_reaches_children(obedient):
    program = obedient(wrapped=False)
    program.do("from onnxruntime import InferenceSession; early = load()")
    program.do("import ortstress; ortstress.wrap(); ortstress.wrap(); session = InferenceSession('mlp.onnx')")
    visitor = program.attach()
    assert [state["session"] for state in visitor.ask("state")["sessions"]] == ["mlp", "mlp-2"]
    assert "before ortstress.wrap()" in visitor.ask("open_window", **DETAILED)["left_out"]["mlp"]
    child = "import os, onnxruntime as o; s = o.InferenceSession('mlp.onnx'); print(*os.listdir(os.environ['ORTSTRESS_SOCKETS']))"  # noqa: E501
    listed = program.ask(f"__import__('subprocess').check_output([sys.executable, '-c', {child!r}])")
    assert len(listed.split()) == 2


def test_a_program_that_uses_profiled_session_is_reached_too(start):
    code = "from ortstress import ProfiledSession; s = ProfiledSession('mlp.onnx'); print(flush=True); input()"
    program = start(sys.executable, "-c", code)
    program.process.stdout.readline()
    assert program.attach().ask("describe")["sessions"] == ["mlp"]


def test_wrapping_imports_nothing_into_a_program_without_ort(start):
    code = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}))"
    wrapped = start(sys.executable, "-c", code).process.communicate()[0]
    assert wrapped == subprocess.check_output([sys.executable, "-c", code], text=True)
