"""Applies advisories to a launch: the findings on its runtime, and the builds that a fix must avoid."""

import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import groupby

from ...results import Finding
from ...table.advisories import Advisories, Advisory
from ...table.builds import with_date
from ...table.capabilities import BuildRange, Capabilities, Timeline, covers
from ...table.target import Target
from ...util.formatting import format_build_ranges
from ...util.memo import Memo, memoize
from ..base import RuleContext, SharedResults
from ..rule import is_ollama
from .builds import BlockedRange, BuildRanges
from .conditions import Conditions

KNOWN_ISSUE = "known-issue"
ALL_HAVE_BUGS = "Later builds load it, but each has a known bug with it."
_UPSTREAM = "llama.cpp"
_NAMES_A_FLAG = r"(?<![\w-])--?[a-z]"


def finding_of(advisory: Advisory, *, takes_flags: bool) -> Finding:
    """An advisory's finding, whose fix is only the workaround. Not every runtime takes llama.cpp's flags."""
    workaround = advisory.workaround
    if not takes_flags and advisory.runtime == _UPSTREAM and re.search(_NAMES_A_FLAG, workaround or ""):
        workaround = None
    return Finding(
        code=KNOWN_ISSUE,
        effect=advisory.effect,
        message=f"{advisory.summary} (Advisory {advisory.id}.)",
        subjects=(advisory.id,),
        prints=None if advisory.effect == "note" else advisory.prints,  # a note's line is called harmless
        fix=workaround,
        flags=tuple(advisory.flags) if takes_flags else (),
        of_loading=False,
    )


class KnownBugs:
    """The advisories that apply to one launch, on the builds of one runtime."""

    def __init__(
        self,
        context: RuleContext,
        advisories: Advisories,
        runtime_name: str = _UPSTREAM,
        ignored: Collection[str] = (),
    ) -> None:
        self._context = context
        self._advisories = advisories
        self._runtime_name = runtime_name
        self._ignored = ignored

    def findings(self, target: Target, upstream: Timeline) -> list[Finding]:
        """The findings on a runtime. One that may be any of several builds has the bugs that they share."""
        timeline = target.timeline or upstream
        pin = target.runtime.build
        if not pin and target.builds and timeline is upstream:
            pin, _ = target.builds
        if not pin or not self._advisories.of(self._runtime_name, pin):
            return []
        low, high = target.builds or (pin, pin)
        context = self._context
        work = _shared_findings(context.peers, self._advisories, self._runtime_name, pin, timeline, low)
        findings = []
        for advisory in work.of(context):
            assert advisory.builds
            is_shared = timeline.pins or all(covers(advisory.builds, end) for end in (low, high))
            if is_shared and advisory.id not in self._ignored:
                finding = finding_of(advisory, takes_flags=target.is_llama_server)
                _, first_without = advisory.builds
                if finding.blocks and first_without is None and pin > upstream.newest:
                    finding = finding.doubted(
                        "Your build is newer than any that ggufcheck knows, and may have a fix."
                    )
                findings.append(finding)
        return findings

    def ranges(self, ranges: BuildRanges) -> BuildRanges:
        """Add the builds on which a bug stops the launch to those on which the rules do."""
        return ranges.also_blocked(self._blocked(ranges.timeline, "fails"))

    def sound_builds(self, ranges: BuildRanges, finding: Finding) -> tuple[BuildRange, ...]:
        """The builds that load it, with no bug that fails or warns, and without the finding's own bug."""
        timeline = ranges.timeline
        blocked = self._blocked(timeline, "fails") + self._blocked(timeline, "warns")
        if finding.code == KNOWN_ISSUE:
            for advisory in self._advisories:
                if advisory.builds and (advisory.id,) == finding.subjects:
                    blocked += [BlockedRange(*span, finding) for span in _spans(timeline, advisory.builds)]
        return ranges.also_blocked(blocked).loads_on

    def update(self, ranges: BuildRanges, finding: Finding, build: int) -> str | None:
        """The advice to update from a build. None if each later one that loads it has a known bug."""
        label = ranges.timeline.label
        later = [span for span in self.sound_builds(ranges, finding) if span[0] > build]
        if not later:
            return None
        (first, _), (last_first, last_end) = later[0], later[-1]
        if last_end is not None or not covers(ranges.loads_on[-1], first):
            advice = f"Update to a build that loads it: {format_build_ranges(later, label)}."
        elif first == last_first:
            advice = f"Update to {label(first)} or later."
        else:
            advice = (
                f"Update to {label(first)} or later; to avoid every known bug with it, "
                f"take {label(first)} itself, or {label(last_first)} or later."
            )
        return with_date(advice, first, ranges.timeline)

    def _blocked(self, timeline: Timeline, effect: str) -> list[BlockedRange]:
        context = self._context
        work = _shared_walk(context.peers, self._advisories, self._runtime_name, timeline, effect)
        return [blocked for blocked in work.of(context) if blocked.finding.subjects[0] not in self._ignored]


def advice_on_bug(finding: Finding, update: str | None) -> str | None:
    """The fix for an advisory's finding: the update, and else its flags or its workaround."""
    ways = [update, finding.flags and f"Run with `{shlex.join(finding.flags)}`.", finding.fix]
    return " Or: ".join(way for way in ways if way) or None


@memoize
def _shared_findings(
    peers: Memo, advisories: Advisories, runtime_name: str, pin: int, timeline: Timeline, number: int
) -> SharedResults[list[Advisory]]:
    def applying(context: RuleContext) -> list[Advisory]:
        build = Capabilities(timeline, number)
        return [each for each in advisories.of(runtime_name, pin) if _applies(each, context, build)]

    return SharedResults(applying)


@memoize
def _shared_walk(
    peers: Memo, advisories: Advisories, runtime_name: str, timeline: Timeline, effect: str
) -> SharedResults[list[BlockedRange]]:
    chosen = [each for each in advisories if each.effect == effect and each.concerns(runtime_name)]
    return SharedResults(partial(_walk, chosen, timeline))


def _walk(advisories: Sequence[Advisory], timeline: Timeline, context: RuleContext) -> list[BlockedRange]:
    """Where each advisory applies. A condition is tried again only where a default that it read changes."""
    on_any_build = Conditions(context, build=None)
    blocked = []
    for advisory in advisories:
        if not advisory.builds or not advisory.when or on_any_build.hold(advisory.when) is False:
            continue
        finding = finding_of(advisory, takes_flags=False)
        for first, end in _spans(timeline, advisory.builds):
            number: int | None = first
            while number is not None and number != end:
                build = Capabilities(timeline, number)
                applies = _applies(advisory, context, build)
                until = min(filter(None, (build.until, end)), default=None)
                if applies:
                    blocked.append(BlockedRange(first=number, first_without=until, finding=finding))
                number = until
    return blocked


def _spans(timeline: Timeline, builds: BuildRange) -> Iterator[BuildRange]:
    """Where a timeline has a range of llama.cpp's builds. A runtime may go back to an earlier build."""
    if not timeline.pins:
        yield builds
        return
    first = 1
    for is_inside, pins in groupby(timeline.pins, key=partial(covers, builds)):
        end = first + len(list(pins))
        if is_inside:
            yield first, (end if end <= len(timeline.pins) else None)
        first = end


def _applies(advisory: Advisory, context: RuleContext, build: Capabilities) -> bool:
    holds = advisory.when and Conditions(context, build).hold(advisory.when)
    return bool(holds) and _runs_part(advisory.part, context, build)


def _runs_part(part: str, context: RuleContext, build: Capabilities) -> bool:
    """Whether a launch runs that part of llama.cpp's code."""
    if part == "ggml":
        return True
    if is_ollama(build.timeline):
        from ..ollama.engine import in_own_engine

        if in_own_engine(context, build):
            return False
    if part == "library":
        return True
    if context.launch.has_own_front_end:
        return build.has("memory/front-end", "runs-server")
    return part == "common" or context.launch.program == "server"
