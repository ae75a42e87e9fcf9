"""Corrects a flag that a log shows refused, by the rule that judges a command line."""

import re
from collections.abc import Iterator

from ..launch.flag_uses import FlagSet, accepts, looks_like_a_flag, read_uses
from ..launch.flag_values import refusal_of
from ..launch.launch import Launch
from ..results import Finding
from ..rules.arguments.command_line import faults_in
from ..rules.arguments.findings import with_correction
from ..table.capabilities import Capabilities, Timeline
from ..util.formatting import command_line, format_build_ranges
from .causes import LoggedBuild
from .programs import Advice, Step, takes_flags, worded
from .symptoms import Sighting

Words = tuple[str, ...]

_FLAGS = "arguments/server"
_NO_VALUE = re.compile(r"expected value|has been removed")
_REFUSED_VALUE = re.compile(r"'(?P<quoted>[^']*)'$|: (?P<last>[^\s']+)$")
_ANY_NUMBER = "1"


def corrected(sighting: Sighting, launch: Launch, logged: LoggedBuild) -> Finding:
    """Make the finding for the parser's error."""
    finding = sighting.finding(logged.program)
    flag = sighting.subject or ""
    is_unknown = sighting.symptom.computed == "unknown-flag"
    for build in _possible_builds(flag, logged.timeline, logged.number):
        flags = FlagSet.of(build)
        if bool(flags.forms(flag)) == is_unknown:  # this is not the build, or not the server
            continue
        words = _typed_words(flag, launch, flags) or _shown_words(sighting)
        if words is None:
            return _with_expected_value(finding, flag, flags)
        fault = _fault(words, build, launch)
        if fault is None:
            continue
        if fault.replaces and not takes_flags(logged.program):
            fix = worded(_builds_that_have(flag, build), logged.program)  # the correction is of no use to it
            fault = fault._replace(fix=fix, flags=(), replaces=())
        return _with_update(fault, words, build)._replace(prints=sighting.line)
    return finding


def _possible_builds(flag: str, timeline: Timeline, number: int | None) -> Iterator[Capabilities]:
    """The logged build; or else the newest, and the last before each change of the flag."""
    numbers = [number or timeline.newest]
    if number is None:
        numbers += [changed_on - 1 for changed_on in reversed(_changes(flag, timeline))]
    for candidate in numbers:
        build = Capabilities(timeline, timeline.bracketing_builds(candidate).below)
        if FlagSet.of(build):
            yield build


def _changes(flag: str, timeline: Timeline) -> list[int]:
    """The builds on which a flag was added, changed or removed."""
    names = {flag, *(form.name for form in FlagSet.of_any_build(timeline).forms(flag))}
    return sorted({build for name in names for build, _ in timeline.history(_FLAGS).get(name, [])})


def _typed_words(flag: str, launch: Launch, flags: FlagSet) -> Words | None:
    """The flag with its values, if the command line was pasted too."""
    for use in read_uses(launch.flags, flags):
        if flags.normalize(use.word) == flags.normalize(flag) and not use.is_accepted:
            return use.words
    return None


def _shown_words(sighting: Sighting) -> Words | None:
    """The flag with the value that the error quotes. None if it has one that is not shown."""
    flag = sighting.subject or ""
    error = sighting.values[-1]
    if sighting.symptom.computed == "unknown-flag" or _NO_VALUE.search(error):
        return (flag,)
    value = _REFUSED_VALUE.search(error)
    if value is None:
        return None
    word = value["quoted"] or value["last"] or ""
    if looks_like_a_flag(word):  # the value was left out, and the next flag was taken for it
        return (flag,)
    return flag, word


def _fault(words: Words, build: Capabilities, launch: Launch) -> Finding | None:
    fault = next(faults_in(words, build, launch.flags), None)
    if fault is None or fault.effect != "fails" or fault.subjects[0] != words[0]:
        return None
    flag, *values = words
    if fault.flags or values:
        return fault
    # The error does not show the value. With any that suits, the flag's other name can be found.
    value = _suitable_value(flag, build.timeline)
    with_value = next(faults_in((flag, value), build, launch.flags), fault)
    if with_value.flags[1:] == (value,) and with_value.flags[0] != flag:
        return with_correction(fault, words, with_value.flags[:1])
    successors = [
        name for form in FlagSet.of(build).forms(flag) for name in form.facts.get("replaced_by", ())
    ]
    if successors:  # which of them is meant depends on flags that the log does not show
        return fault._replace(fix=f"Write {' or '.join(successors)}, to suit your --spec-type.", replaces=())
    if fault.replaces and any(form.arity for form in FlagSet.of_any_build(build.timeline).forms(flag)):
        drop = Step("Drop {} and its value.", flags=(command_line([flag]),))
        return fault._replace(fix=worded((drop, *_builds_that_have(flag, build)), program=None))
    return fault


def _builds_that_have(flag: str, build: Capabilities) -> Advice:
    """Name the builds that have a flag, if this one lacks it."""
    is_gone = all(form.is_removed for form in FlagSet.of(build).forms(flag))
    build_ranges = build.timeline.spans(_FLAGS, flag)
    if is_gone and build_ranges:
        return (Step(f"The flag is in {format_build_ranges(build_ranges, build.timeline.label)}."),)
    return ()


def _suitable_value(flag: str, timeline: Timeline) -> str:
    forms = FlagSet.of_any_build(timeline).forms(flag)
    return next((word for form in forms for word in form.facts.get("words", ())), _ANY_NUMBER)


def _with_update(fault: Finding, words: Words, build: Capabilities) -> Finding:
    """Name the first later build that takes a value which this one refuses."""
    timeline = build.timeline
    flag, *values = words
    if not values or not FlagSet.of(build).forms(flag):
        return fault
    for number in _changes(flag, timeline):
        if number > build.build and accepts(FlagSet.of(Capabilities(timeline, number)), words):
            return fault._replace(fix=f"{fault.fix or ''} It works from {timeline.label(number)}.".strip())
    return fault


def _with_expected_value(finding: Finding, flag: str, flags: FlagSet) -> Finding:
    """Say what a flag takes, since errors such as "stoi" do not."""
    form, *_ = flags.forms(flag)
    refusal = refusal_of(form.facts, ("?",) * (form.arity or 0))
    if refusal is None or not refusal.is_certain:
        return finding
    return finding._replace(fix=f"Correct its value. It takes {refusal.expected}.")
