"""A report as JUnit XML: a suite for each model, and a case for each of its cells."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..model import Report, Result
from . import causes
from .terminal import safe

_COUNTED = {"failure": "failures", "error": "errors", "skipped": "skipped"}


def of_report(report: Report, strict: bool) -> str:
    root = Element("testsuites", name="ggufcheck")
    for row in causes.rows(report):
        suite = SubElement(root, "testsuite", name=safe(row.model.ref))
        suite.extend(_case(result, strict) for cell in row.cells.values() for result in cell)
    if report.errors:
        suite = SubElement(root, "testsuite", name="could not be checked")
        for error in report.errors:
            case = SubElement(suite, "testcase", classname=safe(error.ref or "ggufcheck"), name=error.code)
            SubElement(case, "error", type=error.code, message=safe(error.message)).text = safe(str(error))
    for parent in (root, *root):
        counts = Counter(element.tag for element in parent.iter())
        parent.attrib |= {
            "tests": str(counts["testcase"]),
            **{name: str(counts[tag]) for tag, name in _COUNTED.items()},
        }
    indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root, encoding="unicode")


def _case(result: Result, strict: bool) -> Element:
    name = f"{result.runtime_name} {causes.setting(result)}".strip()
    case, verdict = Element("testcase", classname=safe(result.model.ref), name=safe(name)), result.verdict
    lines = (
        safe(line)
        for f in result.findings
        for line in (
            f"{f.code} ({f.effect}): {f.message}",
            f.prints and f"  it prints: {f.prints}",
            f.fix and f"  fix: {f.fix}",
        )
        if line
    )
    if tag := {"fails": "failure", "unknown": "skipped", "warns": "failure" * strict}.get(verdict):
        first = next(finding for finding in result.findings if finding.effect == verdict)
        kind = {"type": first.code} if tag == "failure" else {}
        SubElement(case, tag, kind, message=safe(first.message)).text = "\n".join(lines)
    elif result.findings:
        SubElement(case, "system-out").text = "\n".join(lines)
    return case
