"""What `convertible` prints."""

from ..publishing.convertible import Conversion, ConversionReport
from ..util.formatting import format_build_ranges
from . import document
from .causes import runtime_name
from .findings import write_finding, write_unchecked
from .terminal import COLOURS, Page


def write(page: Page, report: ConversionReport) -> None:
    """Write a verdict for each runtime, then what they have in common."""
    for result in report.results:
        page.line(_headline(result), f"{page.mark(result.verdict)} ", COLOURS[result.verdict])
        if result.model_class and result.architecture:
            page.line(f"{result.model_class}, which becomes {result.architecture}", "  class:    ")
        for finding in result.findings:
            write_finding(page, finding)
    for result in report.results[:1]:
        page.line(format_build_ranges(result.works_on) or "no known build", "  works on: ")
    open_results = [result for result in report.results if result.verdict != "fails"]
    write_unchecked(page, dict.fromkeys(reason for result in open_results for reason in result.unchecked))


def _headline(result: Conversion) -> str:
    runtime = runtime_name(result.runtime)
    if result.verdict == "ok":
        return f"{result.ref} is likely to convert and load on {runtime}"
    if result.verdict == "unknown":
        return f"{result.ref} may or may not convert and load on {runtime}"
    if result.convertible == "not-convertible":
        return f"{result.ref} will not convert on {runtime}"
    return f"{result.ref} may convert, but will not load on {runtime}"


def as_json(report: ConversionReport) -> str:
    """Return the JSON document."""
    results = [
        {
            "ref": result.ref,
            "runtime": document.runtime(result.runtime),
            "verdict": result.verdict,
            "convertible": result.convertible,
            "class": result.model_class,
            "architecture": result.architecture,
            "pre_tokenizer": result.pre_tokenizer,
            "findings": [document.finding(finding) for finding in result.findings],
            "unchecked": result.unchecked,
            "first_build": result.first_build,
            "works_on": result.works_on,
        }
        for result in report.results
    ]
    return document.dumps({"results": results, "errors": []})
