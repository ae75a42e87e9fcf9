"""Makes `unknown` what the support table does not settle.

A build's facts may be taken from another build, the miner may doubt them (mining/review/ records that), or
the table may end before the user's release.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..results import Finding
from ..table.capabilities import Capabilities, Changes, Timeline
from ..table.kinds import DOUBTED_FACTS, DOUBTED_VERDICTS, UNMINED, family_of, labels_of
from ..util.formatting import format_list, quote
from ..util.memo import memoize
from .base import Findings, Items, RuleContext, Unchecked

_UNMINED = "That is not certain: ggufcheck could not read this part of the build's source."


def doubting(check: Callable[[Capabilities], Findings], build: Capabilities) -> Items:
    """A check's findings on a build, where a failure is unknown unless it is sure despite the doubts."""
    if not _has_doubts(build.timeline):
        return list(check(build))

    def run_rule(capabilities: Capabilities) -> Items:
        return list(doubting_unmined(check(capabilities), capabilities))

    items = run_rule(build)
    if build.timeline.history(DOUBTED_FACTS):
        items = _agreed_by_alternative(items, run_rule, build)
    reason = build.timeline.history(DOUBTED_VERDICTS) and build.get(DOUBTED_VERDICTS, "fails")
    if not reason:
        return items
    return [_unless_file_is_at_fault(item, f"That is not certain. {reason}") for item in items]


@memoize
def _has_doubts(timeline: Timeline) -> bool:
    return any(map(timeline.history, (UNMINED, DOUBTED_FACTS, DOUBTED_VERDICTS)))


def _agreed_by_alternative(
    items: Items, run_rule: Callable[[Capabilities], Items], build: Capabilities
) -> Items:
    """Run the rule again with the other value of each doubted fact, and doubt where the two runs differ."""
    consulted = [label for label in build.all(DOUBTED_FACTS) if _was_consulted(label, build)]
    if not consulted:
        return items
    alternative = Capabilities(
        _alternative(build.timeline, build.unchanged_since(DOUBTED_FACTS)), build.build
    )
    other_items = run_rule(alternative)
    for kind, _name in alternative.asked:
        build.unchanged_since(kind)  # the result holds only while those facts do, too

    names = format_list([quote(label) for label in consulted], 2)
    caveat = f"That is not certain: ggufcheck may have misread {names} in this build's source."
    causes = {_cause(item) for item in items}
    other_causes = {_cause(item) for item in other_items}
    agreed: Items = []
    for item in items:
        if isinstance(item, Unchecked) or _cause(item) in other_causes:
            agreed.append(item)
        elif item.blocks:
            agreed.append(item.doubted(caveat))
        else:
            agreed.append(Unchecked(f"{item.message} {caveat}", is_actionable=item.effect == "warns"))
    for item in other_items:
        if isinstance(item, Finding) and item.blocks and _cause(item) not in causes:
            agreed.append(item.doubted(caveat))
    return agreed


def _was_consulted(label: str, build: Capabilities) -> bool:
    kind, _, name = label.partition(" ")
    return (kind, name) in build.asked or (kind, None) in build.asked


@memoize
def _alternative(timeline: Timeline, build: int) -> Timeline:
    """The timeline in which each fact that is in doubt on a build has its other value throughout."""
    changed: dict[str, dict[str, Changes]] = {}
    for label, doubt in timeline.features_at(DOUBTED_FACTS, build).features.items():
        kind, _, name = label.partition(" ")
        changed.setdefault(kind, {})[name] = [(0, doubt["or"])]

    def load(kind: str) -> dict[str, Changes]:
        return timeline.history(kind) | changed.get(kind, {})

    return Timeline(load, timeline.history_end, timeline.snapshots, timeline.label, timeline.noun)


def _cause(item: Finding | Unchecked) -> Any:
    if isinstance(item, Unchecked):
        return None
    return item.code, item.effect, item.subjects


def _unless_file_is_at_fault(item: Finding | Unchecked, caveat: str) -> Finding | Unchecked:
    if isinstance(item, Finding) and item.effect == "fails" and item.blame != "file":
        return item.doubted(caveat)
    return item


def doubting_unmined(items: Findings, build: Capabilities) -> Findings:
    """A rule's findings, where a failure is unknown if the rule had consulted an unmined fact before it."""
    if not build.timeline.history(UNMINED):
        yield from items
        return
    build.asked.clear()
    for item in items:
        if isinstance(item, Finding) and item.effect == "fails" and _is_doubtful(build):
            yield item.doubted(_UNMINED)
        else:
            yield item
    unmined = build.timeline.features_at(UNMINED, build.build).features
    if not unmined.keys().isdisjoint(_asked_labels(build)):
        yield Unchecked(
            "Parts of this build's source that ggufcheck could not read: "
            "they are assumed to be as in another build.",
            is_actionable=False,
        )


def _is_doubtful(build: Capabilities) -> bool:
    ever_unmined = build.timeline.history(UNMINED).keys() & _asked_labels(build)
    return any(build.has(UNMINED, label) for label in sorted(ever_unmined))


def _asked_labels(build: Capabilities) -> Iterator[str]:
    """Every label under which something that was consulted could be listed as unmined."""
    for kind, name in build.asked:
        if name is not None:
            yield from labels_of(kind, name)
        else:
            yield from (family_of(kind), kind)
            yield from (label for label in build.timeline.history(UNMINED) if label.startswith(f"{kind} "))


def misread_source(context: RuleContext, build: Capabilities) -> Findings:
    """Report that no fault being found means nothing on this build."""
    reason = build.get(DOUBTED_VERDICTS, "ok")
    if reason:
        yield Finding(
            code="source-not-understood",
            effect="unknown",
            message=f"ggufcheck could not read all of this build's source. {reason}",
            fix="Give the built program as the runtime, or update ggufcheck.",
            blame="fork",
        )


def on_later_release(
    finding: Finding, release: str, *, on_newest: Sequence[Finding], loads_upstream: bool
) -> Finding:
    """What a finding on `release`, the newest in the support table, means for a later release.

    A failure may be gone if llama.cpp's newest build is without it, or the runtime may have added the name.
    """
    if finding.effect != "fails" or finding.blame == "file":
        return finding
    may_be_added = finding.lacks_name and not loads_upstream
    if may_be_added or not any(map(finding.has_cause_of, on_newest)):
        return finding.doubted("ggufcheck knows no later release, and one may load it.", seen_on=release)
    return finding
