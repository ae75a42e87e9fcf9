"""Makes a Launch of llama-server's flags, in whichever form any build takes them, and edits those flags.

Whether a particular build takes them is for rules/arguments to say.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..util.secrets import mask_secrets
from . import c_values
from .flag_uses import FLAGS_BY_NAME, ON_EVERY_BUILD, FlagSet, FlagSpec, Use, Words, read_uses
from .flag_values import ON_OFF
from .launch import Launch, TextSize

_DEFAULTS = Launch()
_PROMPT_FILE = ("-f", "--file")
_ADDED_TOKENS = 8


def normalize_flag(word: str) -> str:
    """Write a long flag with hyphens in place of underscores, as llama.cpp does."""
    return ON_EVERY_BUILD.normalize(word)


def takes_path(flag: str) -> bool:
    """Tell whether a flag, written with its dashes, takes the path of a file to read."""
    spec = FLAGS_BY_NAME.get(normalize_flag(flag))
    return spec is not None and spec.is_path


def parse_flags(flags: Sequence[str]) -> Launch:
    """Parse a command line's flags. A value that is missing or malformed is listed in `Launch.unread`."""
    return with_flags(_DEFAULTS, flags)


def with_flags(launch: Launch, flags: Sequence[str]) -> Launch:
    """Return the launch with more flags added. A later flag overrides an earlier one."""
    fields = _fields_set_by(read_uses(flags), launch)
    return launch._replace(flags=(*launch.flags, *mask_secrets(flags)), **fields)


def with_files_checked(launch: Launch, read: Callable[[str], str | None]) -> Launch:
    """Measure the prompt's file, and add the path of each malformed file to `Launch.unread`. No text is kept.

    `read` returns a file's text, or None if it cannot be read.
    """
    files = {(use.name, use.argument): use.spec for use in read_uses(launch.flags)}
    for (name, path), spec in files.items():
        if name in _PROMPT_FILE:
            launch = launch._replace(prompt_size=_size_of(read(path)))
        if spec is None or spec.parse_file is None:
            continue
        text = read(path)
        if text is None:
            continue
        try:
            spec.parse_file(text)
        except ValueError:
            launch = launch._replace(unread=(*launch.unread, (name, path)))
    return launch


def _size_of(text: str | None) -> TextSize | None:
    """Bound the number of tokens in a text, without knowing the vocabulary.

    The upper bound takes each byte for one token, but a space for three and a line's end for two, and allows
    for a few tokens that the tokenizer adds. The lower bound takes three tokens for every four words of the
    line with the most words, since few tokens span several words.
    """
    if text is None:
        return None
    most = len(text.encode("utf-8", "replace")) + 2 * text.count(" ") + text.count("\n") + _ADDED_TOKENS
    words = max(len(line.split()) for line in text.split("\n"))
    return TextSize(most_tokens=most, least_tokens_in_longest_line=words * 3 // 4)


def as_read_with(launch: Launch, flags: FlagSet) -> Launch:
    """Return the launch as a build with these flags reads it."""
    if launch.bench_words:
        return _as_read_by_bench(launch, flags)
    fields = _fields_on_build(launch.flags, flags)
    if not fields:
        return launch
    return launch._replace(**fields)


def _as_read_by_bench(launch: Launch, flags: FlagSet) -> Launch:
    """Where llama-bench takes 0 or 1 for flash attention, any word means off."""
    flag = flags.find("--flash-attn")
    values = [use.argument for use in read_uses(launch.flags) if use.name == "--flash-attn"]
    if not values or not flag or flag.facts.get("takes") != ["bool"]:
        return launch
    return launch._replace(flash="on" if c_values.atol(values[-1]) else "off")


@lru_cache(maxsize=8192)  # a sweep asks for each model
def _fields_on_build(words: Words, flags: FlagSet) -> Mapping[str, Any]:
    """One build's values of the fields that depend on the build. Most command lines have no such field."""
    uses = read_uses(words, flags)
    names = {name for use in uses for name in _fields_that_depend_on_build(use)}
    if not names:
        return {}
    fields = _DEFAULTS._asdict() | _fields_set_by(uses, _DEFAULTS)
    return {name: fields[name] for name in names}


def _fields_that_depend_on_build(use: Use) -> Iterator[str]:
    if _is_one_override(use):
        yield "overrides"
    for value in use.values:  # a flag that this build takes for a value sets nothing
        spec = FLAGS_BY_NAME.get(normalize_flag(value))
        if spec and use.is_accepted:
            yield from spec.fields


def _is_one_override(use: Use) -> bool:
    """Whether the build takes a value for one override of metadata, where later builds split it at commas."""
    if use.name != "--override-kv" or not use.flag:
        return False
    return use.is_accepted and "separator" not in use.flag.facts


def _fields_set_by(uses: Sequence[Use], earlier: Launch) -> dict[str, Any]:
    """The new values of the fields that some uses change, by name."""
    fields: dict[str, Any] = {}
    items: defaultdict[str, list[Any]] = defaultdict(list)
    texts: defaultdict[str, list[str]] = defaultdict(list)
    for use in uses:
        spec = use.spec
        if spec is None:
            continue
        try:
            value = _value_of(use, spec)
        except ValueError:
            _, shown = mask_secrets([use.name, use.argument])
            items["unread"].append((use.name, shown))
            continue
        if isinstance(spec.field, tuple):
            fields.update(zip(spec.field, value, strict=True))
        elif spec.field and spec.appends:
            items[spec.field] += value
        elif spec.field and spec.joins:
            texts[spec.field].append(value)
        elif spec.field:
            fields[spec.field] = value
    for name, added in items.items():
        fields[name] = (*getattr(earlier, name), *added)
    if "overrides" in fields:  # the loader keeps the first for each key
        first = dict(reversed(fields["overrides"]))
        fields["overrides"] = tuple((key, first[key]) for key in dict(fields["overrides"]))
    for name, added in texts.items():
        fields[name] = ",".join(filter(None, [getattr(earlier, name), *added]))
    return fields


def _value_of(use: Use, spec: FlagSpec) -> Any:
    """The value that a use gives its field. Raises ValueError if its argument is missing or malformed."""
    if spec.parse is None:
        return spec.constant
    if spec.if_bare and use.argument not in ON_OFF:
        return spec.if_bare
    if not use.arguments:
        raise ValueError(use.word)
    if _is_one_override(use):
        return spec.parse(c_values.csv_field(use.argument))
    return spec.constant or spec.parse(use.argument)


def edit_flags(words: Sequence[str], *, remove: Sequence[str], add: Sequence[str]) -> Words:
    """Put the words `add` in the place of the consecutive words `remove`, or else at the end.

    A flag that is added at the end replaces its earlier uses too, unless the runtime collects all its values.
    """
    start = _position_of(tuple(remove), tuple(words))
    if start is not None:
        return (*words[:start], *add, *words[start + len(remove) :])
    overridden = {use.spec.field for use in read_uses(add) if use.spec and not use.spec.appends} - {None}
    keys = dict(parse_flags(add).overrides)
    kept: list[str] = []
    for use in read_uses(without_overrides(words, keys)):
        if use.spec and use.spec.field in overridden:
            kept += _stray_values(use, use.spec)
        else:
            kept += use.words
    return (*kept, *add)


def has_words(words: Words, wanted: Words) -> bool:
    """Tell whether `edit_flags` would find some consecutive words."""
    return _position_of(wanted, words) is not None


def without_overrides(words: Sequence[str], keys: Container[str]) -> Words:
    """Take the overrides of some keys out of the uses of --override-kv."""
    kept: list[str] = []
    for use in read_uses(words):
        overrides = parse_flags(use.words).overrides if use.name == "--override-kv" else ()
        if not any(key in keys for key, _ in overrides):
            kept += use.words
        elif not all(key in keys for key, _ in overrides):
            others = [item for item in c_values.csv_row(use.argument) if item.partition("=")[0] not in keys]
            kept += [use.name, ",".join(map(c_values.csv_field, others))]
    return tuple(kept)


def _stray_values(use: Use, spec: FlagSpec) -> Words:
    """The words after a flag that are not its argument."""
    is_bare = spec.if_bare and use.argument not in ON_OFF
    if not spec.takes_value or is_bare or "=" in use.word:
        return use.values
    return use.values[1:]


def _position_of(wanted: Words, words: Words) -> int | None:
    """Where the wanted words follow each other. They do not start at a word that a flag surely takes."""
    if not wanted:
        return None
    position = 0
    for use in read_uses(words):
        for offset, word in enumerate([use.word] if use.flag else use.words):
            start = position + offset
            if word == wanted[0] and words[start : start + len(wanted)] == wanted:
                return start
        position += len(use.words)
    return None
