"""Finds the symptoms of data/symptoms.json in a log. A symptom is a line, with the cause that it stands for.

Lines are printf formats. Most are the support table's, which the rules use for what a launch will print.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal, NamedTuple

from ..results import Blame, Effect, Finding
from ..rules.explanations import EXPLANATIONS
from ..rules.ollama.failures import CONVERT_AGAIN
from ..rules.serving.startup import meaning_of
from ..table.capabilities import Timeline
from ..util.files import read_knowledge
from ..util.formatting import quote
from ..util.memo import memoize
from .marks import line_at, line_span
from .programs import Advice, Step, worded

_PLACEHOLDER = re.compile(r"(%\d*(?:\.\d+)?(?:z|ll?)?[sdufgivq])")
# A run of spaces is taken whole and from its start, so that a long one is read once.
_SPACES = r" ++"
_FIRST_SPACES = r"(?:(?<! ) ++|(?<=  ))"  # after an empty value, the text before it has taken them
_NUMBER = r"(?:(?<! ) ++)?+(?P<number{}>-?\d[\d.e+-]{{0,24}}(?<!\.))"
_TEXT = r"(?P<text{}>.{{0,300}}?)"
_TEXT_AFTER_OPENING = r"(?P<text{}>(?:(?!(?i:{opening})).){{0,300}}?)"  # a repeat is tried on its own
_FIRST_TEXT = r"(?<!\S)(?P<text{}>\S+)"
_LAST_TEXT = r" *(?P<rest{}>.*)"
_ASSERTION = "assert: "
_UNCAUGHT = "terminate called after throwing an instance of 'std::runtime_error'"
# Mined texts that many different faults print.
_UNSPECIFIC = ("", "fatal error", "invalid type", _UNCAUGHT)
_FATAL_BEFORE_STARTUP = ("machine", "arguments", "downloads", "companions")
_FATAL_AFTER_STARTUP = ("loading", "computing", "requests")


class Mined(NamedTuple):
    """The messages of some facts of the support table, on all builds. A name may have wildcards."""

    kind: str
    names: tuple[str, ...]


class Symptom(NamedTuple):
    """The lines that stand for one cause. data/schemas/symptoms.json describes the fields."""

    code: str
    lines: Sequence[str | Mined]
    message: str
    fix: Advice = ()
    effect: Effect = "fails"
    blame: Blame = "build"
    subject: Literal["text", "number"] = "text"
    context: str | None = None
    unless: str | None = None
    computed: Literal["unknown-flag", "bad-value", "missing-kernel"] | None = None
    note: str | None = None

    def suits(self, log: str) -> bool:
        """Whether the rest of a log agrees with this cause."""
        if self.unless and re.search(self.unless, log):
            return False
        return re.search(self.context or "", log) is not None


class Sighting(NamedTuple):
    """A symptom found in a log. `at` is its offset in the text."""

    symptom: Symptom
    subject: str | None
    values: tuple[str, ...]
    line: str
    at: int

    def finding(self, program: str | None) -> Finding:
        """Report it as it stands, with the fix in a program's words."""
        symptom = self.symptom
        subjects: tuple[str, ...] = ()
        if self.subject is not None and "{subject}" in symptom.message:
            subjects = (self.subject,)
        return Finding(
            code=symptom.code,
            effect=symptom.effect,
            message=symptom.message.format(*self.values, subject=quote(self.subject or "")),
            subjects=subjects,
            prints=self.line,
            fix=worded(symptom.fix, program) if symptom.fix else None,
            blame=symptom.blame,
        )


def read_symptom(entry: Mapping[str, Any]) -> Symptom:
    """Make a symptom from its entry in the data."""
    lines = [_read_line(line) for line in entry["lines"]]
    return Symptom(**entry)._replace(lines=lines, fix=_read_advice(entry.get("fix", ())))


def _read_line(entry: str | Mapping[str, Any]) -> str | Mined:
    if isinstance(entry, str):
        return entry
    return Mined(kind=entry["kind"], names=tuple(entry["names"]))


def _read_advice(entries: Iterable[str | Mapping[str, Any]]) -> Advice:
    steps: list[Step] = []
    for entry in entries:
        if isinstance(entry, str):
            steps.append(Step(entry))
        elif "shared" in entry:
            steps += SHARED_FIXES[entry["shared"]]
        elif "explanation" in entry:
            steps += borrowed(EXPLANATIONS[entry["explanation"]].fix)
        else:
            steps.append(Step(**entry)._replace(flags=tuple(entry.get("flags", ()))))
    return tuple(steps)


def borrowed(fix: str) -> Advice:
    """Return the steps of a rule's or an explanation's fix. One that names flags is a shared fix."""
    return _SHARED_BY_TEXT.get(fix, (Step(fix),))


_KNOWLEDGE = read_knowledge("symptoms.json")
SHARED_FIXES = {name: _read_advice(steps) for name, steps in _KNOWLEDGE["shared_fixes"].items()}
"""The fixes that `check` gives too, by name."""
_SHARED_BY_TEXT = {worded(advice, program=None): advice for advice in SHARED_FIXES.values()}
SYMPTOMS = {group: list(map(read_symptom, entries)) for group, entries in _KNOWLEDGE["symptoms"].items()}
"""The symptoms of each group, in order of priority."""


@memoize
def fatal(timeline: Timeline) -> list[Symptom]:
    """The symptoms that end a run, in order of priority."""
    return [*of_groups(*_FATAL_BEFORE_STARTUP), *_of_startup(timeline), *of_groups(*_FATAL_AFTER_STARTUP)]


def of_groups(*groups: str) -> list[Symptom]:
    """The symptoms of some groups, in this order."""
    return [symptom for group in groups for symptom in SYMPTOMS[group]]


def _of_startup(timeline: Timeline) -> Iterator[Symptom]:
    """The refusals of a model and flags together, as the rules on the start-up word them."""
    for line in _refusals(timeline, "startup/context"):
        symptom = Symptom(
            code="invalid-flags",
            lines=[line],
            message="This build cannot start this model with these flags.",
            fix=(Step("Correct it. `ggufcheck check MODEL -- FLAGS` judges a whole command line."),),
            blame="launch",
        )
        meaning = meaning_of(line, value_count=len(re.findall("%z?[sdu]", line)))
        if meaning:
            symptom = symptom._replace(message=meaning.sentence, fix=borrowed(meaning.fix))
        for condition in _KNOWLEDGE["startup"]:
            if condition["containing"] in line:
                symptom = symptom._replace(context=condition.get("context"), unless=condition.get("unless"))
        yield symptom


def of_loaders(timeline: Timeline, architecture: str | None) -> Symptom:
    """The tests in the loader of one architecture, or else of all. Reading those takes a while."""
    architectures = [name for name in timeline.history("architecture") if architecture in (None, name)]
    lines = [line for name in ("_shared", *architectures) for line in _refusals(timeline, f"layout/{name}")]
    return Symptom(
        code="invalid-hyperparameter",
        lines=list(dict.fromkeys(lines)),
        message="The file's hyperparameters fail a test of the loader.",
    )


def of_own_engine(timeline: Timeline) -> Iterator[Symptom]:
    """The errors of the models in Ollama's own engine."""
    causes: dict[str, str] = {}
    for architecture in timeline.history("engine_architecture"):
        for changes in timeline.history(f"engine/{architecture}").values():
            failures = [failure for _, model in changes if model for failure in model["failures"]]
            causes |= {failure["prints"]: failure["cause"] for failure in failures if failure.get("prints")}
    for line, cause in causes.items():
        code = "invalid-hyperparameter"
        problem = "cannot run the model with these keys"
        if cause == "shape":
            code = "tensor-shape"
            problem = "finds that the tensors and keys do not fit together"
        elif "missing" in line:
            code = "missing-tensor"
            problem = "needs a tensor that the file lacks"
        message = f"Ollama's own engine {problem}."
        yield Symptom(code=code, lines=[line], message=message, fix=borrowed(CONVERT_AGAIN))


@memoize
def _refusals(timeline: Timeline, kind: str) -> list[str]:
    """The lines that the clauses of a loader or of the start-up print when they refuse a launch."""
    clauses = [name.removeprefix("refuse ") for name in timeline.history(kind) if name.startswith("refuse ")]
    lines = [re.sub(r" ?#\d+$", "", clause) for clause in clauses]
    return [line for line in dict.fromkeys(lines) if line not in _UNSPECIFIC]


class Finder:
    """Finds symptoms by the lines that any build of these runtimes prints."""

    def __init__(self, timelines: Sequence[Timeline]) -> None:
        self.timelines = timelines

    def all(self, symptoms: Iterable[Symptom], log: str, start: int = 0) -> Iterator[Sighting]:
        """Yield a sighting of each symptom that the log has from an offset on, in the symptoms' order."""
        for symptom in symptoms:
            matches = (_search(wording_of(line), log, start) for line in self.lines(symptom))
            sightings = [_sighting(symptom, match) for match in matches if match]
            if "{subject}" in symptom.message:
                sightings = [sighting for sighting in sightings if sighting.subject is not None]
            if sightings and symptom.suits(log):
                yield min(sightings, key=lambda sighting: sighting.at)

    def first(self, symptoms: Iterable[Symptom], log: str, start: int = 0) -> Sighting | None:
        """Return a sighting of the first symptom that the log has."""
        return next(self.all(symptoms, log, start), None)

    def lines(self, symptom: Symptom) -> Iterator[str]:
        """Yield each printf format of a symptom, those of its mined facts included."""
        for line in symptom.lines:
            if isinstance(line, str):
                yield line
                continue
            for timeline in self.timelines:
                yield from _mined_lines(timeline, line)


@memoize
def _mined_lines(timeline: Timeline, facts: Mined) -> list[str]:
    lines = []
    for name, changes in timeline.history(facts.kind).items():
        if any(fnmatchcase(name, wanted) for wanted in facts.names):
            lines += [_message(value) for _, value in changes]
    return [line for line in dict.fromkeys(lines) if line not in _UNSPECIFIC]


def _message(value: Any) -> str:
    if isinstance(value, dict):
        value = value.get("prints") or value.get("message")
    if isinstance(value, str):
        return value
    return ""


class Wording(NamedTuple):
    """One line, as a pattern. The `needle` is plain text in it, which is much quicker to look for."""

    needle: str
    pattern: str


@cache
def wording_of(line: str) -> Wording:
    """Make the pattern for a printf format, or for "assert: " and an assertion's condition."""
    if line.startswith(_ASSERTION):
        condition = line.removeprefix(_ASSERTION)
        pattern = rf"GGML_ASSERT(?:\(|: (?:.{{1,300}}?: )?){re.escape(condition)}(?:\)|\"?$)"
        return Wording(needle=condition, pattern=pattern)
    parts = _PLACEHOLDER.split(line)
    literals = parts[::2]
    if line.endswith(" %s"):  # if the value is empty, the space is lost too
        literals[-2] = literals[-2].rstrip()
    # Some programs show the runtime's message with a capital letter.
    pattern = re.sub(r"^[a-z]", r"(?i:\g<0>)", _format_pattern(literals, placeholders=parts[1::2]))
    pieces = re.split(r"\0|  +", "\0".join(literals)[1:])
    return Wording(needle=max(pieces, key=len).strip(), pattern=pattern)


def _format_pattern(literals: list[str], placeholders: list[str]) -> str:
    """Put the patterns of a format's values between those of its plain pieces.

    A text ends where the pieces up to the next text first fit, and is never tried longer. Otherwise each
    further text would multiply the time that a line takes.
    """
    opening = _literal(literals[0])
    stretches = [opening]
    for index, (placeholder, following) in enumerate(zip(placeholders, literals[1:], strict=True)):
        if placeholder[-1] not in "svq":
            template = _NUMBER
        elif not following and index == len(placeholders) - 1:
            template = _LAST_TEXT
        elif index == 0 and not opening:
            template = _FIRST_TEXT
        else:
            template = _TEXT_AFTER_OPENING if index == 0 else _TEXT
            stretches.append("")
        stretches[-1] += template.format(index, opening=opening) + _literal(following)
    before_texts, *from_each_text = stretches
    return before_texts + "".join(f"(?>{stretch})" for stretch in from_each_text)


def _literal(text: str) -> str:
    """Pasting often turns several spaces into one."""
    pattern = _SPACES.join(map(re.escape, re.split(" +", text.lstrip(" "))))
    if text.startswith(" "):
        return _FIRST_SPACES + pattern
    return pattern


def _search(wording: Wording, log: str, start: int) -> re.Match[str] | None:
    at = log.find(wording.needle, start)
    while at >= 0:
        line_start, line_end = line_span(log, at)
        match = re.compile(wording.pattern).search(log, max(line_start, start), line_end)
        if match:
            return match
        at = log.find(wording.needle, line_end + 1)
    return None


def _sighting(symptom: Symptom, match: re.Match[str]) -> Sighting:
    subject = None
    for name, value in match.groupdict().items():
        if subject is None and name.startswith(symptom.subject):
            subject = value
        elif subject is None and name.startswith("rest") and symptom.subject == "text":
            first_word, _, _ = value.partition(" ")
            subject = first_word.strip('"')
    line = line_at(match.string, match.start())
    return Sighting(symptom=symptom, subject=subject, values=match.groups(), line=line, at=match.start())


def code_of(error: str, upstream: Timeline) -> str:
    """Name the cause that a loader's error stands for."""
    sighting = Finder([upstream]).first(fatal(upstream), error)
    if sighting is None:
        return "runtime-refused"
    return sighting.symptom.code
