"""A report for CI: as JUnit XML, or as the workflow commands that GitHub Actions shows as annotations."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ..results import Finding, Report, Result
from . import causes, upgrade
from .causes import file_name
from .terminal import safe

_COUNTED = {"failure": "failures", "error": "errors", "skipped": "skipped"}

_LEVELS = {"fails": "error", "unknown": "warning", "warns": "warning", "note": "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def as_junit(report: Report, strict: bool) -> str:
    """Return the report as JUnit XML. `unknown` is a skipped case; with `strict`, `warns` is a failure."""
    root = Element("testsuites", name="ggufcheck")
    for row in causes.rows(report):
        suite = SubElement(root, "testsuite", name=safe(row.results[0].entry or row.model.ref))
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
    case = Element("testcase", classname=safe(result.entry or result.model.ref), name=safe(name))
    details = "\n".join(map(safe, _detail_lines(result)))
    cause = result.deciding_finding
    if cause and cause.effect == "unknown":
        SubElement(case, "skipped", message=safe(cause.message)).text = details
    elif cause and (cause.effect == "fails" or strict):
        SubElement(case, "failure", type=cause.code, message=safe(cause.message)).text = details
    elif result.findings:
        SubElement(case, "system-out").text = details
    return case


def _detail_lines(result: Result) -> Iterator[str]:
    for finding in result.findings:
        yield f"{finding.code} ({finding.effect}): {finding.message}"
        if finding.prints:
            yield f"  it prints: {finding.prints}"
        if finding.fix:
            yield f"  fix: {finding.fix}"


def as_annotations(report: Report, strict: bool) -> str:
    """Return an annotation for each finding and error. With `strict`, a warning is an error."""
    return "\n".join(_annotations(report, strict))


def _annotations(report: Report, strict: bool) -> Iterator[str]:
    for result in report.results:
        for finding in result.findings:
            yield _of_finding(finding, result, strict)
    for error in report.errors:
        yield _annotation("error", title=error.code, ref=error.ref, lines=[error.message, error.fix])
    if report.comparisons:
        yield f"ggufcheck: {safe(upgrade.summary(report.comparisons))}"
        return
    passed = sum(result.verdict == "ok" for result in report.results)
    yield f"ggufcheck: {passed} of {len(report.results)} checks are ok."


def _of_finding(finding: Finding, result: Result, strict: bool) -> str:
    level = _LEVELS[finding.effect]
    if strict and finding.effect == "warns":
        level = "error"
    return _annotation(
        level,
        title=f"{finding.code} on {result.runtime_name}",
        ref=finding.source.file if finding.source else result.model.ref,
        line=finding.source.line if finding.source else None,
        lines=[
            f"{result.entry or file_name(result.model)}: {finding.message}",
            finding.fix,
            *finding.repairs,
        ],
    )


def _annotation(
    level: str, *, title: str, ref: str | None, lines: list[str | None], line: int | None = None
) -> str:
    properties = {"title": title}
    if ref and Path(ref).is_relative_to(Path.cwd()):
        place = {"file": Path(ref).relative_to(Path.cwd()).as_posix()} | ({"line": str(line)} if line else {})
        properties = place | properties
    written = [f"{name}={safe(value).translate(_PROPERTY_ESCAPES)}" for name, value in properties.items()]
    message = "\n".join(safe(line) for line in lines if line)
    return f"::{level} {','.join(written)}::{message.translate(_MESSAGE_ESCAPES)}"
