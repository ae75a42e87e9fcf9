"""The findings about the requests that the user named, each with a fix that has been checked."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from urllib.parse import quote as percent_encode

from ...chat.rendering import Rendering, is_plain_text
from ...chat.requests import TITLES, Outcome, Request
from ...results import Effect, Finding
from ...sources.environment import hub_endpoint
from ...table.capabilities import BuildRange, Capabilities, Timeline, covers
from ...table.kinds import SERVER
from ...util.formatting import format_list, quote
from ..base import RuleContext, shared
from ..serving.requests import encoder_flags
from ..serving.trial import Trial
from ..tokens.template import fate, uses_jinja
from .outcomes import NO_PROJECTOR, Builds, end_tokens, named, on_build, on_runtime, reads_images

_FORMS: dict[str, tuple[str, Effect, str]] = {
    "fails": ("request-refused", "fails", "The server refuses {}: {}."),
    "ignored": ("request-ignored", "warns", "The server answers, but does not fully serve {}: {}."),
    "unknown": ("request-unknown", "unknown", "It is not known whether the runtime serves {}: {}."),
}
_JINJA = ("--jinja",)
_OTHER_TEMPLATE = "Give a template that takes it with --chat-template-file, or change what the client sends."


class _Correction(NamedTuple):
    """A change of flags, and the launch that it leads to."""

    context: RuleContext
    flags: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()


def findings(context: RuleContext, builds: Builds, loads_on: tuple[BuildRange, ...]) -> Iterator[Finding]:
    """One finding for each way in which named requests go wrong. `loads_on` are the builds that start."""
    by_outcome: dict[Outcome, list[Request]] = {}
    for request, outcome in on_runtime(context, builds, named(context)).items():
        if outcome.status != "works":
            by_outcome.setdefault(outcome, []).append(request)
    for outcome, requests in by_outcome.items():
        code, effect, message = _FORMS[outcome.status]
        titles = [TITLES[name] if body is None else f"the request {quote(name)}" for name, body in requests]
        finding = Finding(
            code=code,
            effect=effect,
            message=message.format(format_list(titles, shown=8), outcome.reason),
            subjects=tuple(request.name for request in requests),
            prints=outcome.prints,
            blame="launch",
            of_loading=False,
        )
        if builds.bracket and outcome.status != "unknown":
            build = Capabilities(builds.timeline, builds.bracket.below)
            finding = _with_fix(context, build, finding, outcome, tuple(requests), loads_on)
        yield finding


@shared
def _with_fix(
    context: RuleContext,
    build: Capabilities,
    finding: Finding,
    outcome: Outcome,
    requests: tuple[Request, ...],
    loads_on: tuple[BuildRange, ...],
) -> Finding:
    """Add flags, and the nearest build, with which these requests work and no other named one stops."""
    if outcome.needs == "flags":
        return _with_flags(finding, outcome, requests[0], context, build)
    outcomes = on_build(context, build, named(context))
    needed = tuple(
        request for request, other in outcomes.items() if request in requests or other.status == "works"
    )
    corrections = [item for item in _corrections(context, build) if fate(item.context, build) == "used"]
    serving = [item for item in corrections if _serves(item.context, build, needed)]
    # Jinja is the way to tools even if it costs another request, which then gets its own finding.
    serving += [
        item for item in corrections if item.flags == _JINJA and _serves(item.context, build, requests)
    ]
    advice = []
    if serving:
        correction = serving[0]
        finding = finding._replace(flags=correction.flags, replaces=correction.replaces)
        if correction.replaces:
            advice.append(
                f"Leave out {correction.replaces[0]}{', and add `--jinja`' if correction.flags else ''}."
            )
    nearest = _nearest_build(context, build, needed, loads_on)
    if nearest:
        way = "Update to" if nearest > build.build else "Go back to"
        advice.append(
            f"{way} {build.timeline.label(nearest)}, the nearest that serves it with the same flags."
        )
    if not advice and not finding.flags:
        advice.append(_OTHER_TEMPLATE)
    return finding._replace(fix=" Or: ".join(advice) or None)


def _serves(context: RuleContext, build: Capabilities, requests: tuple[Request, ...]) -> bool:
    return all(outcome.status == "works" for outcome in on_build(context, build, requests).values())


def _corrections(context: RuleContext, build: Capabilities) -> Iterator[_Correction]:
    """Other ways to treat the template, of those that keep the format in which the model was trained."""
    launch = context.launch
    own = context.facts.summary.chat_template or ""
    with_jinja: tuple[str, ...] = ()
    if not uses_jinja(context, build):
        with_jinja = _JINJA
        launch = launch._replace(jinja=True)
        yield _Correction(context.with_launch(launch), flags=_JINJA)
    if not is_plain_text(own) and context.renderer and (launch.template or launch.template_file):
        flag = "--chat-template-file" if launch.template_file else "--chat-template"
        render = context.renderer().start(own, *end_tokens(context))
        changed = replace(context, launch=launch._replace(template=None, template_file=None), render=render)
        yield _Correction(
            changed, flags=with_jinja, replaces=(flag, launch.template_file or launch.template or "")
        )
    if not with_jinja:
        changed = context.with_launch(launch._replace(jinja=False))
        if build.has("behaviour", "jinja-by-default"):
            yield _Correction(changed, flags=("--no-jinja",))
        else:
            yield _Correction(changed, replaces=_JINJA)
    if "<|im_start|>" in own and not launch.template_file:
        chatml = partial(Rendering, source="chatml", prompt="chatml")
        changed = replace(context, launch=launch._replace(template="chatml"), render=chatml)
        yield _Correction(changed, flags=(*with_jinja, "--chat-template", "chatml"))


def _nearest_build(
    context: RuleContext, build: Capabilities, requests: tuple[Request, ...], loads_on: Sequence[BuildRange]
) -> int | None:
    """The first later build that loads the launch and serves the requests, or else the last earlier one."""
    timeline = build.timeline
    oldest = min((first for first, _ in loads_on), default=build.build)
    last_before = None
    for start, end in ((build.build, timeline.newest + 1), (oldest, build.build)):
        number: int | None = start
        while number is not None and number < end:
            other = Capabilities(timeline, number)
            if _serves(context, other, requests):
                loading = _loading(range(number, min(other.until or end, end)), loads_on, timeline)
                if loading and number > build.build:
                    return loading[0]
                last_before = loading[-1] if loading else last_before
            number = other.until
    return last_before


def _loading(builds: range, loads_on: Sequence[BuildRange], timeline: Timeline) -> list[int]:
    analysed = (number for number in builds if timeline.bracketing_builds(number).below == number)
    return [number for number in analysed if any(covers(span, number) for span in loads_on)]


def _with_flags(
    finding: Finding, outcome: Outcome, request: Request, context: RuleContext, build: Capabilities
) -> Finding:
    """The fix for a launch that lacks the flags for images, embeddings or reranking."""
    if outcome.reason == NO_PROJECTOR:
        return _with_projector(finding, context)
    if outcome.prints and outcome.prints == build.get(SERVER, "thinking-as-text"):
        return finding._replace(fix="Take the quotes off, in --chat-template-kwargs or in the request.")
    if request == Request("rerank"):
        if any(name.startswith("cls.") for name in context.facts.tensors):
            return finding._replace(flags=("--reranking",))
        return finding._replace(fix="Take a reranker: this model has no classifier head.")
    if request == Request("embeddings"):
        return finding._replace(flags=encoder_flags(Trial(context, build)))
    return finding._replace(fix="Take a model that makes text.")


def _with_projector(finding: Finding, context: RuleContext) -> Finding:
    if not context.launch.mmproj_auto:
        return finding._replace(fix="Leave out --no-mmproj, or give the model's projector with --mmproj.")
    if context.projector is None or not reads_images(context):
        return finding._replace(fix="If the model has a projector for images, give it with --mmproj.")
    projector = context.projector.summary
    if not projector.repo:
        return finding._replace(flags=("--mmproj", projector.ref))
    path = projector.ref.removeprefix(f"hf:{projector.repo}").partition("/")[2]
    url = f"{hub_endpoint()}/{projector.repo}/resolve/{projector.revision or 'main'}/{percent_encode(path)}"
    fix = f"Download {quote(path)} and give it with --mmproj, or start with -hf, which fetches it."
    return finding._replace(flags=("--mmproj-url", url), fix=fix)
