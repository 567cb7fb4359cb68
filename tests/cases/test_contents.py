"""What of the user's a case holds: through the command line, from a project in a home folder of its own."""

import json
import shlex
import shutil
import stat
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support.campaigns import FIND
from support.code import calling, written
from support.lab import PROFILED, ROOT, Cli, scenario, trials
from support.models import one_node, save_model, tensor

pytestmark = pytest.mark.slow
USER = "marguerite"
STOP = "--set=search.stop_at=[wrong_output, crash, run_error]"
SERVICE = """
    import pathlib
    import onnxruntime
    import helpers

    class Service:
        def __init__(self):
            self.key = open(".env").read()
            self.customers = (pathlib.Path(__file__).parent.parent / "data/customers.csv").read_text()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            with open("../models/m.onnx", "rb") as model:
                self.session = onnxruntime.InferenceSession(model.read(), options)

        def predict(self, value):
            self.buffer = value
            return helpers.double(self.buffer)
"""


@pytest.fixture
def cli(tmp_path, monkeypatch):
    project = tmp_path / USER / "project"
    project.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(project.parent))
    monkeypatch.setenv("ORTSTRESS_CACHE", str(tmp_path / "cache"))
    return Cli(project)


def files_in(case):
    return {path.relative_to(case).as_posix(): path.read_bytes() for path in case.rglob("*") if path.is_file()}


def holding(folder, *texts):
    return [name for name, content in files_in(folder).items() for text in texts if text.encode() in content]


def modes_in(case):
    return {stat.S_IMODE(path.stat().st_mode) for path in [case, *case.rglob("*")]}


def elsewhere(cli):
    return {"ORTSTRESS_CACHE": str(cli.folder / "another cache")}


def service_with_secrets(cli):
    written(cli.folder, "KEY=reproducer2", "app/.env").chmod(0o600)
    written(cli.folder, "Ada,reproducer2", "data/customers.csv")
    written(cli.folder, "def double(x):\n    return 2 * x", "app/helpers.py").chmod(0o400)
    (cli.folder / "models").mkdir()
    one_node(cli.folder / "models/m.onnx", "Neg")
    return calling(written(cli.folder, SERVICE, "app/service.py"), "Service")


def test_a_case_holds_modules_and_models_and_refers_to_the_rest(cli):
    result = cli("run", service_with_secrets(cli), *trials(60), STOP)
    case = shutil.move(result.case("wrong_output"), cli.folder / "moved")
    held = ["code/app/helpers.py", "code/app/service.py", "code/models/m.onnx"]
    assert sorted(name for name in files_in(case) if name.startswith("code")) == held
    assert holding(case, "reproducer2", USER) == holding(result.out, "reproducer2", USER) == []
    assert modes_in(case) == {0o700, 0o600, 0o400}
    assert all(name in result.text for name in held)
    assert "does not hold: code/app/.env, code/data/customers.csv" in result.text

    before = files_in(case)
    assert cli("replay", case, "--allow-code", "--times=2").findings[0]["replay"] == {"hits": 2, "tries": 2}
    assert files_in(case) == before

    refused = cli("replay", case, "--allow-code", env=elsewhere(cli))
    assert refused.status == 2 and "not on this machine: code/app/.env, code/data/customers.csv" in refused.text
    for name in ("app/.env", "data/customers.csv"):
        written(case / "code", "made up", name)
    assert cli("replay", case, "--allow-code", "--times=1", env=elsewhere(cli)).status == 1


def test_include_data_copies_them_and_says_so(cli):
    result = cli("run", service_with_secrets(cli), *trials(60), STOP, "--include-data")
    case = result.case("wrong_output")
    assert "files that the code read: code/app/.env, code/data/customers.csv" in result.text
    assert stat.S_IMODE((case / "code/app/.env").stat().st_mode) == 0o600
    for folder in ("app", "data", "models"):
        shutil.rmtree(cli.folder / folder)
    assert cli("replay", case, "--allow-code", "--times=1", env=elsewhere(cli)).status == 1


def requests_in(cli, requests):
    (cli.folder / "requests").mkdir(0o700)
    for number, request in enumerate(requests):
        np.savez(cli.folder / f"requests/{USER}-{number}.npz", x=request, account=np.array([987654321]))
    return "--samples=requests"


def values_in(case):
    return {float(value) for path in case.rglob("*.npz") for array in np.load(path).values() for value in array.flat}


def test_a_fault_that_shows_on_generated_inputs_takes_no_request_along(cli):
    model = one_node(cli.folder / "m.onnx", "Identity", shape=["n"])
    samples = requests_in(cli, [np.full(3 + number, 7000 + number, np.float32) for number in range(6)])
    result = cli("run", scenario(["run", "run"], ["end_profiling"], options=PROFILED, model=model), samples, *FIND)
    case = result.case("run_error")
    assert values_in(case) and max(values_in(case)) < 7000
    assert result.finding("run_error")["holds"] == ["models: session-0/model.onnx"]
    assert "models: session-0/model.onnx" in (case / "ISSUE.md").read_text() and (case / "repro.py").exists()
    shutil.rmtree(cli.folder / "requests")
    assert cli("replay", case, "--times=2", env=elsewhere(cli)).findings[0]["replay"] == {"hits": 2, "tries": 2}


def test_a_fault_that_needs_a_request_takes_only_those_that_it_uses_and_says_so(cli, planted):
    """The faulty operator runs only for an input far larger than any that is generated."""
    branches = {
        name: helper.make_graph([helper.make_node(op, ["x"], [name], domain=domain)], name, [], [tensor(name, [1])])
        for name, op, domain in (("then_branch", "LostUpdate", "planted"), ("else_branch", "Identity", ""))
    }
    nodes = [
        helper.make_node("Mul", ["x", "small"], ["scaled"]),
        helper.make_node("Cast", ["scaled"], ["whole"], to=TensorProto.INT32),
        helper.make_node("Cast", ["whole"], ["is_large"], to=TensorProto.BOOL),
        helper.make_node("If", ["is_large"], ["y"], **branches),
    ]
    small = helper.make_tensor("small", TensorProto.FLOAT, [], [1 / 6000])
    model = save_model(cli.folder / "m.onnx", nodes, [tensor("x", [1])], [tensor("y", [1])], [small])
    samples = requests_in(cli, [np.full(1, 7000 + number, np.float32) for number in range(8)])
    data = scenario(["run"], ["run"], **planted("LostUpdate") | {"model": model})
    result = cli("run", data, samples, "--strategy=explore", *trials(200), STOP)
    case = result.case("wrong_output")
    assert 1 <= len({value for value in values_in(case) if value >= 7000}) <= 2 and 987654321 not in values_in(case)
    assert all("real request" in text for text in (result.text, (case / "ISSUE.md").read_text()))
    assert modes_in(case) == {0o700, 0o600} and holding(case, USER) == []
    assert cli("replay", case, "--allow-native", "--times=1", env=elsewhere(cli)).status == 1


def test_a_case_that_was_not_tried_without_its_requests_only_refers_to_them(cli):
    model = one_node(cli.folder / "m.onnx", "Identity", shape=["n"])
    samples = requests_in(cli, [np.full(3, 7000 + number, np.float32) for number in range(9)])
    load = {"load": {"duration": "200ms", "thresholds": {"min_throughput": 1e12}}}
    result = cli("run", scenario(["run"], model=model, top=load), samples)
    case = result.case("threshold")
    assert values_in(case) == set() and "does not hold: real requests" in result.text
    here, there = cli("replay", case), cli("replay", case, env=elsewhere(cli))
    assert (here.status, here.report["sessions"][0]["inputs"]) == (1, "9 samples")
    assert there.status == 1 and "generated inputs stand in" in there.text


@pytest.mark.parametrize("options", [[], ["--private"]])
def test_no_file_of_a_crash_names_a_folder_of_this_machine(cli, planted, options):
    session = planted("CheckThenUse")
    model = onnx.load(session["model"])
    model.graph.node[0].doc_string = f'File "{cli.folder}/train.py", line 7'
    onnx.save(model, cli.folder / "m.onnx")
    library = shutil.copy(session["custom_ops"][0], cli.folder)
    settings = {"intra_op_num_threads": 1, "logid": f"{cli.folder}/log"}
    data = scenario(["run"], ["run"], model=f"{cli.folder}/m.onnx", custom_ops=[library], options=settings)
    result = cli("run", data, "--strategy=explore", *trials(200), STOP, *options)
    case = result.case("crash")
    assert all(part in (case / "stacks.txt").read_text() for part in ("faulty.so+0x", "most recent call first"))
    assert holding(case, USER, sys.prefix, sys.base_prefix + "/lib", str(ROOT) + "/", "/usr/lib") == []
    assert holding(result.out, USER, sys.prefix) == []
    replayed = cli(*shlex.split(result.finding("crash")["command"])[1:], "--times=1")
    assert replayed.status == 1 and "logid=log" in json.dumps(replayed.report["variants"])
