"""What the checks of projectors, drafts, adapters and control vectors have in common."""

from collections.abc import Iterable

from ...errors import MISSING_FILE_CODES
from ...header.facts import Facts
from ...launch.launch import CompanionRole
from ...results import Finding
from ...table.capabilities import Capabilities
from ..base import Findings, RuleContext, Unchecked
from ..file import container, tensor_table

_CHECKS_OF_ANY_FILE = (container.structure, tensor_table.tensor_types, container.bounds)


def file_name(facts: Facts) -> str:
    """The name by which a finding calls a file."""
    return facts.shards[0].name


def about(role: CompanionRole, name: str, items: Iterable[Finding | Unchecked]) -> Findings:
    """Make findings name the companion that is at fault.

    They lose their flags, since those would apply to the model too.
    """
    for item in items:
        if isinstance(item, Unchecked):
            yield item
        else:
            message = f"{role.capitalize()} {name}: {item.message}"
            subjects = tuple(dict.fromkeys((*item.subjects, name)))
            yield item._replace(message=message, subjects=subjects, flags=(), replaces=())


def container_findings(companion: Facts, build: Capabilities) -> Findings:
    """Check a companion as any GGUF file is checked. Mirrors `gguf_init_from_reader`."""
    context = RuleContext(facts=companion)
    for check in _CHECKS_OF_ANY_FILE:
        yield from check(context, build)


def unsettled(message: str) -> Finding:
    """The finding for a companion of which the support table cannot tell whether it loads."""
    fix = "Start the runtime to find out."
    return Finding(code="companion-unknown", effect="unknown", message=message, fix=fix, blame="launch")


def not_analysed(subject: str) -> Finding:
    """The finding for a build whose code for a kind of companion was not understood."""
    return unsettled(f"It is not known how this build loads {subject}.")


def unreadable(context: RuleContext, role: CompanionRole, prints: str | None) -> Findings:
    """Report each companion of a kind that is absent or is no GGUF file. `prints` has %s for its path."""
    for companion in context.unreadable_companions:
        if companion.role != role:
            continue
        finding = Finding(
            code="companion-unreadable",
            effect="fails",
            message=companion.reason,
            prints=prints and prints.replace("%s", companion.name),
            fix=companion.fix,
            blame="launch",
        )
        if companion.code in MISSING_FILE_CODES and finding.prints == prints:
            finding = finding._replace(prints=None)  # a line without the path is for a file that did open
        if companion.code == "not-gguf" and role == "adapter":
            finding = finding._replace(fix="Convert it with llama.cpp's convert_lora_to_gguf.py.")
        if context.launch.program == "unknown":  # it may be a wrapper, whose paths are those of a container
            finding = finding.doubted()
        yield from about(role, companion.name, [finding])
