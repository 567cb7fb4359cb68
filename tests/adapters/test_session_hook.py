import subprocess
import sys

import numpy as np
import onnxruntime as ort
import pytest
from support.models import one_node

from ortstress.adapters.session_hook import listening, listening_to_runs

pytestmark = pytest.mark.slow
CPU = ["CPUExecutionProvider"]


@pytest.fixture
def model(tmp_path):
    return one_node(tmp_path / "neg.onnx", "Neg")


def answer(session):
    return session.run(None, {"x": np.ones(4, np.float32)})[0][0]


def test_importing_it_loads_only_the_standard_library():
    code = "import sys; old = set(sys.modules); import ortstress.adapters.session_hook; print(*set(sys.modules) - old)"
    loaded = {name.split(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()}
    assert loaded - sys.stdlib_module_names == {"ortstress"}


def test_a_listener_sees_the_constructor_a_fallback_and_set_providers_until_it_leaves(model):
    seen = []

    def note(creation, create):
        seen.append((creation.model, creation.providers, creation.is_replacement))
        create()

    class Subclass(ort.InferenceSession):
        pass

    with listening(note):
        session = Subclass(model, providers=CPU * 2, provider_options=[{}])
        session.set_providers(CPU)
    session.set_providers(CPU)
    assert seen == [(model, CPU * 2, False), (model, CPU, False), (model, CPU, True)] and answer(session) == -1


def test_a_listener_changes_the_options_of_every_creation(model):
    def without_arena(creation, create):
        creation.options = creation.options or ort.SessionOptions()
        creation.options.enable_cpu_mem_arena = False
        create()

    with listening(without_arena):
        session = ort.InferenceSession(model)
        assert not session.get_session_options().enable_cpu_mem_arena
        session.set_providers(CPU)
        assert not session.get_session_options().enable_cpu_mem_arena
    assert ort.InferenceSession(model).get_session_options().enable_cpu_mem_arena


def test_a_later_listener_surrounds_an_earlier_one_and_can_replace_the_creation(model):
    kept, created = [], []

    def count(creation, create):
        create()
        created.append(creation.model)

    def share(creation, create):
        if kept:
            creation.reuse(kept[0])
        else:
            create()
            kept.append(creation.native)

    with listening(count), listening(share):
        first, second = ort.InferenceSession(model), ort.InferenceSession(model)
        second.set_providers(CPU)
    assert first._sess is second._sess and created == [model]
    assert answer(second) == -1 and second.get_providers() == first.get_providers()


def test_a_creation_has_what_cannot_be_read_back_from_its_options(model):
    seen = []
    with listening(lambda creation, create: (seen.append(creation.option_calls), create())):
        options, weight = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(np.ones(4, np.float32))
        options.add_session_config_entry("session.disable_prepacking", "1")
        options.add_initializer("w", weight)
        ort.InferenceSession(model, options).set_providers(CPU)
    assert seen == [[("add_session_config_entry", ("session.disable_prepacking", "1")), ("add_initializer", ())]] * 2


def test_a_run_listener_hears_the_sessions_that_it_wants_and_can_change_a_run(model):
    wanted, other, seen = ort.InferenceSession(model), ort.InferenceSession(model), []
    binding = wanted.io_binding()
    binding.bind_cpu_input("x", np.ones(4, np.float32))
    binding.bind_output("y")

    def double(call, run):
        seen.append((call.method, call.feed is binding))
        if call.method == "run":
            call.arguments["input_feed"] = {"x": 2 * call.feed["x"]}
        return run()

    with listening_to_runs(double, lambda session: session is wanted):
        assert (answer(wanted), answer(other)) == (-2, -1)
        wanted.run_with_iobinding(iobinding=binding)
        with pytest.raises(TypeError, match="multiple values"):
            wanted.run(None, {}, output_names=None)
    assert answer(wanted) == -1 and seen == [("run", False), ("run_with_iobinding", True)]
