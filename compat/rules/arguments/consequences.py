"""What follows from the flags that a build's parser takes: files that it needs, misread values and tools."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence

from ...launch import c_values
from ...launch.flag_uses import PARSER, Flag, FlagSet, Use, looks_like_a_flag, read_uses
from ...launch.flag_values import compile_pattern
from ...launch.launch import Launch
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import format_list, quote
from ..base import Findings, Unchecked, render
from .findings import about_flag, not_judged, with_correction

_LISTS_OF_FILES = ("adapters", "control_vectors")
_INVALID_IN_ANY_DIALECT = ("nothing to repeat", "missing )", "unbalanced", "unterminated character set")
_WHOLE_NUMBER = re.compile(r"\s*[-+]?[0-9]+\s*")
_TOOLS = "command_line/tools"
_GIVE_TOOLS = ("--tools", "--agent", "--ui-mcp-proxy", "--mcp-servers-config", "--mcp-servers-json")
_WITHOUT_KEY = "--allow-unauthenticated-tools"
_PERMIT_TOOLS = ("--api-key", "--api-key-file", _WITHOUT_KEY)
_LOOPBACK = re.compile(r".*\.sock|localhost|::1|\[::1\]|127\..*")


def of_launch(launch: Launch, flags: FlagSet, build: Capabilities) -> Findings:
    """Check each use that the parser takes."""
    uses = read_uses(launch.flags, flags)
    paths = dict(launch.paths) | {"": "nothing"}
    unread = set(launch.unread)
    yield from _tools(uses, flags, build)
    for use in uses:
        if not use.flag or not use.is_accepted:
            continue
        yield from _other_effects(use, use.flag)
        yield from _paths(use, use.flag, paths, build)
        yield from _unsplit_list(use, use.flag, paths)
        yield from _misread_values(use, use.flag, flags)
        if unread:  # a pattern that does not compile is among them
            yield from _broken_patterns(use, use.flag) or _unread(use, unread)


def of_translated_launch(launch: Launch, flags: FlagSet) -> Iterator[Finding]:
    """Report the values that could not be read, where the build's parser does not get these very words."""
    unread = set(launch.unread)
    for use in read_uses(launch.flags, flags):
        is_wrong_name = use.flag and use.refusal and use.flag.facts.get("takes") == ["word"]
        if not is_wrong_name:
            yield from _unread(use, unread)


def _unread(use: Use, unread: Container[tuple[str, str]]) -> Iterator[Finding]:
    """Report a value that sets no field of the launch: it is malformed, or was taken for the next flag."""
    seemed_missing = looks_like_a_flag(use.argument) and (use.name, "") in unread
    if not use.spec or not (seemed_missing or (use.name, use.argument) in unread):
        return
    fix = f"Write {use.spec.syntax}." if use.spec.syntax else None
    if use.spec.parse_file and use.argument:
        fix = f"The file must hold {use.spec.syntax}."
    message = f"The runtime may not work with {use.typed_name} {quote(use.argument)}."
    yield not_judged(use.word, message, fix=fix)


def _broken_patterns(use: Use, flag: Flag) -> list[Finding]:
    """Find the patterns of --override-tensor that `std::regex` cannot compile when the model is loaded."""
    if flag.name != "--override-tensor":
        return []
    findings = []
    for item in ",".join(use.values).split(","):
        pattern, _, _ = item.partition("=")
        try:
            compile_pattern(pattern)
        except re.error as error:
            if error.msg.startswith(_INVALID_IN_ANY_DIALECT):
                message = f"{use.word} {quote(pattern)} is no regular expression: {error.msg}."
                findings.append(about_flag(use.word, message, fix="Correct it. For any text, write `.*`."))
        except ValueError:  # it was not tried, and is among the launch's unread values
            continue
    return findings


def _other_effects(use: Use, flag: Flag) -> Iterator[Finding]:
    spec = use.spec
    effect = flag.facts.get("effect")
    if effect == "exits":
        finding = about_flag(use.word, f"With {use.word} the program prints something and loads no model.")
        yield with_correction(finding, use.words, ())
    elif effect == "chooses-model":
        message = f"{use.word} chooses a model and settings of its own, which are not checked."
        yield not_judged(use.word, message, fix="Name the model and its settings yourself.")
    elif spec and spec.not_modelled:
        yield not_judged(use.word, f"{use.word} {spec.not_modelled}, which is not checked.")
    elif flag.arity is None:
        yield not_judged(use.word, f"This build has {use.word}, but what may follow it is not known.")


def _paths(use: Use, flag: Flag, paths: Mapping[str, str], build: Capabilities) -> Findings:
    """Check the files and folders that a handler opens, or that the server opens as it starts."""
    spec = use.spec
    if len(use.values) != 1:
        return
    (path,) = use.values
    (kind,) = flag.facts.get("takes", ("text",))
    needed = spec.must_name if spec and spec.must_name else kind
    if needed not in ("file", "folder") or (not path and needed != kind):  # the server skips an empty one
        return
    found = paths.get(path)
    if found is None or "separator" in flag.facts:
        yield Unchecked(f"Whether {quote(path)}, which {use.word} names, exists.")
    elif found == "nothing" or (needed, found) == ("folder", "file"):
        message = f"{use.word} names the {needed} {quote(path)}, which does not exist."
        finding = about_flag(use.word, message, fix=f"Correct the path, or create the {needed}.")
        if needed != kind:  # the parser does not look; the server does
            finding = finding.doubted("Some builds stop for that.")
        wording = build.get(PARSER, "bad-value")
        if wording and "error" in flag.facts:
            error = render(build, flag.facts["error"], path)
            finding = finding._replace(prints=render(build, wording, use.word, error))
        yield finding
    elif needed == "file" and not (spec and spec.field):
        yield Unchecked(f"The contents of {quote(path)}, which {use.word} names.")


def _unsplit_list(use: Use, flag: Flag, paths: Mapping[str, str]) -> Iterator[Finding]:
    """Report commas in a value that later builds split, and this one does not."""
    spec = use.spec
    if not spec or "," not in use.argument or "separator" in flag.facts or len(use.values) != 1:
        return
    (value,) = use.values
    items = c_values.csv_row(value)
    if len(items) == 1:
        return
    one_each = tuple(word for item in items for word in (use.word, item))
    if spec.field in _LISTS_OF_FILES and paths.get(value) != "file":
        message = f"This build's {use.word} takes one file, so it looks for {quote(value)}."
        yield with_correction(about_flag(use.word, message), use.words, one_each)
    elif spec.field == "overrides" and all("=" in item for item in items):
        message = f"This build's {use.word} takes one override, so only the first of {quote(value)} applies."
        yield with_correction(about_flag(use.word, message), use.words, one_each)._replace(effect="warns")


def _misread_values(use: Use, flag: Flag, flags: FlagSet) -> Iterator[Finding]:
    """Warn of values that are taken, but hardly as they were meant."""
    for kind, value in zip(flag.facts.get("takes", ()), use.values, strict=False):
        is_number = kind == "int" and value not in flag.facts.get("words", ())
        if is_number and not _WHOLE_NUMBER.fullmatch(value):
            yield _number_with_suffix(use, value)
        elif value.startswith("--") and flags.forms(value):
            message = f"{use.word} takes {value} as its value, so that flag has no effect."
            yield about_flag(use.word, message, fix=f"Give {use.word} a value.")._replace(effect="warns")


def _number_with_suffix(use: Use, value: str) -> Finding:
    number = c_values.stoi(value)
    message = f"{use.word} {quote(value)} is read as {number}; the rest is ignored."
    finding = about_flag(use.word, message, fix="Write a whole number, in full.")._replace(effect="warns")
    if value.lower() == f"{number}k" and len(use.values) == 1:
        return with_correction(finding, use.words, (use.word, str(number * 1024)))
    return finding


def _tools(uses: Sequence[Use], flags: FlagSet, build: Capabilities) -> Iterator[Finding]:
    """Check the tools' names, and that they are not offered to a network without a key.

    Mirrors `server_tools::setup` and its caller in server.cpp.
    """
    last_uses = {use.flag.name: use for use in uses if use.flag and use.is_accepted}
    if "--tools" in last_uses:
        yield from _unknown_tools(last_uses["--tools"], build)
    givers = [last_uses[name] for name in _GIVE_TOOLS if name in last_uses]
    is_permitted = not flags.forms(_WITHOUT_KEY) or any(name in last_uses for name in _PERMIT_TOOLS)
    if not givers or is_permitted or "--host" not in last_uses:
        return
    (hosts,) = last_uses["--host"].values
    if not all(_LOOPBACK.fullmatch(host.strip()) for host in c_values.csv_row(hosts) if host.strip()):
        word = givers[0].word
        yield about_flag(
            word,
            f"This build refuses {word} without an API key, unless it listens only on this machine.",
            fix=f"Add --api-key, or use --host 127.0.0.1. On a network that you trust, add {_WITHOUT_KEY}.",
        )._replace(prints=build.get(PARSER, "tools-without-key"))


def _unknown_tools(use: Use, build: Capabilities) -> Iterator[Finding]:
    known = build.all(_TOOLS)
    (value,) = use.values
    names = c_values.csv_row(value)
    unknown = [name for name in names if name not in known]
    if not known or not unknown:
        return
    message = f"This build has no tool {quote(unknown[0])}. It has {format_list(known, len(known))}."
    finding = about_flag(use.word, message)._replace(prints=f'unknown tool "{unknown[0]}"')
    others = ",".join(name for name in names if name in known)
    yield with_correction(finding, use.words, (use.word, others) if others else ())
