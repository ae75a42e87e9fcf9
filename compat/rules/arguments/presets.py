"""The rule for a presets file that llama-server's router refuses, so that none of its models starts."""

from ...launch.launch import PRESETS, PresetKey, PresetsOutline
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import closest_match, quote
from ..base import Findings, RuleContext, render

_MOST_KEYS = 5


def presets(context: RuleContext, build: Capabilities) -> Findings:
    """Check the whole file of a model's preset. Mirrors `common_preset_context::load_from_ini`."""
    outline = context.launch.presets
    if outline is None:
        return
    from ...launch.flag_uses import FlagSet  # a launch without presets needs neither
    from ...launch.presets import flag_for_key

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
            yield _unknown_key(place, outline, flags.names, build)
    if outline.startup_values and build.has(PRESETS, "too-many-at-startup"):
        yield from _too_many_at_startup(outline, build)


def _too_many_at_startup(outline: PresetsOutline, build: Capabilities) -> Findings:
    """Mirrors the end of `server_models::load_models`."""
    from ...launch.presets import TRUE_WORDS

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


def _unknown_key(place: PresetKey, outline: PresetsOutline, names: list[str], build: Capabilities) -> Finding:
    fix = "Remove it, or write the flag that this build has in its place."
    close = closest_match(place.key.lower(), [name.lstrip("-") for name in names], likeness=0.85)
    if close:
        fix = f"Did you mean {close}?"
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
