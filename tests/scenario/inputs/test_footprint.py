"""Too much for memory is refused by its shape. The files here have headers and no data, so none can have been read."""

import resource
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.campaigns import limited
from support.lab import scenario, trials
from support.models import one_node, save_model, tensor

from ortstress.errors import BadInput, explain_failure
from ortstress.model.memory_limit import MemoryLimit, cgroup_limits
from ortstress.scenario.inputs import footprint
from ortstress.scenario.inputs.maker import InputMaker, Recipe
from ortstress.scenario.model import inspect_model
from ortstress.scenario.sources import tree_of, variants_of

X = tensor("x", ["n"])
SEQUENCE = helper.make_value_info("x", helper.make_sequence_type_proto(X.type))
FOR_A_SET = "over the limit of 64 MiB for one set of inputs, which is 1/16 of the 1 GiB that this test allows"
FOR_ALL = "over the limit of 256 MiB for a session's inputs together"


def declare(path, **shapes):
    """A .npz file of bytes, without the bytes."""
    with zipfile.ZipFile(path, "a") as archive:
        for name, shape in shapes.items():
            with archive.open(f"{name}.npy", "w") as stream:
                np.lib.format.write_array_header_1_0(stream, {"descr": "|u1", "fortran_order": False, "shape": shape})


@pytest.fixture
def maker(tmp_path, monkeypatch):
    monkeypatch.setattr(footprint, "memory_limit", lambda: MemoryLimit(1 << 30, "this test allows"))

    def make(*inputs, **session):
        save_model(tmp_path / "m.onnx", [], inputs, inputs[:1])
        (variant,) = variants_of(tree_of(scenario(["run"], model="m.onnx", **session), "s.yaml"), tmp_path / "s.yaml")
        return InputMaker(variant, "main", inspect_model(tmp_path / "m.onnx"))

    return make


@pytest.mark.parametrize(
    ("inputs", "session", "message"),
    [
        ([X], {"samples": "wide.npz"}, f"wide.npz takes 128 MiB of memory, {FOR_A_SET}"),
        ([X], {"inputs": {"x": {"file": "wide.npz"}}}, FOR_A_SET),
        ([X], {"samples": "vast.npz"}, "over the limit of 2 GiB for a tensor"),
        ([SEQUENCE], {"samples": "items.npz"}, FOR_A_SET),
        ([X], {"samples": "many*.npz"}, f"the 9 samples take 288 MiB of memory, {FOR_ALL}"),
        ([X], {"samples": "test_data_set_0"}, FOR_A_SET),
        ([X], {"samples": "small.npz", "dims": {"n": 1 << 25}}, FOR_A_SET),
        ([X, tensor("y", ["n"])], {"dims": {"n": 10 << 20}}, f"one set takes 80 MiB of memory, {FOR_A_SET}"),
        ([X], {"dims": {"n": [(10 << 20) + n for n in range(4)]}}, FOR_ALL),
    ],
)
def test_too_much_is_refused_with_the_limit(maker, tmp_path, inputs, session, message):
    shapes = {"wide": (1 << 25,), "vast": (1 << 50,), "items": (1 << 20, 0)}
    for name, shape in (shapes | {f"many{number}": (1 << 23,) for number in range(9)}).items():
        declare(tmp_path / f"{name}.npz", x=shape)
    np.savez(tmp_path / "small.npz", x=[1])
    (tmp_path / "test_data_set_0").mkdir()
    (tmp_path / "test_data_set_0/input_0.pb").write_bytes(TensorProto(dims=[1 << 25], data_type=2).SerializeToString())
    with pytest.raises(BadInput, match=message):
        maker(*inputs, **session)


def test_one_long_string_among_many_is_refused_before_all_take_its_room(maker, tmp_path):
    texts = helper.make_tensor("x", TensorProto.STRING, [100_001], [b"a" * 100_000, *[b"a"] * 100_000])
    (tmp_path / "x.pb").write_bytes(texts.SerializeToString())
    with pytest.raises(BadInput, match="room of the longest"):
        maker(tensor("x", ["n"], TensorProto.STRING), inputs={"x": {"file": "x.pb"}})


def test_an_array_that_is_no_input_is_never_read(maker, tmp_path):
    np.savez(tmp_path / "s.npz", x=[1], notes=np.array([{}]))
    declare(tmp_path / "s.npz", video=(1 << 50,))
    assert maker(X, samples="s.npz").make(Recipe(0))[0].tolist() == [1]


def test_a_sample_of_one_row_is_repeated_to_millions(maker, tmp_path):
    np.savez(tmp_path / "s.npz", x=[[1, 2]])
    (x,) = maker(tensor("x", ["n", 2]), samples="s.npz", dims={"n": 4_000_000}).make(Recipe(1))
    assert x.shape == (4_000_000, 2) and (x == [1, 2]).all()


def test_the_command_refuses_what_ulimit_leaves_no_room_for(cli):
    declare(cli.folder / "s.npz", x=(400 << 20,))
    data = scenario(["run"], model=one_node(cli.folder / "m.onnx", "Relu", shape=["n"]))
    result = cli("run", data, "--samples=s.npz", *trials(1), preexec_fn=limited(resource.RLIMIT_AS, 3 << 30))
    assert result.status == 2 and "limit of 192 MiB" in result.text and "`ulimit -v`" in result.text


@pytest.mark.parametrize(
    ("line", "home", "file"), [("0::/a/b", "", "memory.max"), ("4:memory:/a/b", "memory", "memory.limit_in_bytes")]
)
def test_the_limit_of_a_group_around_ours_counts(tmp_path, line, home, file):
    home = tmp_path / "sys/fs/cgroup" / home
    for path, text in {
        tmp_path / "proc/self/cgroup": line,
        home / "a" / file: "123",
        home / "a/b" / file: "max",
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert list(cgroup_limits(tmp_path)) == [123]


def test_running_out_of_memory_all_the_same_is_no_failure_of_ours():
    assert explain_failure(MemoryError()).startswith("ran out of memory, of the ")
