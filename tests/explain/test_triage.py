import onnx
from support.culprits import drifting_at, planted_at
from support.lab import PROFILED, scenario

from ortstress.campaign.events import Bus
from ortstress.campaign.tally import Tally
from ortstress.cases.words import heading
from ortstress.cases.writer import CaseWriter
from ortstress.engine.runtime import Runtime
from ortstress.explain.triage import Triage

AMPLE_SECONDS = 60


def explained(lab, data, kind, private=False):
    subject, tally = lab.prepare(data), Tally(Bus())
    tally.begin([subject])
    tally.count(lab.hunt(subject, kind), "explore")
    (entry,) = tally.entries.values()
    triage = Triage(lab.runner, entry, AMPLE_SECONDS, private)
    return entry.finding, triage.explain(), triage.cause


def operators_of(outcome):
    return [node.op_type for node in onnx.load(outcome.subject.models["main"].path).graph.node]


def test_a_race_at_one_node_of_300_is_named_and_cut_out_and_replays_every_time(lab, planted, tmp_path):
    session = planted("LostUpdate") | {"model": planted_at(tmp_path / "deep.onnx", "LostUpdate", 187, 300)}
    finding, outcome, _ = explained(lab, scenario(["run"], ["run"], **session), "wrong_output")
    assert (finding.node, finding.op_type, finding.function) == ("secret_culprit", "LostUpdate", "LostUpdate")
    assert not finding.function_is_guess
    assert operators_of(outcome) == ["LostUpdate"]
    assert finding.replay.hits == finding.replay.tries == 20


def test_a_crash_gets_its_function_and_a_stack_with_none_of_our_frames(lab, planted):
    finding, _, _ = explained(lab, scenario(["run"], ["run"], **planted("CheckThenUse")), "crash")
    assert finding.function == "CheckThenUse"
    (crashed,) = [stack for stack in finding.stacks if stack.title.endswith("which crashed")]
    assert crashed.frames[0].startswith("CheckThenUse")
    assert heading(finding) == "in CheckThenUse"
    modules = {frame.rpartition("[")[2].partition("+")[0] for stack in finding.stacks for frame in stack.frames}
    assert modules <= {"faulty", "onnxruntime_pybind11_state", "libc"}


def test_a_private_case_holds_a_stand_in_that_fails_and_none_of_the_secrets(lab, cli, tmp_path):
    data = scenario(["run", "run"], model=drifting_at(tmp_path / "secret.onnx", 5, 8), top={"name": "secret"})
    finding, outcome, cause = explained(lab, data, "wrong_output", private=True)
    assert (finding.node, finding.op_type) == ("secret_culprit", "BatchNormalization")
    CaseWriter(tmp_path, Runtime("python"), private=True).save(finding, cause, outcome)
    case = tmp_path / finding.case
    assert [path for path in case.rglob("*") if path.is_file() and b"secret" in path.read_bytes()] == []
    assert cli("replay", case, "--times=2").status == 1


def test_a_fault_that_is_not_the_models_blames_no_node_and_is_placed_in_words_on_a_stripped_wheel(lab):
    finding, _, _ = explained(lab, scenario(["run"], ["end_profiling"], options=PROFILED), "run_error")
    assert (finding.node, finding.op_type, finding.function) == ("", "", "profiling::Profiler::Start")
    assert any("(guess)" in text for _, text in finding.interleaving.rows)
    assert "(guess)" in " ".join(finding.stacks[0].frames)
