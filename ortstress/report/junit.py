"""JUnit XML: a test case for each variant, and one for each finding."""

from xml.etree import ElementTree

from ortstress.engine.results import Report
from ortstress.report.text import contract_sentence, printable, size_sentence


def render_junit(report: Report) -> bytes:
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(suites, "testsuite", name=printable(report.name), time=str(report.seconds))

    def add(name: str, result: str = "", message: str = "", text: str = "", kind: str = "") -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=printable(report.name), name=printable(name))
        if result:
            ElementTree.SubElement(case, result, message=printable(message), type=kind).text = printable(text)

    seen = [finding for finding in report.findings if finding.count]
    failed = {sighting.variant for finding in seen if report.fails(finding) for sighting in finding.variants}
    for variant in report.variants:
        if variant.label not in failed and variant.trials:
            add(variant.label or "scenario")
    for number, finding in enumerate(seen, 1):
        details = [
            finding.message,
            size_sentence(finding),
            contract_sentence(finding),
            finding.command,
            finding.stderr,
        ]
        result, prefix = ("failure", "") if report.fails(finding) else ("skipped", "known: ")
        add(f"{finding.kind} {number}", result, prefix + finding.message, "\n".join(details), finding.kind)
    if report.verdict == "inconclusive":
        add("verdict", "error", report.reason, kind="inconclusive")
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"*/{tag}"))))
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True))
