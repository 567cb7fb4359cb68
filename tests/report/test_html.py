import hashlib
import json
import os
import shutil

import pytest
from selenium import webdriver
from support.campaigns import run_here
from support.lab import PROFILED, scenario, unavailable
from support.models import one_node

from ortstress.report.files import ReportFiles

HOSTILE = "</td></table><script>document.title='owned'</script><img src=x onerror=alert(1)>\"'&\x1b[31m[/bold]"


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        unavailable("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    quiet = "headless disable-gpu disable-quic no-first-run disable-sync"
    quiet += " disable-background-networking disable-component-update"
    for flag in [*quiet.split(), "host-resolver-rules=MAP * ~NOTFOUND", *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def elements(browser, selector):
    return browser.find_elements("css selector", selector)


def test_the_report_shows_the_failing_step_and_keeps_hostile_names_as_text(browser, cli):
    model = one_node(cli.folder / "m.onnx", "Tanh", HOSTILE)
    data = scenario(
        ["run"], ["end_profiling"], model=model, options=PROFILED, top={"name": HOSTILE, "profiling": {"enabled": True}}
    )
    data["actors"][HOSTILE] = data["actors"].pop("t0")
    result = cli("run", data, "--strategy=explore", "--set=search.stop_at=run_error", "--budget=60s")
    assert "\x1b" not in result.text + (result.out / "junit.xml").read_text()
    browser.get((result.out / "report.html").as_uri())
    assert elements(browser, "#verdict")[0].text == "FAIL" and browser.title != "owned"
    assert (
        not elements(browser, "script, img")
        and browser.execute_script("return performance.getEntriesByType('resource')") == []
    )
    assert "<script>" in elements(browser, "#operations td")[0].text
    failed, parked, ender = (
        elements(browser, f".finding .lane .{kind}")[0].rect for kind in ("failed", "preempted", "step")
    )
    assert failed["x"] <= parked["x"] <= ender["x"] <= parked["x"] + parked["width"] and ender["y"] != failed["y"]
    assert elements(browser, ".finding .lane .window")
    merged = json.loads((result.out / "timeline.json").read_text())["traceEvents"]
    assert {event.get("cat") for event in merged} >= {"step", "failed", "preempted", "window", "ort"}


def test_a_load_has_its_plots(browser, cli):
    result = cli("run", scenario(["run"], top={"load": {"duration": "1500ms"}}))
    browser.get((result.out / "report.html").as_uri())
    assert len(elements(browser, "figure polyline")) == 4 and elements(browser, "#verdict")[0].text == "PASS"


def test_the_page_of_a_pass_is_a_record_with_its_gaps_and_no_clipped_label(browser, lab, tmp_path):
    model = one_node(tmp_path / "signed.onnx", "Tanh", shape=[1 << 18])
    data = scenario(["run"] * 20, ["run"] * 20, model=model, top={"search": {"strategy": "stress", "trials": 3}})
    run_here(lab, data, listeners=[ReportFiles(tmp_path)])
    browser.get((tmp_path / "report.html").as_uri())
    text = elements(browser, "body")[0].text
    digest = hashlib.sha256((tmp_path / "signed.onnx").read_bytes()).hexdigest()
    assert all(part in text for part in ("signed.onnx", digest, "git-commit-id", "float32[262144]", "rtol 0.001"))
    assert "PASS, with 1 gap" in text and "--strategy auto" in elements(browser, "#gaps li")[0].text
    assert "1 of 1 output compared" in elements(browser, "#coverage")[0].text
    labelled = [bar for bar in elements(browser, ".lane span") if bar.text]
    assert labelled and all(bar.get_property("scrollWidth") <= bar.get_property("clientWidth") for bar in labelled)
