"""JUnit XML: a test case for each variant or model, each finding and each gap. The coverage is in the properties."""

from xml.etree import ElementTree

import msgspec

from ortstress.cases.words import contract_sentence, heading, place_sentence, size_sentence, with_heading
from ortstress.engine.results import Finding, ModelResult, Report
from ortstress.report.properties import properties_of
from ortstress.report.words import coverage_rows, gap_sentence, headline, lead_sentence
from ortstress.text import one_line, printable

_RESULT_OF_MODEL = {"pass": "", "fail": "failure"}


class _Suite:
    def __init__(self, report: Report) -> None:
        self.element = ElementTree.Element("testsuite", name=one_line(report.name), time=str(report.seconds))
        properties = ElementTree.SubElement(self.element, "properties")
        for name, value in properties_of(msgspec.to_builtins(report)).items():
            ElementTree.SubElement(properties, "property", name=name, value=value)

    def add(self, name: str, result: str = "", kind: str = "", message: str = "", text: str = "") -> None:
        """`result` is "failure", "error" or "skipped", or empty for a pass."""
        case = ElementTree.SubElement(self.element, "testcase", classname=self.element.attrib["name"])
        case.set("name", one_line(name))
        if result:
            ElementTree.SubElement(case, result, message=printable(message), type=kind).text = printable(text)

    def finish(self, output: str) -> bytes:
        suite = self.element
        suite.set("tests", str(len(suite.findall("testcase"))))
        for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
        ElementTree.SubElement(suite, "system-out").text = printable(output)
        suites = ElementTree.Element("testsuites")
        suites.append(suite)
        ElementTree.indent(suites)
        return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True))


def render_junit(report: Report) -> bytes:
    suite = _Suite(report)
    seen = [finding for finding in report.findings if finding.count]
    failed = {sighting.variant for finding in seen if report.fails(finding) for sighting in finding.variants}
    for variant in report.variants:
        if variant.label in failed:
            continue
        result = "" if variant.trials else "skipped"
        suite.add(variant.label or "scenario", result, "not_run", "no trial of this variant ran")
    for model in report.models:
        _add_model(suite, model)
    for number, finding in enumerate(seen, 1):
        result, prefix = ("failure", "") if report.fails(finding) else ("skipped", "known: ")
        suite.add(
            f"{finding.kind} {number}", result, finding.kind, prefix + with_heading(finding, "; "), _details(finding)
        )
    for number, gap in enumerate(report.gaps, 1):
        result = "error" if report.fail_on_gaps else "skipped"
        suite.add(f"gap {number}: {gap.kind}", result, gap.kind, f"gap: {gap_sentence(gap, report)}")
    if report.verdict == "inconclusive":
        suite.add("verdict", "error", "inconclusive", report.reason)
    lines = [f"{title}: {sentence}" for title, sentence in coverage_rows(report)]
    lines += [f"Harmless here: {lead_sentence(lead)}" for lead in report.leads]
    return suite.finish("\n".join([*lines, headline(report)]))


def _add_model(suite: _Suite, model: ModelResult) -> None:
    suite.add(model.name, _RESULT_OF_MODEL.get(model.verdict, "skipped"), model.verdict, model.reason)


def _details(finding: Finding) -> str:
    lines = [
        heading(finding),
        finding.message,
        place_sentence(finding),
        size_sentence(finding),
        contract_sentence(finding),
    ]
    return "\n".join(filter(None, [*lines, *finding.notes, finding.command, finding.stderr]))
