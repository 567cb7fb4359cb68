"""Which files a path, a glob or a folder stands for."""

import numpy as np
import pytest
from support.lab import scenario, trials
from support.models import one_node

from ortstress.scenario.inputs.finding import find_samples
from ortstress.scenario.sources import tree_of, variants_of


@pytest.fixture
def find(tmp_path):
    def find(samples, files):
        for name in files.split(", "):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        (variant,) = variants_of(tree_of(scenario(["run"], samples=samples), "s.yaml"), tmp_path / "s.yaml")
        found = find_samples(variant, "main")
        return [", ".join(str(path.relative_to(tmp_path)) for path in each) for each in (found.paths, found.skipped)]

    return find


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a [2026]/*.npz", "a [2026]/r[1].npz"),
        ("a [[]2026]/*.npz", "a [2026]/r[1].npz"),
        ("a [2026]/r[1]*", "a [2026]/r[1].npz"),
        ("*/r[1].npz", "a 2/r1.npz, a [2026]/r[1].npz"),
        ("a [0-9]/*.npz", "a 2/r1.npz"),
    ],
)
def test_brackets_are_a_name_where_there_is_one_and_else_a_pattern(find, pattern, expected):
    assert find(pattern, "a [2026]/r[1].npz, a 2/r1.npz") == [expected, ""]


@pytest.mark.parametrize(
    ("samples", "files", "read", "skipped"),
    [
        ("d", "d/1.npy, d/2.NPY, d/.3.npy, d/README.md", "d/1.npy, d/2.NPY", ""),
        ("d", "d/mon/1.npz, d/tue/am/1.npy, d/empty/x.txt", "d/mon/1.npz, d/tue/am/1.npy", "d/empty"),
        ("d", "d/1.npz, d/labels.npy, d/old/1.npz, d/x.pb", "d/1.npz", "d/labels.npy, d/old, d/x.pb"),
        ("d", "d/one/input_0.pb, d/one/output_0.pb", "d/one", ""),
        (["d", "d/*.npy", "d/old"], "d/1.npz, d/2.npy, d/old/1.npz", "d/1.npz, d/2.npy, d/old/1.npz", ""),
        ("d/**", "d/1.npz, d/old/1.npz", "d/1.npz, d/old/1.npz", ""),
    ],
)
def test_what_a_folder_holds_is_read_or_named_as_skipped(find, samples, files, read, skipped):
    assert find(samples, files) == [read, skipped]


@pytest.mark.parametrize("pattern", ["d", "d/**/*.npz", "d/**/**/**/*.npz"])
def test_links_that_go_in_a_circle_are_followed_once(find, tmp_path, pattern):
    (tmp_path / "d").mkdir()
    for name in "xyz":
        (tmp_path / "d" / name).symlink_to(".")
    assert find(pattern, "d/a/1.npz")[0] == "d/a/1.npz"


def test_the_command_sends_npy_files_from_a_folder_with_brackets_and_names_the_rest(cli):
    folder = cli.folder / "a [2026]"
    (folder / "older").mkdir(parents=True)
    for number in range(3):
        np.save(folder / f"{number}.npy", np.full(4, number, np.float32))
    data = scenario(["run"], model=one_node(cli.folder / "m.onnx", "Relu"))
    result = cli("run", data, "--samples=a [2026]", "--strategy=stress", *trials(1))
    assert result.status == 0 and result.report["coverage"]["distinct_inputs"] == 3
    assert any("skipped a [2026]/older" in note for note in result.report["notes"])
