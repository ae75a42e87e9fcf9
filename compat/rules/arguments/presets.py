"""Rules for settings outside the command line: a router's presets file, and environment variables."""

from ...launch.flag_uses import FlagSet, Use, Words, read_uses
from ...launch.launch import PRESETS, PresetKey, PresetsOutline
from ...launch.presets import (
    SHARED_SECTION,
    TRUE_WORDS,
    flag_for_key,
    flag_for_variable,
    from_preset,
    from_variables,
)
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import command_line, quote
from ..base import Findings, RuleContext, render
from .corrections import Corrector
from .findings import about_flag

_MOST_KEYS = 5


def presets(context: RuleContext, build: Capabilities) -> Findings:
    """Check the whole file of a model's preset. Mirrors `common_preset_context::load_from_ini`."""
    outline = context.launch.presets
    if outline is None:
        return
    unreadable = build.get(PRESETS, "unreadable")
    if unreadable and outline.bad_line:
        yield Finding(
            code="invalid-presets",
            effect="fails",
            message=f"The router cannot parse line {outline.bad_line} of {outline.name}, and does not start.",
            subjects=(outline.name,),
            prints=render(build, unreadable),
            fix="Write `[section]` or `key = value`, with no indentation and no dashes before the key.",
            blame="launch",
        )
    flags = FlagSet.of(build)
    if flags and build.has(PRESETS, "unknown-key"):
        unknown = [place for place in outline.keys if flag_for_key(flags, place.key) is None]
        for place in unknown[:_MOST_KEYS]:
            yield _unknown_key(place, outline, build)
    if outline.startup_values and build.has(PRESETS, "too-many-at-startup"):
        yield from _too_many_at_startup(outline, build)


def _too_many_at_startup(outline: PresetsOutline, build: Capabilities) -> Findings:
    """Mirrors the end of `server_models::load_models`."""
    count = sum(value in TRUE_WORDS for value in outline.startup_values)
    if build.has(PRESETS, "any-value-loads-at-startup"):
        count = len(outline.startup_values)
    limit = outline.models_max
    if limit is None:
        limit = build.get(PRESETS, "models-max")
    if count <= limit:
        return
    message = f"{count} models of {outline.name} have load-on-startup, and --models-max is {limit}."
    yield Finding(
        code="invalid-presets",
        effect="fails" if outline.is_command_known else "warns",
        message=f"{message} With that limit the router does not start.",
        subjects=("load-on-startup",),
        prints=render(build, build.get(PRESETS, "too-many-at-startup"), count, limit),
        fix=f"Remove the key from some, or start the router with `--models-max {count}`.",
        blame="launch",
    )


def _unknown_key(place: PresetKey, outline: PresetsOutline, build: Capabilities) -> Finding:
    layers = [
        {other.key: other.value for other in outline.keys if other.section == section}
        for section in (SHARED_SECTION, place.section)
    ]
    ever = FlagSet.of_any_build(build.timeline)
    words = tuple(from_preset(ever, [{place.key: place.value}], ()))
    if not flag_for_key(ever, place.key):
        words = (f"--{place.key}", place.value)
    uses = _in_their_place(words, tuple(from_preset(ever, layers, ())), build)
    fix = "Remove it."
    if uses:
        lines = [f"`{use.word.lstrip('-')} = {use.argument if use.values else 'true'}`" for use in uses]
        fix = f"Write {' and '.join(lines)} in its place."
    return Finding(
        code="invalid-presets",
        effect="fails",
        message=f"This build has no option {quote(place.key)}, which {outline.name} sets in "
        f"[{place.section}]. The router does not start.",
        subjects=(place.key,),
        prints=render(build, build.get(PRESETS, "unknown-key"), place.key, place.section),
        fix=fix,
        blame="launch",
    )


def variables(context: RuleContext, build: Capabilities) -> Findings:
    """Warn of variables that other builds read, and this one ignores. Mirrors `common_params_parse_ex`."""
    launch = context.launch
    flags = FlagSet.of(build, launch.program)
    ever = FlagSet.of_any_build(build.timeline, launch.program)
    if not flags:
        return
    ignored = {name: value for name, value in launch.variables if not flag_for_variable(flags, name)}
    given = {use.flag.name for use in read_uses(launch.flags, flags) if use.flag}
    all_words = (*from_variables(ever, ignored), *launch.flags)
    for name, value in ignored.items():
        words = tuple(from_variables(ever, {name: value}))
        alone = _in_their_place(words, words, build, launch.program)
        if not words or any(use.flag and use.flag.name in given for use in alone):  # it is also set otherwise
            continue
        uses = _in_their_place(words, all_words, build, launch.program)
        fix = f"In its place, {' and '.join(map(_as_variable, uses))}." if uses else "Remove it."
        finding = about_flag(name, f"This build does not read {name}, so it has no effect.", fix=fix)
        yield finding._replace(effect="warns")


def _as_variable(use: Use) -> str:
    if use.flag and use.flag.variable:
        return f"set `{use.flag.variable}={command_line(use.values) or 1}`"
    return f"pass `{command_line(use.words)}`"


def _in_their_place(
    words: Words, all_words: Words, build: Capabilities, program: str = "server"
) -> list[Use]:
    """The uses with which this build is told what the first flag among the words tells another."""
    flags = FlagSet.of(build, program)
    use = next(iter(read_uses(words, flags)), None)
    if use is None:
        return []
    if use.is_accepted:
        return [use]
    return list(read_uses(Corrector(build, program, all_words).for_unknown_flag(use) or (), flags))
