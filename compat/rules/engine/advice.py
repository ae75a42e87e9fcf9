"""How to fix a finding, given the builds that do load the file."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ...model import BuildRange, Finding, Target
from ...model.capabilities import covers
from ...util.formatting import format_build_ranges
from .builds import BuildRanges

Label = Callable[[int], str]

# If an older build loaded such a file, it had the architecture or type, so support was really removed.
_REMOVABLE = ("unknown-architecture", "unknown-tensor-type")


class Adviser(NamedTuple):
    """Words the fixes for one launch on one runtime."""

    target: Target
    upstream: BuildRanges
    releases: BuildRanges | None
    """The runtime's own, if it counts releases and not llama.cpp's builds."""
    reported: Mapping[str, int]
    """For a name such as an architecture, an upstream build that users report to run it."""

    def fix(self, finding: Finding) -> str | None:
        """The text of a finding's fix."""
        target = self.target
        if target.builds and self.releases:
            release, _ = target.builds
            return self._fix_on_release(finding, release, self.releases)
        build = target.runtime.build
        loads_on = self.upstream.loads_on
        fix = _advise(finding, build or self.upstream.timeline.newest, self.upstream)
        if not finding.blocks or not loads_on:
            return fix

        newest_range = loads_on[-1]
        differs_from_upstream = target.evidence != "table" and (not build or covers(newest_range, build))
        if differs_from_upstream and finding.blame in ("build", "fork"):
            return f"The file is fine for upstream's llama.cpp, on {format_build_ranges(loads_on)}."
        first_known, _ = newest_range
        reported = self.reported.get(next(iter(finding.subjects), ""))
        if reported and reported < first_known:
            return f"{fix} (b{reported} is reported to run it too, but was not analysed.)"
        return fix

    def _fix_on_release(self, finding: Finding, release: int, releases: BuildRanges) -> str | None:
        """Advise a later release of the same runtime if one helps, and otherwise llama.cpp itself."""
        fix = _advise(finding, release, releases)
        on_upstream = self.upstream.loads_on
        if not finding.blocks or not on_upstream or finding.blame in ("file", "launch"):
            return fix
        if any(first > release for first, _ in releases.loads_on):
            return fix
        may_load = finding.code == "not-modelled"
        if not releases.loads_on and not may_load:
            newest = releases.timeline.label(releases.timeline.newest)
            fix = f"No release up to {newest}, the newest in the support table, loads it; a later one may."
        return f"{fix} llama.cpp loads the file as it is, on {format_build_ranges(on_upstream)}."


def _advise(finding: Finding, build: int, ranges: BuildRanges) -> str | None:
    """Advise the finding's flags first, and then another build or file."""
    advice = finding.fix
    if finding.blocks and finding.blame not in ("fork", "launch"):
        advice = _advise_build(finding, build, ranges)
    if not finding.flags:
        return advice
    flags = f"`{shlex.join(finding.flags)}`"
    if not advice:
        return f"Run with {flags}."
    if flags in advice:
        return advice
    if finding.blocks:
        return f"Run with {flags}. Or: {advice}"
    return f"Run with {flags}. {advice}"


def _advise_build(finding: Finding, build: int, ranges: BuildRanges) -> str | None:
    loads_on = ranges.loads_on
    label = ranges.timeline.label
    later = [(first, without) for first, without in loads_on if first > build]
    earlier = [(first, without) for first, without in loads_on if first <= build]
    if finding.blame == "file":
        if not loads_on:
            return finding.fix
        return _sentences(finding.fix, f"It does load on {format_build_ranges(later or earlier, label)}.")
    if later:
        return f"Update to {_update_target(later, label)}. The file is fine: no new download is needed."
    # Older builds do not run such a chat template either: they ignore it.
    if earlier and finding.code != "chat-template":
        return _advise_older_build(finding, earlier[-1], label)
    fixed_from = ranges.fixed_from(finding, build)
    if fixed_from:
        name = label(fixed_from)
        return (
            f"{name} fixes this, but no build loads the file as it is: see `--runtime {name}` for the rest."
        )
    return finding.fix


def _update_target(later: Sequence[BuildRange], label: Label) -> str:
    (first, first_without), *_ = later
    if first_without is None:
        return f"{label(first)} or later"
    return f"a build that loads it: {format_build_ranges(later, label)}"


def _advise_older_build(finding: Finding, newest_range: BuildRange, label: Label) -> str:
    builds = format_build_ranges([newest_range], label)
    _, first_without = newest_range
    if first_without is None:
        return _sentences(finding.fix, f"It does load on {builds}.")
    if finding.code not in _REMOVABLE:
        # Those builds merely did not look at what is wrong, so a better file comes first.
        return _sentences(
            finding.fix, f"The last build known to load it as it is: {label(first_without - 1)}."
        )
    go_back = f"Go back to {builds}: support for this file was removed after that."
    if finding.fix:
        return f"{go_back} Or: {finding.fix}"
    return go_back


def _sentences(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
