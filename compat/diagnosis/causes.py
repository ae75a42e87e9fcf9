"""Finds what lies behind a symptom: a deeper cause, the builds that lack it, and the file at fault."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ..header.facts import Facts
from ..launch.launch import CompanionRole
from ..results import Finding
from ..rules.backends.support import Gpu
from ..rules.base import RuleContext
from ..rules.companions import about
from ..rules.file import names
from ..rules.file.names import USE_FORK_OR_UPDATE
from ..rules.keys import RECONVERT
from ..rules.ollama.failures import CONVERT_AGAIN
from ..table.backends import BACKEND_TITLES
from ..table.capabilities import BuildRange, Capabilities, Timeline
from ..util.formatting import format_build_ranges
from .logged_run import LoggedRun
from .marks import LOADS_DRAFT, Marks, line_span
from .programs import Step, worded
from .symptoms import Sighting, borrowed

_FEATURES = {
    "unknown-architecture": "architecture",
    "unknown-pre-tokenizer": "pre_tokenizer",
    "unknown-tokenizer": "tokenizer",
    "unknown-projector": "projector",
    "unknown-tensor-type": "tensor_type",
}
_RUN_CHECK = (
    "Run `ggufcheck check` on the model to see whether another build loads it or the file is at fault."
)
_OTHER_ROWS = re.compile(r"'token_embd\.weight' has wrong shape; expected +(\d+),[ \d,]{1,40}got +\1,")
_WITHOUT_MTP_TENSORS = (
    Step("Get another conversion."),
    Step("`ggufcheck check` may find --override-kv flags that load this one.", only_llama_cpp=True),
)

_FILE = r"(?P<file>[^'\n]{1,1000})"
# What a runtime prints soon after it has failed on a companion.
_FAILED: dict[CompanionRole, Marks] = {
    "adapter": Marks(rf"failed to (?:load|apply) lora adapter(?: '{_FILE}')?"),
    "projector": Marks(
        rf"failed to load multimodal model, '{_FILE}'",
        rf"clip_init: failed to load model '{_FILE}'",
        r"mtmd_init_from_file: error",
        r"failed to load mmproj model",  # KoboldCpp
    ),
    "draft": Marks(rf"failed to load (?:speculative decoding )?draft model,? '{_FILE}'"),
}
_DRAFT_IS_DONE = Marks(r"clip_model_loader", r"chat template", r"model loaded", r"Load Text Model OK")
_NEARBY = 1500  # characters
_OF_NO_FILE = ("invalid-flags", "chat-template", "draft-unsupported", "gpu-not-in-build", "gpu-error")
_ROLE_BY_CODE: dict[str, CompanionRole] = {
    "draft-mismatch": "draft",
    "projector-mismatch": "projector",
    "unknown-projector": "projector",
}


class LoggedBuild(NamedTuple):
    """The build that wrote a log."""

    timeline: Timeline
    number: int | None
    """None if the log does not tell it."""
    program: str | None
    """The program around llama.cpp, in whose words advice is given."""
    update: Callable[[Timeline, int], str]
    """Gives the advice to update to a build, or past it if it has a known bug with the model."""

    @property
    def nearest(self) -> Capabilities:
        """The nearest analysed build at or below it, or else the newest."""
        below, _ = self.timeline.bracketing_builds(self.number or self.timeline.newest)
        return Capabilities(self.timeline, below)


def builds_with(finding: Finding, timeline: Timeline) -> tuple[BuildRange, ...]:
    """Return the builds that support the name which a finding reports as unknown."""
    feature = _FEATURES.get(finding.code)
    if not feature or not finding.subjects:
        return ()
    return tuple(timeline.spans(feature, finding.subjects[0]))


def explained(finding: Finding, facts: Facts, build: LoggedBuild) -> Finding:
    """Add a fix to a finding that has none, and name a deeper cause if there is one."""
    if finding.fix:
        return finding
    if finding.code in _FEATURES and finding.subjects == ("",):
        what = _FEATURES[finding.code].replace("_", "-")
        return finding._replace(message=f"The file does not name its {what}.", fix=RECONVERT)
    if finding.code in _FEATURES and finding.subjects:
        return finding._replace(fix=_advise_on_name(finding, build))
    if _OTHER_ROWS.search(finding.prints or ""):
        message = "The number of tokens differs from the number of rows in 'token_embd.weight'."
        return finding._replace(code="vocab-size-mismatch", message=message, fix=RECONVERT)
    if finding.code == "missing-tensor":
        mtp_finding = _mtp_cause(finding, facts, build)
        if mtp_finding:
            return mtp_finding
    return finding._replace(fix=_RUN_CHECK)


def other_kind_of_file(facts: Facts, build: LoggedBuild) -> Finding | None:
    """Report a file that is no language model, by the rule for that. `facts` must have all its keys."""
    for finding in names.file_kind(RuleContext(facts=facts), build.nearest):
        if isinstance(finding, Finding):
            return finding._replace(fix=finding.fix and worded(borrowed(finding.fix), build.program))
    return None


def _advise_on_name(finding: Finding, build: LoggedBuild) -> str:
    ranges = builds_with(finding, build.timeline)
    in_own_engine = build.timeline.spans("engine_architecture", finding.subjects[0])
    if finding.code != "unknown-architecture" or not in_own_engine:
        return _advise_build(ranges, build)
    first, _ = in_own_engine[0]
    if ranges and ranges[-1][0] <= first and ranges[-1][1] is None:  # its copy of llama.cpp had it sooner
        return _advise_build(ranges, build)
    declined = (
        f"Ollama's own engine has it from {build.timeline.label(first)}, but leaves a model with a separate "
        f"projector to its copy of llama.cpp. {CONVERT_AGAIN}"
    )
    if build.number is None:
        return f"Update Ollama. {declined}"
    if build.number < first:
        return _advise_build(((first, None),), build)
    return declined


def _advise_build(ranges: tuple[BuildRange, ...], build: LoggedBuild) -> str:
    """Say which build to use, given the ranges that support a feature."""
    timeline = build.timeline
    if not ranges:
        return f"No {timeline.noun} has this, up to {timeline.label(timeline.newest)}. {USE_FORK_OR_UPDATE}"
    first, first_without = ranges[-1]
    builds = format_build_ranges(ranges, timeline.label)
    if first_without is not None:
        return f"Support was removed: go back to {builds}, or get a newer conversion."
    if build.number is None or build.number < first:
        return f"{build.update(timeline, first)} The file is fine: no new download is needed."
    return f"It is supported in {builds}, so check which runtime actually runs."


def _mtp_cause(finding: Finding, facts: Facts, build: LoggedBuild) -> Finding | None:
    """If a missing tensor is in the MTP block, find out whether the file or the build is at fault."""
    summary = facts.summary
    tensor_name = finding.subjects[0]
    block = re.match(r"blk\.(?P<index>\d{1,9})\.", tensor_name)
    if not summary.mtp_layers or not block:
        return None
    first_mtp_block = (summary.block_count or 0) - summary.mtp_layers
    if int(block["index"]) < first_mtp_block:
        return None
    support = _builds_with_mtp(summary.architecture, build.timeline)
    if build.number is None:
        # Every block has this tensor, and it is asked for first.
        lacks_block = tensor_name.endswith(".attn_norm.weight")
    else:
        lacks_block = any(first <= build.number for first, _ in support)
    if lacks_block or ".nextn." in tensor_name:
        return finding._replace(
            code="mtp-tensors-missing",
            message="The header declares an MTP block, but the file lacks its tensors.",
            fix=worded(_WITHOUT_MTP_TENSORS, build.program),
        )
    fix = "Get a conversion without the MTP block."
    if support:
        fix = _advise_build(support, build)
    return finding._replace(
        code="mtp-unsupported",
        message="This build does not know this architecture's MTP block, "
        "and mistakes it for an ordinary layer.",
        fix=fix,
    )


def _builds_with_mtp(architecture: str | None, timeline: Timeline) -> tuple[BuildRange, ...]:
    """Return the builds from the first whose loader for an architecture mentions a `nextn` tensor."""
    if architecture not in timeline.history("architecture"):
        return ()
    history = timeline.history(f"layout/{architecture}")
    builds = [build for name, changes in history.items() if "nextn." in name for build, _ in changes]
    if not builds:
        return ()
    return ((min(builds), None),)


def without_kernel(
    sighting: Sighting, facts: Facts, run: LoggedRun, upstream: Timeline, build: LoggedBuild
) -> Finding:
    """Name the type of weights that a back end aborted on, and the build that has the kernel."""
    finding = sighting.finding(run.program)
    (type_id,) = finding.subjects
    type_names = [name for _, name in upstream.history("tensor_type").get(type_id, []) if name]
    if not type_names:
        return finding
    type_name = type_names[-1]
    message = sighting.symptom.message.format(subject=type_name)
    finding = finding._replace(message=message, subjects=(type_name,))
    backend = run.launch.backend
    for name in [backend] if backend else BACKEND_TITLES:
        fixed_in = _end_of_aborts(name, type_name, facts, upstream)
        if fixed_in:
            update = build.update(upstream, fixed_in).replace("Update to b", "Update to llama.cpp b")
            return finding._replace(fix=f"{update} Or: {finding.fix}")
    return finding


def _end_of_aborts(backend: str, type_name: str, facts: Facts, timeline: Timeline) -> int | None:
    """Return the build from which a back end no longer aborts on a type. None if it still does, or never."""
    history = timeline.history(f"backends/{backend}")
    changes = {build for name in ("aborts MUL_MAT", "refuses MUL_MAT") for build, _ in history.get(name, [])}
    fixed_in = None
    for number in sorted(changes, reverse=True):
        gpu = Gpu(backend, RuleContext(facts=facts), Capabilities(timeline, number))
        is_refused = gpu.refuses("MUL_MAT", type=type_name, contiguous=True).refused
        if not is_refused and gpu.aborts("MUL_MAT", type=type_name).refused:
            return fixed_in
        fixed_in = number
    return None


class _Companion(NamedTuple):
    """A file beside the model. `name` is None if the log does not show it."""

    role: CompanionRole
    name: str | None


def _companion_at(log: str, at: int) -> _Companion | None:
    """Return the companion that is being loaded at an offset. None if it is the model."""
    line_start, _ = line_span(log, at)
    following = log[line_start : at + _NEARBY]
    for role, marks in _FAILED.items():
        failures = list(marks.all(following))
        if failures:
            return _Companion(role=role, name=next(filter(None, map(_file_name, failures)), None))
    draft = LOADS_DRAFT.last(log[:at])
    if draft and not _DRAFT_IS_DONE.first(log[:at], draft.end()):
        return _Companion(role="draft", name=_file_name(draft))
    return None


def draft_start(log: str) -> int | None:
    """Return the offset at which a draft that the runtime then gave up on begins to load."""
    draft = LOADS_DRAFT.last(log)
    if draft and _FAILED["draft"].first(log, draft.end()):
        return draft.end()
    return None


def blaming_companion(finding: Finding, log: str, at: int) -> Finding:
    """Make a finding name the companion that its line is about, if there is one."""
    companion = _companion_at(log, at)
    if finding.code in _ROLE_BY_CODE and companion is None:
        draft = LOADS_DRAFT.last(log) if finding.code == "draft-mismatch" else None
        companion = _Companion(role=_ROLE_BY_CODE[finding.code], name=draft and _file_name(draft))
    if companion is None or finding.code in _OF_NO_FILE:
        return finding
    if finding.code == "file-unreadable":
        finding = finding._replace(code="companion-unreadable")
    if companion.name is None:
        return finding._replace(message=f"The {companion.role}: {finding.message}")
    (named,) = about(companion.role, companion.name, [finding])
    assert isinstance(named, Finding)
    return named


def _file_name(match: re.Match[str]) -> str | None:
    path = match.groupdict().get("file")
    return path and re.split(r"[/\\]", path).pop()
