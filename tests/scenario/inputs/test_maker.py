"""Input sets from samples, files and hints, with no ORT."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.lab import scenario
from support.models import save_model, tensor

from ortstress.errors import BadInput
from ortstress.scenario.inputs.maker import InputMaker, Recipe
from ortstress.scenario.model import inspect_model
from ortstress.scenario.sources import read_variants, tree_of, variants_of

X = tensor("x", ["n"])
FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
SEQUENCE = helper.make_value_info("x", helper.make_sequence_type_proto(FLOATS))
MAP = helper.make_value_info("x", helper.make_map_type_proto(TensorProto.STRING, FLOATS))
OPTIONAL = helper.make_value_info("x", helper.make_optional_type_proto(FLOATS))


@pytest.fixture
def sets(tmp_path):
    def make(*inputs, **session):
        save_model(tmp_path / "m.onnx", [], inputs, inputs[:1])
        (variant,) = variants_of(tree_of(scenario(["run"], model="m.onnx", **session), "s.yaml"), tmp_path / "s.yaml")
        maker = InputMaker(variant, "main", inspect_model(tmp_path / "m.onnx"))
        return [maker.make(Recipe(number)) for number in range(maker.count)]

    return make


def write_test_data(folder, *messages):
    folder.mkdir()
    for number, message in enumerate(messages):
        (folder / f"input_{number}.pb").write_bytes(message.SerializeToString())


@pytest.mark.parametrize(
    ("given", "kind", "expected"),
    [
        (np.array([200]), TensorProto.UINT8, [200]),
        (np.array([3.0]), TensorProto.INT64, [3]),
        (np.array([2**62 + 1], np.uint64), TensorProto.INT64, [2**62 + 1]),
        (np.array([0, 1]), TensorProto.BOOL, [False, True]),
        (np.array([1, -np.inf], ">f8"), TensorProto.FLOAT16, [1, -np.inf]),
        (np.array(["né".encode()]), TensorProto.STRING, ["né"]),
        (np.array([1.0]), TensorProto.BFLOAT16, [0x3F80]),
        (np.array([0x3F80], np.uint16).view("V2"), TensorProto.BFLOAT16, [0x3F80]),
        (np.array([-1, 2]), TensorProto.INT4, [0x2F, 0]),
    ],
)
def test_a_value_that_fits_is_converted(sets, tmp_path, given, kind, expected):
    np.save(tmp_path / "x.npy", given)
    assert sets(tensor("x", ["n"], kind), inputs={"x": {"file": "x.npy"}})[0][0].tolist() == expected


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        ([0, 2**40], TensorProto.INT32, r"1099511627776 at \[1\], which is no int32"),
        ([-1], TensorProto.UINT64, "no uint64"),
        ([0.5], TensorProto.INT64, "no int64"),
        ([np.nan], TensorProto.INT32, "no int32"),
        ([2], TensorProto.BOOL, "no bool"),
        ([1e6], TensorProto.FLOAT16, "no float16"),
        ([1j], TensorProto.FLOAT, "no float32"),
        ([9], TensorProto.INT4, "no int4"),
        (["1"], TensorProto.FLOAT, "holds text"),
        ([1], TensorProto.STRING, "save it as string"),
        ([b"\xff"], TensorProto.STRING, "not UTF-8"),
    ],
)
def test_a_value_that_would_change_is_refused(sets, tmp_path, given, kind, message):
    np.save(tmp_path / "x.npy", given)
    with pytest.raises(BadInput, match=rf"inputs\.x\.file: .*x\.npy.*{message}"):
        sets(tensor("x", ["n"], kind), inputs={"x": {"file": "x.npy"}})


@pytest.mark.parametrize("name", ["x.pb", "named.npz", "lone.npz"])
def test_a_file_may_be_protobuf_or_npz(sets, tmp_path, name):
    (tmp_path / "x.pb").write_bytes(numpy_helper.from_array(np.array([1, 2])).SerializeToString())
    np.savez(tmp_path / "named.npz", other=[0], x=[1, 2])
    np.savez_compressed(tmp_path / "lone.npz", [1, 2])
    assert sets(X, inputs={"x": {"file": name}})[0][0].tolist() == [1, 2]


def test_hints_are_followed_and_a_file_fixes_shared_dimensions(sets, tmp_path):
    np.save(tmp_path / "given.npy", np.arange(3))
    hints = {"a": {"file": "given.npy"}, "b": {"value": 7}, "c": {"low": 10, "high": 11}}
    a, b, c = sets(*(tensor(name, ["n"]) for name in "abc"), inputs=hints)[0]
    assert a.tolist() == [0, 1, 2] and b.tolist() == [7] * 3 and c.shape == (3,) and ((c >= 10) & (c <= 11)).all()


def test_choices_pair_with_sizes_by_position(sets):
    made = sets(
        X, tensor("rate", [], TensorProto.INT64), dims={"n": [4, 8]}, inputs={"rate": {"choices": [1, 2**60 + 1]}}
    )
    assert [(len(x), rate) for x, rate in made] == [(4, 1), (8, 2**60 + 1)] * 2


def test_a_range_of_sizes_includes_both_ends(sets):
    assert {len(x) for (x,) in sets(X, dims={"n": {"low": 1, "high": 100}})} == {1, 10, 50, 100}


@pytest.mark.parametrize("samples", ["data/*.npz", "data", "data\\*.npz", ["data/r2.npz", "data/r10.npz"], "**/r*.npz"])
def test_samples_are_found_in_natural_order(sets, tmp_path, samples):
    (tmp_path / "data").mkdir()
    for number in (10, 2):
        np.savez(tmp_path / f"data/r{number}.npz", x=[number], label=[0])
    assert [x.tolist() for (x,) in sets(X, samples=samples)] == [[2], [10]]


def test_of_very_many_samples_some_are_picked_evenly(sets, tmp_path):
    for number in range(70):
        np.savez(tmp_path / f"{number}.npz", [number])
    values = [x.item() for (x,) in sets(X, samples="*.npz")]
    assert (len(values), values[0], values[-1]) == (64, 0, 69)


def test_a_sample_goes_in_as_it_is_and_then_at_each_size(sets, tmp_path):
    np.savez(tmp_path / "s.npz", x=[1, 2])
    assert [x.tolist() for (x,) in sets(X, samples="s.npz", dims={"n": [1, 3]})] == [[1, 2], [1], [1, 2, 1]]


def test_a_hint_supplies_what_samples_lack(sets, tmp_path):
    np.savez(tmp_path / "s.npz", x=[1, 2])
    assert sets(X, tensor("mask", ["n"]), samples="s.npz", inputs={"mask": {"value": 1}})[0][1].tolist() == [1, 1]


@pytest.mark.parametrize(("names", "expected"), [(["", ""], [1, 2]), (["b", "a"], [2, 1]), (["p", "q"], [1, 2])])
def test_test_data_goes_by_name_or_else_by_number(sets, tmp_path, names, expected):
    tensors = [numpy_helper.from_array(np.array([value]), name) for value, name in zip((1, 2), names, strict=True)]
    write_test_data(tmp_path / "test_data_set_0", *tensors)
    assert [array.item() for array in sets(tensor("a", [1]), tensor("b", [1]), samples=".")[0]] == expected


ONE = np.ones(1, np.float32)


@pytest.mark.parametrize(
    ("declared", "message", "arrays", "expected"),
    [
        (SEQUENCE, numpy_helper.from_list([ONE, 2 * ONE]), {"x.0": [1], "x.1": [2]}, [[1], [2]]),
        (MAP, numpy_helper.from_dict({"k": np.float32(1)[...]}), {"x.keys": ["k"], "x.values": [1]}, {"k": 1}),
        (OPTIONAL, numpy_helper.from_optional(ONE), {"x": [1]}, [1]),
        (OPTIONAL, numpy_helper.from_optional(None), {}, None),
    ],
)
def test_samples_hold_sequences_maps_and_optionals(sets, tmp_path, declared, message, arrays, expected):
    write_test_data(tmp_path / "test_data_set_0", message)
    np.savez(tmp_path / "s.npz", **arrays)
    np.testing.assert_equal(sets(declared, samples="."), [[expected]] * 2)


@pytest.mark.parametrize(
    ("session", "message"),
    [
        ({"dims": {"m": 2}}, "Choose from: n"),
        ({"dims": {"n": 10**12}}, "over the limit of 2 GiB"),
        ({"dims": {"n": {"low": 5, "high": 2}}}, "must not be above"),
        ({"inputs": {"X": {"value": 1}}}, "Did you mean 'x'"),
        ({"inputs": {"x": {"shape": [2, 3]}}}, r"the model needs \[n\]"),
        ({"inputs": {"x": {"value": "many"}}}, "no float32 value"),
        ({"inputs": {"x": {"choices": [1, "many"]}}}, "no float32 value"),
        ({"inputs": {"x": {"choices": [1], "low": 0}}}, "give one of"),
        ({"inputs": {"x": {"file": __file__}}}, "not a plain .npy"),
        ({"samples": "absent/*.npz"}, "no .npz file, .npy file or test_data_set_"),
        ({"samples": "misnamed.npz"}, "lacks the input 'x'. Did you mean 'X'"),
        ({"samples": "square.npz"}, r"square.npz has an input 'x' that has the shape \[1, 1\]"),
        ({"samples": "pickled.npz"}, "objects need pickle"),
        ({"samples": "cut.npz"}, "not a plain"),
        ({"samples": "test_data_set_0"}, "input_0.pb that is not an ONNX value"),
    ],
)
def test_a_mistake_is_named(sets, tmp_path, session, message):
    for name, arrays in {"misnamed": {"X": [1]}, "square": {"x": [[1]]}, "pickled": {"x": np.array([{}])}}.items():
        np.savez(tmp_path / f"{name}.npz", **arrays)
    (tmp_path / "cut.npz").write_bytes((tmp_path / "square.npz").read_bytes()[:-30])
    write_test_data(tmp_path / "test_data_set_0", TensorProto())
    with pytest.raises(BadInput, match=message):
        sets(X, **session)


def test_test_data_beside_a_bare_model_is_its_samples(tmp_path):
    write_test_data(tmp_path / "test_data_set_0", numpy_helper.from_array(ONE))
    paths = [save_model(tmp_path / f"{name}.onnx", [], [X], [X]) for name in ("model", "other")]
    assert [bool(read_variants(path)[0].scenario.sessions["main"].samples) for path in paths] == [True, False]
