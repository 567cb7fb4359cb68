"""ProfiledSession and the attach code, as subjects of ortstress's own search."""

import json
import os
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort

from ortstress.live.conversation import Conversation
from ortstress.live.wrap import hooks, program
from ortstress.profiling.drop_in import ProfiledSession

# Written by the test. Each of its runs has this many events.
MODEL, EVENTS_OF_A_RUN, EVENTS_OF_LOADING = "tiny.onnx", 5, 2


def new_state(make_session):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return SimpleNamespace(session=make_session(MODEL, options), folder=tempfile.TemporaryDirectory())


def predict(state, value):
    return state.session.run(None, {"x": np.full((1, 16), value, np.float32)})[0]


def predict_bound(state, value):
    binding = state.session.io_binding()
    binding.bind_cpu_input("x", np.full((1, 16), value, np.float32))
    binding.bind_output("y")
    state.session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


def set_providers(state):
    state.session.set_providers(["CPUExecutionProvider"])


def whole_runs_in(path):
    names = [event["name"] for event in json.loads(Path(path).read_text())]
    runs = names.count("model_run")
    assert len(names) == EVENTS_OF_LOADING + runs * EVENTS_OF_A_RUN, "a run is cut off"
    return runs


def make_profiled():
    warnings.filterwarnings("ignore", "profiling is already on")
    return new_state(ProfiledSession)


def make_profiling():
    state = make_profiled()
    predict(state, 0)
    start(state)
    return state


def start(state):
    state.session.start_profiling(f"{state.folder.name}/trace")


def end(state):
    state.session.end_profiling()


def traces_are_whole(state):
    state.session.close()
    for path in Path(state.folder.name).iterdir():
        whole_runs_in(path)


def make_wrapped():
    """The hooks, a program and two conversations: all but the socket's own loop."""
    mine = program.Program()
    program.this_program = lambda: mine
    hooks.install()
    state = new_state(ort.InferenceSession)
    state.program, state.visitors = mine, {name: Conversation(mine) for name in ("first", "second")}
    return state


def make_traced():
    state = make_wrapped()
    ask(state, "first", do="open_window", detail="detailed")
    predict(state, 0)
    state.visitors["first"].attend()  # from now on the twin answers
    return state


def make_miscounting():
    """With a planted fault: a run leaves its window before the listeners have heard of it."""
    state = make_traced()
    (watched,) = state.program.sessions()
    leave = watched._leave

    def leave_early(passage, outputs, error):
        release, passage.release, passage.twin = passage.release, None, None
        if release is not None:
            release()
        leave(passage, outputs, error)

    watched._leave = leave_early
    return state


def ask(state, visitor, **request):
    conversation = state.visitors[visitor]
    conversation.answer(json.dumps(request).encode())
    conversation.attend()
    (reply,) = [each for each in map(json.loads, conversation.visitor.take().splitlines()) if each.get("reply")]
    assert reply["event"] != "refused" or "another listener" in reply["message"], reply["message"]
    return reply


def take_window(state, visitor):
    if ask(state, visitor, do="open_window", detail="detailed")["event"] != "refused":
        close_window(state, visitor)


def close_window(state, visitor):
    closed = ask(state, visitor, do="close_window")
    for trace in closed["traces"]:
        assert whole_runs_in(trace["path"]) == trace["runs"], "the trace and the count differ"


def record(state, visitor):
    ask(state, visitor, do="start_recording", count=1)
    ask(state, visitor, do="state")
    saved = [request for each in ask(state, visitor, do="end_recording")["sessions"] for request in each["requests"]]
    assert len(saved) <= 1 and all(os.path.exists(request["path"]) for request in saved)


def vanish(state, visitor):
    ask(state, visitor, do="open_window", detail="detailed")
    state.visitors.pop(visitor).end()


def nothing_is_left(state):
    for conversation in state.visitors.values():
        conversation.end()
    (watched,) = state.program.sessions()
    assert watched.audience == [] and watched.guard.enter() == (None, None)
