"""A provider's libraries are scheduled and audited. Most tests use support/plugin.c, and the rest the real ones."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.environments import environment_with, extra
from support.graphs import large_download
from support.lab import kinds, points_of, replays, scenario, schedule
from support.plugin import build_plugin

from ortstress.cli.running import settings_from
from ortstress.errors import BadInput, CannotRun
from ortstress.model.audit import Audit
from ortstress.model.sites import describe_site, is_named_by_build_id, module_of
from ortstress.scenario.sources import tree_of, variants_of

RUN = ["run"]
PROFILES = {"provider_options": {"profiling_level": "basic"}}
AS_QNN = "libonnxruntime_providers_qnn.so"


@pytest.fixture(scope="module")
def correct(tmp_path_factory):
    return build_plugin(tmp_path_factory.mktemp("correct"), "FIXED")


def library_of(subject, site):
    return describe_site(site, subject.build.modules).partition("+")[0]


def test_a_race_in_a_plugin_is_found_and_its_case_holds_the_plugin(cli, tmp_path):
    model, plugin = build_plugin(tmp_path / "plugin").values()
    options = "--strategy=audit", "--set=search.stop_at=wrong_output", "--set=search.trials=100"
    found = cli("run", scenario(RUN, RUN, model=model), "--provider", "plugin/libplanted.so", *options)
    assert found.status == 1 and "preempted at libplanted+0x" in found.text
    assert found.report["coverage"]["shared_writes_by_library"]["libplanted"]["seen"] > 0
    assert found.report["sessions"][0]["fell_back"] == {"Tanh": 1, "Exp": 1}
    assert "2 of 3 nodes fell back from libplanted.so to the CPU" in found.text
    (tmp_path / plugin).unlink()
    case = found.case("wrong_output")
    assert "--allow-native" in cli("replay", case).text
    assert "reproduced in 5 of 5" in cli("replay", case, "--allow-native", "--times=5").text
    script = subprocess.run([sys.executable, case / "repro.py", "0.2"], capture_output=True, text=True)
    assert script.returncode in (0, 1), script.stderr


def test_the_corrected_plugin_passes_the_same_search(lab, correct):
    subject, outcomes = lab.prepare(scenario(RUN, RUN, **correct)), []
    assert lab.hunt(subject, strategy="audit", on_outcome=outcomes.append) is None
    stops = {library_of(subject, switch.site) for outcome in outcomes for switch in outcome.history.switches}
    assert "libplanted" in stops and not any(outcome.history.control_losses for outcome in outcomes)


def test_a_library_that_the_plugin_loads_has_the_same_sites_whatever_was_loaded_first(lab, correct, tmp_path):
    build_plugin(tmp_path, "BACKEND", name="libbackend.so")
    loading = build_plugin(tmp_path, "LOADS_BACKEND", name="libloading.so")
    alone = scenario(RUN, RUN, **loading)
    found = lab.hunt(lab.prepare(alone), "wrong_output", strategy="audit")
    stop = next(each.site for each in found.history.switches if library_of(found.subject, each.site) == "libbackend")
    assert replays(lab, found, times=3) == 3

    actors = {name: actor | {"session": "main"} for name, actor in alone["actors"].items()}
    second = lab.prepare({"sessions": {"first": correct, **alone["sessions"]}, "actors": actors})
    assert module_of(stop) in {module_of(point.site) for point in points_of(lab, second)}


def test_a_request_to_a_device_lets_the_other_thread_run(lab, correct):
    def calls(**config):
        subject = lab.prepare(scenario(RUN, RUN, **correct, config=config))
        history = lab.run(subject, schedule=schedule([0, 1]), survey=True).history
        assert not history.control_losses
        return history.calls[1].begin < history.calls[0].end, {choice.kind for choice in history.choices}

    assert calls(**{"planted.ask_device": "1"}) == (True, {"runs", "comes back"})
    assert calls() == (False, {"runs"})


def test_a_plugin_may_be_named_by_its_package(new_lab, correct, tmp_path, monkeypatch):
    (tmp_path / "planted_ep.py").write_text(f"def get_library_path():\n    return {correct['provider']!r}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    subject = new_lab().prepare(scenario(RUN, model=correct["model"], provider="planted-ep"))
    assert "libplanted.so" in subject.build.modules


def test_a_provider_that_takes_no_node_is_no_pass(lab, correct):
    with pytest.raises(CannotRun, match=r"libplanted\.so took no node, so all \d fell back to the CPU"):
        lab.prepare(scenario(RUN, provider=correct["provider"]))


@pytest.mark.parametrize(
    ("provider", "words"),
    [
        ("opnvino", "Did you mean 'openvino'"),
        ("no-such-ep", "No package of that name"),
        ("json", "has no get_library_path"),
        ("./absent.so", "there is no file"),
        (__file__, "exports CreateEpFactories"),
    ],
)
def test_a_mistake_in_the_provider_is_told_with_its_place(lab, provider, words):
    with pytest.raises(BadInput, match=rf"(?s)sessions\.main\.provider: .*{words}"):
        lab.prepare(scenario(RUN, provider=provider))


def test_a_provider_for_code_that_creates_its_own_sessions_is_refused():
    tree = tree_of({"code": {"module": "service"}, "actors": {"client": {"steps": [{"call": "f"}]}}}, "test")
    with pytest.raises(BadInput, match="Choose it in your code"):
        variants_of(tree, Path("test"), settings_from(None, provider="qnn"))


@pytest.mark.parametrize(("defines", "expected"), [((), ["trace_invalid"]), (("FIXED",), [])])
def test_a_record_that_two_runs_tear_is_a_finding(lab, tmp_path, defines, expected):
    subject = lab.prepare(scenario(RUN, RUN, **build_plugin(tmp_path, *defines, name=AS_QNN), **PROFILES))
    # The last two are around its second write.
    *_, before_second_write, _ = (point for point in points_of(lab, subject) if is_named_by_build_id(point.site))
    outcome = lab.run(subject, schedule=schedule([0, 1], (0, 0, before_second_write)))
    assert kinds(outcome) == expected and outcome.history.switches and not outcome.gave_up
    lab.runner.renew(subject)  # ORT takes one plugin under each name


def audited_libraries(lab, subject):
    outcome = lab.run(subject, schedule=schedule([0, 1]), audit=Audit())
    assert not outcome.history.death and not outcome.history.audit_problem
    return {library_of(subject, access.site) for call in outcome.history.calls for access in call.accesses}


@large_download
def test_qnn_is_audited_and_its_detailed_profile_holds_each_run_once(new_lab):
    lab = new_lab(environment_with("qnn", extra("qnn")) / "bin" / "python")
    options = {"profiling_level": "detailed"}
    subject = lab.prepare(scenario(RUN, RUN, provider="qnn", provider_options=options))
    assert subject.setup.sessions[0].fell_back == {} and subject.plan.sessions["main"].fixed_dims == {"batch": 2}
    assert "libQnnHtp" in audited_libraries(lab, subject)
    outcome = lab.run(subject, schedule=schedule([0, 1]))
    (profile,) = outcome.history.provider_profiles
    assert profile.runs == 2 and not (outcome.symptoms or outcome.gave_up or outcome.history.control_losses)


@large_download
def test_openvino_is_audited_and_its_threads_are_scheduled(new_lab):
    lab = new_lab(environment_with("openvino", extra("openvino")) / "bin" / "python")
    subject = lab.prepare(scenario(RUN, RUN, provider="openvino"))
    assert {"libopenvino", "libopenvino_intel_cpu_plugin"} <= audited_libraries(lab, subject)
    outcome = lab.run(subject, schedule=schedule([0, 1]))
    assert outcome.history.started and not (outcome.symptoms or outcome.history.control_losses)
