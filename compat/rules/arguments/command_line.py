"""Judges the words of a command line, on a known build, an installed program or a fork."""

from collections.abc import Iterator, Sequence

from ...launch.flag_uses import FLAGS_BY_NAME, PARSER, PROGRAMS, FlagSet, Use, Words, read_uses
from ...launch.flag_values import Refusal
from ...launch.flags import as_read_with
from ...launch.launch import Launch
from ...results import Finding
from ...table.capabilities import Capabilities, Timeline
from ...table.target import FlagTrial, Target
from ...util.formatting import format_build_ranges, format_list, quote
from ...util.memo import memoize
from ..base import Findings, RuleContext, render
from . import consequences, programs
from .corrections import Corrector, says_how_to_load
from .findings import first_faults, not_judged, refused, with_correction

_PROGRAMS = {
    "cli": "llama-cli",
    "completion": "llama-completion",
    "multimodal": "llama-mtmd-cli",
    "bench": "llama-bench",
    "perplexity": "llama-perplexity",
    "embedding": "llama-embedding",
}
_TAKE_PASTED_FLAGS = ("cli", "completion", "multimodal")

_MAY_BE_A_FORK = "The runtime itself has not confirmed that, and may differ from upstream."


def check_command_line(launch: Launch, build: Capabilities) -> Findings:
    """Find the words that the build refuses, and what follows from those that it takes."""
    return first_faults(_all_findings(launch, build))


def _all_findings(launch: Launch, build: Capabilities) -> Findings:
    parser = _Parser(build, launch.program, launch.bench_words or launch.flags)
    if launch.bench_words and parser.flags:
        faults = list(first_faults(parser.faults(launch.bench_words)))
        yield from programs.of_bench(launch.bench_words, parser.flags, faults)
        if not faults:
            yield from consequences.of_translated_launch(launch, FlagSet.of(build))
    elif launch.as_typed and parser.flags:
        foreign = [use.word for use in read_uses(launch.flags, parser.flags) if not use.flag]
        program = _program_meant(launch, foreign, build)
        if program:
            yield _for_another_program(foreign, program)
            parser = _Parser(build, program, launch.flags)
        yield from parser.faults(launch.flags)
        yield from consequences.of_launch(launch, parser.flags, build)
        yield from programs.of_launch(launch, parser.flags, build)
    elif FlagSet.of(build):
        if launch.flags and launch.as_typed and launch.program in _PROGRAMS:
            name = _PROGRAMS[launch.program]
            message = f"The support table has no flags of {name} for this build, which may not have it."
            yield not_judged(launch.flags[0], message)
        yield from _Parser(build, "server", launch.flags).unknown_names(launch.flags)
        yield from consequences.of_translated_launch(launch, FlagSet.of(build))


def faults_in(words: Words, build: Capabilities, command_line: Words) -> Iterator[Finding]:
    """Report each use among some words of a command line that the server's parser refuses, or may refuse."""
    return _Parser(build, "server", command_line).faults(words)


def _program_meant(launch: Launch, foreign: list[str], build: Capabilities) -> str | None:
    """If no program is named and the server lacks several of the flags, find a program that has them all."""
    if launch.is_program_named or len(set(foreign)) < 2:
        return None
    for program in _TAKE_PASTED_FLAGS:
        if all(use.flag for use in read_uses(launch.flags, FlagSet.of(build, program))):
            return program
    return None


def _for_another_program(foreign: list[str], program: str) -> Finding:
    name = _PROGRAMS[program]
    message = f"These flags are judged as {name}'s: llama-server would refuse {format_list(foreign)}."
    finding = refused(foreign[0], message)
    return finding._replace(effect="warns", subjects=tuple(foreign), fix=f"Run {name}, or drop them.")


class _Parser:
    """One program's parser on one build."""

    def __init__(self, build: Capabilities, program: str, command_line: Words) -> None:
        self._build = build
        self._program = program
        self.flags = FlagSet.of(build, program)
        self._corrector = Corrector(build, program, command_line)

    def faults(self, words: tuple[str, ...]) -> Iterator[Finding]:
        """Report each use that the parser refuses, or may refuse."""
        if not self.flags:
            return
        previous = None
        for use in read_uses(words, self.flags):
            if not use.is_accepted:
                yield self._fault(use, previous)
            previous = use

    def unknown_names(self, words: tuple[str, ...]) -> Iterator[Finding]:
        """Report only wrong names, such as a cache type's, which a translation of flags keeps."""
        for use in read_uses(words, self.flags):
            takes_a_name = use.flag is not None and use.flag.facts.get("takes") == ["word"]
            if takes_a_name and use.refusal and use.values:
                yield self._bad_value(use, use.refusal)._replace(prints=None, flags=(), replaces=())

    def _fault(self, use: Use, previous: Use | None) -> Finding:
        if use.is_stray:
            return self._stray_word(use, previous)
        if use.flag is None or use.flag.is_removed:
            return self._unknown_flag(use)
        if use.refusal and not use.lacks_value:
            return self._bad_value(use, use.refusal)
        return self._missing_value(use)

    def _stray_word(self, use: Use, previous: Use | None) -> Finding:
        message = f"{quote(use.word)} is neither a flag nor the value of one."
        faulty = use.words
        is_bench = self._program == "bench"  # whose switches, unlike the others', need a value
        if is_bench and previous and previous.is_accepted and self.flags.forms(previous.argument):
            return self._swallowed_flag(previous, use)
        if previous and previous.is_accepted:
            faulty = (*previous.words, *use.words)
            if not previous.values:
                message = f"This build's {previous.word} takes no value, but {quote(use.word)} follows it."
        finding = self._not_a_flag(use.word, message)
        return with_correction(finding, faulty, self._corrector.for_stray_word(use, previous))

    def _swallowed_flag(self, use: Use, stray: Use) -> Finding:
        """A flag without its value took the next flag for it, whose own value is then left over."""
        message = f"This build's {use.word} takes a value, and so takes {use.argument} for it."
        correction = self._corrector.for_missing_value(use._replace(values=(), arguments=()))
        if correction is not None:
            correction += (*use.values, *stray.words)
        return with_correction(self._not_a_flag(stray.word, message), (*use.words, *stray.words), correction)

    def _unknown_flag(self, use: Use) -> Finding:
        name, equals_sign, _ = use.word.partition("=")
        owner = "This build"
        if self._program in _PROGRAMS:
            owner = f"This build's {_PROGRAMS[self._program]}"
        finding = self._not_a_flag(use.word, f"{owner} has no flag {quote(name)}.")
        if use.flag:
            prints = self._handler_error(use.word, use.flag.facts.get("error"))
            finding = finding._replace(message=f"This build has removed {use.word}.", prints=prints)
        elif equals_sign and self.flags.forms(name):
            finding = finding._replace(message=f"This build takes no = sign after {name}.")
        finding = with_correction(finding, use.words, self._corrector.for_unknown_flag(use))
        if not finding.fix and says_how_to_load(use.words):
            finding = finding._replace(fix="No --load-mode has both direct I/O and mlock: choose one.")

        build_ranges = self._build.timeline.spans(f"arguments/{self._program}", name)
        if build_ranges and not equals_sign:
            builds = format_build_ranges(build_ranges, self._build.timeline.label)
            return finding._replace(fix=f"{finding.fix or ''} The flag is in {builds}.".lstrip())
        return finding

    def _not_a_flag(self, word: str, message: str) -> Finding:
        if self._build.has(PARSER, "has-unread-flags") and self._program != "bench":
            message = f"{quote(word)} is not known, but not all of this build's flags could be read."
            return refused(word, message).doubted()
        return refused(word, message, prints=self._printed("unknown-flag", word))

    def _missing_value(self, use: Use) -> Finding:
        needed = "two values" if use.flag and use.flag.arity == 2 else "a value"
        prints = self._refusal_line(use) or self._printed("bad-parameter", use.word)
        if not use.refusal:
            prints = self._handler_error(use.word, self._build.get(PARSER, "missing-value")) or prints
        finding = refused(use.word, f"This build's {use.word} takes {needed}.", prints=prints)
        return with_correction(finding, use.words, self._corrector.for_missing_value(use))

    def _bad_value(self, use: Use, refusal: Refusal) -> Finding:
        item = quote(refusal.item)
        if not refusal.is_certain:
            message = f"Whether {item} works is not known: {use.word} takes {refusal.expected}."
            return refused(use.word, message).doubted()
        message = f"This build's {use.word} does not take {item}. It takes {refusal.expected}."
        finding = refused(use.word, message, prints=self._refusal_line(use))
        finding = finding._replace(subjects=(use.word, refusal.item))
        return with_correction(finding, use.words, self._corrector.for_bad_value(use, refusal.item))

    def _refusal_line(self, use: Use) -> str | None:
        if self._program == "bench":
            return self._printed("bad-value", use.word)
        if not use.refusal or not use.refusal.error:
            return None
        return self._handler_error(use.word, render(self._build, use.refusal.error, use.refusal.item))

    def _handler_error(self, word: str, error: str | None) -> str | None:
        if not error:
            return None
        return self._printed("bad-value", word, error)

    def _printed(self, message: str, word: str, *values: str) -> str | None:
        wording = self._build.get(PARSER, message)
        if self._program == "bench":  # which says the same of any fault
            wording, values = self._build.get(PROGRAMS, "bench-refusal"), ()
        if not wording:
            return None
        return render(self._build, wording, self.flags.normalize(word), *values)


def as_read_by(target: Target, launch: Launch) -> Launch:
    """Return the launch as a runtime reads its words."""
    flags = _flags_of(target, launch.program)
    if not flags or not (launch.as_typed or launch.bench_words):
        return launch
    return as_read_with(launch, flags)


def for_runtime(
    findings: Sequence[Finding], launch: Launch, target: Target, upstream: Timeline
) -> list[Finding]:
    """Correct the findings about the command line, which rest on the support table, for this runtime."""
    if not _flags_of(target, "server"):
        return [*findings, *first_faults(_unknown_upstream(launch, upstream))]
    if target.evidence in ("table", "source"):
        return list(findings)
    others = [finding for finding in findings if not finding.of_arguments]
    predicted = [finding for finding in findings if finding.of_arguments]
    if any(finding.effect == "warns" for finding in predicted):  # they are not the flags of the program asked
        return [*_after_trial(predicted, trial=None), *others]
    return [*_after_trial(predicted, target.flag_trial), *others]


def _flags_of(target: Target, program: str) -> FlagSet | None:
    if not target.timeline or not target.builds:
        return None
    first, _ = target.builds
    return _flags_on(target.timeline, first, program)


@memoize
def _flags_on(timeline: Timeline, build: int, program: str) -> FlagSet:
    return FlagSet.of(Capabilities(timeline, timeline.bracketing_builds(build).below), program)


def _unknown_upstream(launch: Launch, upstream: Timeline) -> Iterator[Finding]:
    """For a runtime whose flags are not known, report the words that no upstream build takes either."""
    unread = {name for name, _ in launch.unread}
    program = launch.program if launch.as_typed and launch.program in _PROGRAMS else "server"
    for use in read_uses(launch.flags, FlagSet.of_any_build(upstream, program)):
        is_ours = (
            use.word in FLAGS_BY_NAME and use.flag is None
        )  # another program's, which a field stands for
        if use.name in unread or not (use.is_accepted or is_ours or not launch.as_typed):
            message = f"This runtime's flags are not known, so {quote(' '.join(use.words))} cannot be judged."
            finding = refused(use.word, message)
            yield finding.doubted()._replace(fix="Give the path of its program or sources.")


def _after_trial(predicted: Sequence[Finding], trial: FlagTrial | None) -> list[Finding]:
    """The program's own answer settles the words that it was asked about."""
    if trial is None:
        return [_in_doubt(finding) for finding in predicted]
    if trial.refusal is None:
        return [_in_doubt(finding) for finding in predicted if finding.subjects[0] not in trial.words]

    message = "The runtime itself refuses these flags."
    confirmed = refused(trial.culprit, message, prints=trial.refusal)
    if trial.lacks_value:
        confirmed = refused(trial.culprit, f"The runtime's {trial.culprit} takes a value.")
    # The program stops at its first fault, so it says nothing about the others.
    others = []
    for finding in predicted:
        if finding.subjects[0] == trial.culprit and finding.effect == "fails":
            confirmed = finding._replace(prints=confirmed.prints or finding.prints)
        elif finding.subjects[0] != trial.culprit:
            others.append(_in_doubt(finding))
    return [confirmed, *others]


def _in_doubt(finding: Finding) -> Finding:
    if finding.effect != "fails":
        return finding
    return finding.doubted(_MAY_BE_A_FORK)


def spelling(context: RuleContext, build: Capabilities) -> Findings:
    """Check each word of the command line. Mirrors `common_params_parse_ex`."""
    yield from check_command_line(context.launch, build)
