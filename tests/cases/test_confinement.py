import pytest
from support.campaigns import stored_case, variants_from
from support.lab import scenario

from ortstress.cases.confinement import Allowed, flags_needed
from ortstress.cases.record import open_case
from ortstress.errors import BadInput

WRITES_A_FILE = "session.collect_node_memory_stats_to_file"


def case_with(folder, old, new):
    path = stored_case(folder) / "scenario.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return path.parent


def with_session_key(folder, line):
    return case_with(folder, "    model:", f"    {line}\n    model:")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (f"config: {{{WRITES_A_FILE}: victim.txt}}", WRITES_A_FILE),
        ("config: {session.a_key_of_a_later_release: 1}", "a_key_of_a_later_release"),
        ("provider_options: {trt_engine_cache_path: cache}", "trt_engine_cache_path"),
        ("inputs: {x: {file: ../secret.npy}}", "../secret.npy"),
        ("inputs: {x: {file: '..\\secret.npy'}}", "secret.npy"),
        ("inputs: {x: {file: ~/secret.npy}}", "~/secret.npy"),
        ("samples: ['**/../*.npz']", "samples"),
    ],
)
def test_a_key_or_a_path_that_may_reach_outside_is_named_and_needs_the_flag(tmp_path, line, named):
    case = with_session_key(tmp_path, line)
    with pytest.raises(BadInput, match="--allow-unsafe") as refusal:
        open_case(case, Allowed(native=True, code=True))
    assert named in str(refusal.value)
    assert open_case(case, Allowed(unsafe=True)).record.finding.kind == "run_error"


def test_a_run_key_is_held_to_its_own_list(tmp_path):
    case = case_with(tmp_path, "[run]", "[{run: {config: {session.disable_prepacking: 1}}}]")
    with pytest.raises(BadInput, match=r"actors\.callers: config\.session\.disable_prepacking"):
        open_case(case, Allowed())


def test_a_model_outside_the_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"sessions\.main\.model"):
        open_case(case_with(tmp_path, "session-0/model.onnx", str(tmp_path / "model.onnx")), Allowed())


@pytest.mark.parametrize("name", ["session-0/model.onnx", "session-0", "scenario.yaml"])
def test_a_link_that_leaves_the_folder_is_refused(tmp_path, name):
    case = stored_case(tmp_path)
    (case / name).symlink_to((case / name).rename(tmp_path / "outside"))
    with pytest.raises(BadInput, match=f"{name} is a link"):
        open_case(case, Allowed())


def test_ordinary_keys_and_links_inside_the_folder_need_no_flag(tmp_path):
    case = with_session_key(tmp_path, "config: {session.intra_op.allow_spinning: 0, session.disable_prepacking: 1}")
    (case / "session-0/model.onnx").symlink_to((case / "session-0/model.onnx").rename(case / "kept.onnx"))
    (tmp_path / "shortcut").symlink_to(case)
    assert len(open_case(tmp_path / "shortcut", Allowed()).variant.scenario.sessions["main"].config) == 2


def test_a_case_names_the_flags_that_its_replay_needs():
    plain = scenario(["run", "shrink_arena"])
    demanding = scenario(["run", {"call": "f"}], custom_ops=["ops.so"], config={WRITES_A_FILE: "f"})
    demanding["code"] = {"file": "service.py"}
    flags = [sorted(flags_needed(variants_from(data)[0].scenario)) for data in (plain, demanding)]
    assert flags == [[], ["--allow-code", "--allow-native", "--allow-unsafe"]]


def test_replay_leaves_the_file_that_a_case_names_untouched(cli):
    victim = cli.folder / "victim.txt"
    victim.write_text("mine")
    result = cli("replay", with_session_key(cli.folder, f"config: {{{WRITES_A_FILE}: {victim}}}"))
    assert (result.status, victim.read_text()) == (2, "mine") and WRITES_A_FILE in result.text
