"""Corrects the flags of a launch that fails, and checks that the corrected launch works."""

import shlex
from collections.abc import Callable, Sequence
from functools import cache

from ..errors import InputError
from ..launch import llama
from ..launch.command import Command
from ..launch.flag_uses import Words, read_uses
from ..launch.flags import edit_flags, has_words, without_overrides
from ..launch.launch import Launch
from ..results import Finding, Result
from ..util.formatting import command_line
from ..util.log import get_logger
from .launches import LaunchResolver, LoadConfig

_log = get_logger(__name__)

_MAX_CORRECTIONS = 24
_MAX_BENCH_CHECKS = 500


def working_flags(
    findings: Sequence[Finding],
    config: LoadConfig,
    launches: LaunchResolver,
    findings_with: Callable[[LoadConfig], Sequence[Finding]],
) -> tuple[str, ...] | None:
    """All flags of a failing launch, corrected so that no finding blocks it. None if flags cannot do that.

    One fix is applied at a time and the launch is checked again, since it may cure or uncover other faults.
    """
    if config.launch.program == "koboldcpp":  # its flags were translated, so the user could not paste ours
        return None
    if sum(finding.of_arguments and finding.effect == "fails" for finding in findings) > _MAX_CORRECTIONS:
        return None
    words = config.launch.flags
    tried = {words}
    for _ in range(_MAX_CORRECTIONS):
        corrections = (
            edit_flags(words, remove=finding.replaces, add=finding.flags)
            for finding in findings
            if _needs_correction(finding) and (finding.flags or finding.replaces)
        )
        untried = next((correction for correction in corrections if correction not in tried), None)
        if untried is None:
            return None
        words = untried
        tried.add(words)
        try:
            corrected = _with_flags(config, words, launches)
        except InputError as error:
            _log.info("The corrected flags cannot be checked: %s", error.message)
            return None
        if _drops_a_companion(config.launch, corrected.launch):
            return None
        findings = blaming_overrides(findings_with(corrected), corrected, findings_with)
        if any(finding.of_arguments and finding.effect == "warns" for finding in findings):
            return None  # they are another program's flags, and the server would refuse them
        if not any(map(_needs_correction, findings)):
            return words
    return None


def working_bench_flags(
    config: LoadConfig, launches: LaunchResolver, findings_with: Callable[[LoadConfig], Sequence[Finding]]
) -> Words | None:
    """llama-bench's arguments, less the models, corrected so that every one of its launches works.

    Its lists add up, so a cure takes the place of the value that failed, and the other values stay.
    """
    words = config.launch.bench_words
    tried = {words}
    checks_left = _MAX_BENCH_CHECKS
    for _ in range(_MAX_CORRECTIONS):
        try:
            cells = zip(llama.bench_cells(words), llama.read_bench(Command(), words).launches, strict=True)
        except InputError:
            return None
        for values, flags in cells:
            checks_left -= 1
            if checks_left < 0:
                return None
            cell = _with_flags(config, flags, launches)
            findings = findings_with(cell._replace(launch=cell.launch._replace(bench_words=words)))
            if faults := list(filter(_needs_correction, findings)):
                corrections = (_bench_correction(words, values, fault) for fault in faults)
                break
        else:
            return llama.without_bench_models(words)
        untried = next((corrected for corrected in corrections if corrected and corrected not in tried), None)
        if untried is None:
            return None
        words = untried
        tried.add(words)
    return None


def _bench_correction(words: Words, cell: llama.BenchValues, finding: Finding) -> Words | None:
    """Apply a fix, which is in llama-bench's words if it replaces some, and else in llama-server's."""
    if finding.replaces and finding.code == "invalid-flags" and has_words(words, finding.replaces):
        return edit_flags(words, remove=finding.replaces, add=finding.flags)
    cure = llama.in_bench_terms(finding.flags)
    if not cure:
        return None
    for name, value in cure.items():
        words = llama.with_bench_value(words, name, cell.get(name), value)
    return words


def with_bench_flags(result: Result, typed: Words, corrected: Words | None) -> Result:
    """Give a failing launch of llama-bench its corrected arguments, and let the fixes advise those.

    A flag that is added to the command would only lengthen a list.
    """
    if corrected is None:
        return result
    changed = command_line(llama.changed_bench_flags(typed, corrected))

    def reworded(finding: Finding) -> Finding:
        if not finding.fix or not finding.flags or finding.replaces or not finding.blocks:
            return finding
        added = f"Run with `{shlex.join(finding.flags)}`"
        return finding._replace(fix=finding.fix.replace(added, f"Change the flags to have `{changed}`"))

    return result._replace(working_flags=corrected, findings=tuple(map(reworded, result.findings)))


def blaming_overrides(
    findings: Sequence[Finding],
    config: LoadConfig,
    findings_with: Callable[[LoadConfig], Sequence[Finding]],
) -> tuple[Finding, ...]:
    """Put the blame for each fault that an --override-kv causes on that, and not on the file or the build."""
    words = config.launch.flags
    keys = tuple(dict(config.launch.overrides))

    @cache
    def faults_without(*dropped: str) -> list[Finding]:
        kept = tuple((key, value) for key, value in config.launch.overrides if key not in dropped)
        launch = config.launch._replace(flags=without_overrides(words, dropped), overrides=kept)
        found = findings_with(config._replace(launch=launch))
        return [finding for finding in found if finding.effect != "note"]

    def is_cause(key: str, finding: Finding) -> bool:
        """Whether the fault goes with the override, and no fault of the file's own takes its place."""
        remaining = faults_without(key)
        uncovered = [other for other in remaining if other.blocks and not _is_among(other, findings)]
        is_needed = any(_is_among(other, faults_without(*keys)) for other in uncovered)
        return not _is_among(finding, remaining) and not is_needed

    def blamed(finding: Finding) -> Finding:
        if finding.effect == "note" or finding.blame == "launch" or not 0 < len(keys) <= _MAX_CORRECTIONS:
            return finding
        key = next((key for key in keys if is_cause(key, finding)), None)
        if key is None:
            return finding
        use = next(use for use in read_uses(words) if without_overrides(use.words, [key]) != use.words)
        others = without_overrides(use.words, [key])
        fix = f"Write `{command_line(others)}`" if others else f"Drop `{command_line(use.words)}`"
        return finding._replace(
            blame="launch",
            fix=f"{fix}: the override of {key} causes this.",
            flags=others,
            replaces=use.words,
            repairs=(),
        )

    return tuple(map(blamed, findings))


def _is_among(finding: Finding, findings: Sequence[Finding]) -> bool:
    return any(map(finding.has_cause_of, findings))


def _needs_correction(finding: Finding) -> bool:
    """Whether it blocks the launch, or warns of flags with which the server starts but refuses requests."""
    is_curable_warning = finding.effect == "warns" and bool(finding.flags or finding.replaces)
    return finding.blocks or (finding.code in ("invalid-flags", "request-ignored") and is_curable_warning)


def _with_flags(config: LoadConfig, words: Sequence[str], launches: LaunchResolver) -> LoadConfig:
    """The same program on the same machine, with other flags."""
    resolved = launches.resolve(words, files=config.files, download_rules=config.download_rules)
    launch = resolved.launch._replace(
        program=config.launch.program,
        as_typed=config.launch.as_typed,
        is_program_named=config.launch.is_program_named,
        variables=config.launch.variables,
        presets=config.launch.presets,
        backend=config.launch.backend,
    )
    if launch.program not in ("server", "unknown"):  # what the program implies stays
        launch = launch._replace(mmproj_auto=launch.mmproj_auto and config.auto_mmproj)
        if launch.slots is None:
            launch = launch._replace(slots=1, kv_unified=True)
    projector = resolved.companions.projector or config.companions.projector
    return config._replace(
        launch=launch,
        companions=resolved.companions._replace(projector=projector),
        template=resolved.template,
    )


def _drops_a_companion(asked: Launch, corrected: Launch) -> bool:
    if (asked.mmproj and not corrected.mmproj) or (asked.draft and not corrected.draft):
        return True
    if asked.draft_repo and not corrected.draft_repo:
        return True
    if len(corrected.adapters) < len(asked.adapters):
        return True
    return len(corrected.control_vectors) < len(asked.control_vectors)
