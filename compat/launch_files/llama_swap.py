"""Reads llama-swap's configuration. Mirrors its `LoadConfigSources`, and `SanitizeCommand` for a command."""

import os
import re
import shlex
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path

from ..errors import InputError
from ..launch.command import Command, local_path
from ..launch.conditions import Company, Conditions
from ..launch.containers import variables
from ..launch.parse import parse_command
from ..launch.words import group_at, traced
from ..util.formatting import quote
from ..util.secrets import MASK
from .base import LaunchFile, PendingEntry, check_length, mistake, substitute
from .refusals import Refusals, RefusedError
from .yaml_values import Value, as_list, as_text, at, load_all, mapping_at, misfits, texts_in

VARIABLE = re.compile(r"\$\{env\.(?P<name>[A-Za-z_]\w*)\}", re.ASCII)

_DEFAULT_FILE = "config.yaml"
_DEFAULT_START_PORT = 5800
_DEFAULT_PROXY = "http://localhost:${PORT}"
_MAX_MACROS = 1000
_MAX_MATRIX_DEPTH = 40
_COST_OF_SPLITTING = 8  # times that of expanding a text
_MACRO = re.compile(r"\$\{(?P<name>[A-Za-z0-9_-]+)\}")
_MACRO_NAME = r"[A-Za-z0-9_-]{1,63}"
_RESERVED_MACROS = ("PID", "PORT", "MODEL_ID")
# These stand for a secret, and around the name of a variable that is not set, while the YAML is parsed.
_SECRET, _UNSET = "\ue000", "\ue001"
# The sections in which macros must be defined. Other keys are free, as for anchors.
_SECTIONS = ("groups", "matrix", "routing", "hooks", "apiKeys", "peers", "profiles", "selectors", "store")
# The mappings in which no name may stand in two files.
_NAMED_ONCE = ("models", "groups", "profiles", "selectors", "peers", "matrix")
_LEAST_VALUES = {"startPort": 1, "globalTTL": 0, "unloadTimeout": 0, "ttl": -1}
_LOG_TARGETS = ("proxy", "upstream", "both", "none")
_MODALITIES = ("text", "audio", "image")
_BAD_URL = r"[\d.]*:|\w+://[\w.-]*:\d*+[^/?#@$][^@]*$"  # It has no scheme, or its port is no number.
_TRUE_WORDS = ("true", "y", "yes", "on")
_WINDOWS_PROGRAM = r'(?i)\s*"?(?:[a-z]:[/\\]|[^\s"]*\\[^\s"]*\.exe\b)'
_WINDOWS_WORD = re.compile(r'(?:\\"|"(?:\\"|[^"])*"|\S)+')
_WINDOWS_PATH = r"[^{}=|*]*\.\w+|[A-Za-z]:.*"

_Config = dict[str, Value]


def config_files(call: Command) -> list[str]:
    """Return the paths of the files that a llama-swap command reads, in order and as it sees them."""
    (words,) = call.launches
    file = _option(words, "config")
    folder = _option(words, "config-dir")
    if not folder:
        return [file or _DEFAULT_FILE]
    in_folder = Path(local_path(call.files, folder)).glob("*")
    files = sorted(f"{folder}/{path.name}" for path in in_folder if path.suffix in (".yml", ".yaml"))
    if file:
        files.insert(0, file)
    return files


def _option(words: Sequence[str], name: str) -> str | None:
    """Return the value of one of llama-swap's own options. Go takes one dash or two, and `=` or a space."""
    value = None
    for word, following in pairwise([*words, ""]):
        flag, equals_sign, attached = word.partition("=")
        if flag in (f"-{name}", f"--{name}"):
            value = attached if equals_sign else following
    return value


def entries(file: LaunchFile) -> list[PendingEntry]:
    """List the models of a file that is the whole configuration."""
    return entries_by_file(file, {"": file.text}, file.surroundings)[""]


def entries_by_file(
    file: LaunchFile, texts: Mapping[str, str], parent: Command
) -> dict[str, list[PendingEntry]]:
    """List the models in each of a configuration's `texts`. They get the surroundings of `parent`."""
    refusals = Refusals("llama-swap")
    bodies = {}
    written: _Config = {}
    for path, text in texts.items():
        try:
            bodies[path] = _parse(file, text, parent.environment, refusals)
        except InputError as error:
            raise error.about(path) from None
        written = _merged(written, bodies[path], refusals)
    macros = _Macros(file, refusals)
    config = macros.resolve(written)
    refusals.add_faults(misfits(config, "llama-swap"))
    for check in (_check_values, _check_names):
        with refusals.collecting():
            check(config)
    companies: dict[str, Company] = {}
    with refusals.collecting():
        companies = _companies(file, config)

    def entry(name: str) -> PendingEntry:
        conditions = Conditions(
            member=(refusals, name), company=companies.get(name), port=macros.ports.get(name)
        )
        model = mapping_at(config, "models", name)
        return refusals.entry(name, partial(_command, file, model, parent), conditions)

    return {path: [entry(name) for name in mapping_at(body, "models")] for path, body in bodies.items()}


# The files, and their variables and macros.


def _parse(file: LaunchFile, text: str, environment: Mapping[str, str], refusals: Refusals) -> _Config:
    """Fill in ${env.NAME}, and then parse the first document. Mirrors `parseSource`."""

    def value_of(match: re.Match[str]) -> str:
        if match["name"] not in environment:
            return f"{_UNSET}{match['name']}{_UNSET}"
        value = file.value(match["name"], environment)
        return _SECRET if value == MASK else re.sub(r'([\\"])', r"\\\1", value)

    body, *_ = load_all(substitute(VARIABLE, value_of, text), may_be_empty=True)
    for value in texts_in(body):  # One in a comment does not count.
        for name in value.split(_UNSET)[1::2]:
            fix = "Set it here as it is set for llama-swap."
            refusals.add(
                f"The variable {name} is not set.",
                fix,
                f"environment variable '{name}' is not set",
                word=value,
            )
    return body


def _merged(earlier: _Config, later: _Config, refusals: Refusals, parent: str = "") -> _Config:
    """Mirrors `mergeNodes`."""
    merged = dict(earlier)
    for key, new in later.items():
        old = merged.get(key)
        if old is None:
            merged[key] = new
        elif parent in _NAMED_ONCE:
            refusals.add(
                f"Two of its files have {quote(key)} in `{parent}`.", "Rename or remove one of them."
            )
        elif isinstance(old, dict) and isinstance(new, dict):
            merged[key] = _merged(old, new, refusals, key)
        elif isinstance(old, list) and isinstance(new, list):
            merged[key] = [*old, *new]
        elif new is not None and new != old:
            refusals.add(f"Two of its files give {quote(key)} different values.", "Keep one of them.")
    return merged


class _Macros:
    """Expands the macros of a whole configuration. Mirrors `resolveConfigMacros`."""

    def __init__(self, file: LaunchFile, refusals: Refusals) -> None:
        self._file = file
        self._refusals = refusals
        self.ports: dict[str, str] = {}
        """What ${PORT} stands for in each model that uses it."""

    def resolve(self, written: _Config) -> _Config:
        shared = self._declared(written)
        rest = {key: value for key, value in written.items() if key not in ("macros", "models")}
        config = self._expanded(rest, shared)
        for section in _SECTIONS:
            self._refuse_leftovers(config.get(section), f"`{section}`")
        start_port = str(config.get("startPort"))
        port = int(start_port) if re.fullmatch(r"[0-9]{1,5}", start_port) else _DEFAULT_START_PORT
        models = dict(mapping_at(written, "models"))
        for name, model in sorted(models.items()):
            if not isinstance(model, dict):
                continue
            macros: dict[str, Value] = {"MODEL_ID": str(name), **shared, **self._declared(model)}
            model = self._expanded(_prepared(model), macros)
            if "${PORT}" in str(model.get("cmd")):
                model = self._expanded(model, {"PORT": str(port)})
                self.ports[name] = str(port)
                port += 1
            elif "${PORT}" in str(model["proxy"]):
                self._refusals.add(
                    f"The `cmd` of {quote(name)} has no ${{PORT}}, and no `proxy` names a port of its own.",
                    "Write `--port ${PORT}`, or add `proxy: http://127.0.0.1:9001` with the server's port.",
                    f"model {name}: proxy uses ${{PORT}} but cmd does not",
                    word=name,
                )
                model["proxy"] = None
            for key, value in model.items():
                allowed = "PID" if key == "cmdStop" else ""
                self._refuse_leftovers(value, f"the `{key}` of {quote(name)}", allowed)
            models[name] = model
        return config | {"models": models}

    def _declared(self, owner: _Config) -> dict[str, Value]:
        macros = mapping_at(owner, "macros")
        if len(macros) > _MAX_MACROS:
            raise mistake(f"It has more than the limit of {_MAX_MACROS:,} macros.")
        if not isinstance(owner.get("macros"), dict | None):
            self._refusals.add("`macros` must be a mapping of names to values.", "Check the indentation.")
        for name, value in macros.items():
            if name in _RESERVED_MACROS:
                self._refusals.add(f"The macro name {name} is reserved.", "Rename the macro.", word=name)
            elif not re.fullmatch(_MACRO_NAME, name):
                fix = "Use up to 63 letters, digits, - and _."
                self._refusals.add(f"The macro name {quote(name)} is not allowed.", fix, word=name)
            elif not isinstance(value, str):
                self._refusals.add(
                    f"The macro {name} must be text or a number.",
                    'Put its value in quotes; an empty one is "".',
                    word=name,
                )
            elif f"${{{name}}}" in value:
                self._refusals.add(
                    f"The macro {name} uses itself.", "Give the new value another name.", word=name
                )
        return {name: value if isinstance(value, str) else "" for name, value in macros.items()}

    def _expanded(self, fields: _Config, macros: Mapping[str, Value]) -> _Config:
        places = {name: place for place, name in enumerate(macros)}
        self._file.count(len(places))

        def expand(value: Value) -> Value:
            if isinstance(value, dict):
                return {key: expand(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return list(map(expand, value))
            return self._with_macros(value, macros, places) if isinstance(value, str) else value

        return {key: expand(value) for key, value in fields.items()}

    def _with_macros(self, text: str, macros: Mapping[str, Value], places: Mapping[str, int]) -> str:
        """Apply each macro once, the last first. So a macro can use only those before it."""
        limit = len(places)
        while True:
            check_length(len(text))
            self._file.count(len(text))
            usable = [name for name in _MACRO.findall(text) if places.get(name, limit) < limit]
            if not usable:
                return substitute(_SECRET, MASK, text) if _SECRET in text else text
            name = max(usable, key=places.__getitem__)
            limit = places[name]
            use, value = f"${{{name}}}", as_text(macros[name], name)
            check_length(len(text) + text.count(use) * (len(value) - len(use)))
            text = value if text == use else substitute(re.escape(use), value, text)  # A number stays one.

    def _refuse_leftovers(self, value: Value, place: str, allowed: str = "") -> None:
        for text in texts_in(value):
            if VARIABLE.search(text):
                self._refusals.add(f"Macros make the name of a variable in {place}.", "Write the name out.")
            for name in (group_at(use, "name") for use in _MACRO.finditer(text)):
                fix = "Define it, above any macro that uses it."
                if name == "PORT":
                    fix = "Use it in `cmd` too."
                elif name.isupper():
                    fix += f" For the variable, write ${{env.{name}}}."
                if name != allowed:
                    message = f"The macro ${{{name}}} in {place} is not defined."
                    self._refusals.add(message, fix, f"unknown macro '${{{name}}}'", word=name)


def _prepared(model: _Config) -> _Config:
    """A model without its macros and the comments in its commands, and with a proxy."""
    prepared = {key: value for key, value in model.items() if key != "macros"}
    for key in ("cmd", "cmdStop"):
        if isinstance(text := model.get(key), str):
            prepared[key] = _without_comments(text)
    if model.get("proxy") is None:
        prepared["proxy"] = _DEFAULT_PROXY
    return prepared


# What `LoadConfigFromReader` demands of the values.


def _check_values(config: _Config) -> None:
    models = [mapping_at(config, "models", name) for name in mapping_at(config, "models")]
    for owner, keys in [(config, ("startPort", "globalTTL")), *((model, ("ttl",)) for model in models)]:
        for key in (*keys, "unloadTimeout"):
            number = str(owner.get(key))
            if re.fullmatch(r"-?[0-9]{1,18}", number) and int(number) < _LEAST_VALUES[key]:
                raise RefusedError(f"`{key}` is {number}.", f"Make it {_LEAST_VALUES[key]} or more.")
    for model in models:
        if re.match(_BAD_URL, str(model.get("proxy"))):
            raise RefusedError(
                "A `proxy` is no URL.", "Write it as http://127.0.0.1:9001.", "invalid proxy URL"
            )
        for kind in texts_in([at(model, "capabilities", "in"), at(model, "capabilities", "out")]):
            if kind not in _MODALITIES:
                raise RefusedError(f"`capabilities` has {quote(kind)}.", f"Write {' or '.join(_MODALITIES)}.")
    if config.get("logToStdout") not in (None, *_LOG_TARGETS):
        raise RefusedError(
            "`logToStdout` has a value that is not known.", f"Write {' or '.join(_LOG_TARGETS)}."
        )
    if any(not key or " " in key for key in texts_in(config.get("apiKeys"))):
        raise RefusedError(
            "An item of `apiKeys` is empty, or has a space.", "Correct it, or set its variable."
        )


def _check_names(config: _Config) -> None:
    models = mapping_at(config, "models")
    owners: dict[str, str] = {}
    for name, model in models.items():
        aliases = list(texts_in(at(model, "aliases")))
        written_ids = mapping_at(model, "filters", "setParamsByID")
        ids = {key.replace("${MODEL_ID}", name) for key in written_ids} - {name, *aliases}
        for alias in (*aliases, *(key for key in ids if "${" not in key)):
            if alias in owners or (alias in ids and alias in models):
                message = (
                    f"{quote(alias)} is a name of both {quote(owners.get(alias, alias))} and {quote(name)}."
                )
                raise RefusedError(message, "Rename or remove one of them.", word=alias)
            owners[alias] = name
    for name in mapping_at(config, "routing", "scheduler", "settings", "fifo", "priority"):
        if name not in models and name not in owners:
            raise RefusedError(f"`priority` names {quote(name)}, which is no model.", "Correct the name.")


# Which models run together.


def _companies(file: LaunchFile, config: _Config) -> dict[str, Company]:
    """For each model, those that may stay in memory as it is loaded."""
    router = mapping_at(config, "routing", "router")
    settings = mapping_at(router, "settings")
    groups, matrix = mapping_at(config, "groups"), config.get("matrix")
    if not groups and matrix is None:
        use = router.get("use") or "group"
        if use != "group" and (use != "matrix" or settings.get("matrix") is None):
            message = "`routing.router.use` must be group, or matrix with a `settings.matrix`."
            raise RefusedError(message, "Correct it.")
        groups, matrix = mapping_at(settings, "groups"), settings.get("matrix") if use == "matrix" else None
    elif router.get("use") or settings.get("groups") or settings.get("matrix") is not None:
        message = "It has both `routing.router` and a `groups` or `matrix` at the top level."
        raise RefusedError(message, "Move that into `routing.router.settings`.")
    elif groups and matrix is not None:
        raise RefusedError("It has both `groups` and `matrix`.", "Keep one of them.")
    models = list(mapping_at(config, "models"))
    # Each model is looked for in the whole matrix, and each group is set against every other.
    file.count(_COST_OF_SPLITTING * len(models) * sum(map(len, texts_in(matrix))) + len(groups) ** 2)
    return _in_groups(groups, models) if matrix is None else _Matrix(matrix, models).companies()


def _in_groups(groups: _Config, models: Sequence[str]) -> dict[str, Company]:
    """Mirrors `groupSwapper.EvictionFor`. Only an exclusive group unloads others, and no persistent one."""

    def is_set(group: str, key: str, *, default: bool) -> bool:
        value = at(groups.get(group), key)
        return default if value is None else str(value).lower() in _TRUE_WORDS

    group_of: dict[str, str] = {}
    for group in groups:
        for member in texts_in(at(groups[group], "members")):
            if member in group_of:
                message = (
                    f"{quote(member)} is a member of {quote(group_of[member])}, and again of {quote(group)}."
                )
                raise RefusedError(message, "List each model once.", word=member)
            group_of[member] = group
    group_of |= {model: "" for model in models if model not in group_of}
    members: dict[str, list[str]] = {}
    for member, group in group_of.items():
        members.setdefault(group, []).append(member)
    loaded = {
        group: Company(parts=tuple(names), take_turns=is_set(group, "swap", default=True))
        for group, names in members.items()
    }
    persistent = [group for group in loaded if is_set(group, "persistent", default=False)]
    exclusive = {group for group in loaded if is_set(group, "exclusive", default=True)}
    rivals = exclusive.difference(persistent)
    one_rival = Company(parts=tuple(loaded[group] for group in loaded if group in rivals), take_turns=True)
    companies = {}
    for group, own in loaded.items():
        staying = persistent if group in exclusive else [other for other in loaded if other not in rivals]
        parts = [loaded[other] for other in staying if other != group]
        if group not in exclusive:
            parts.append(one_rival)
        if not own.take_turns:
            parts.append(own)
        companies[group] = Company(parts=tuple(parts))
    return {model: companies[group_of[model]] for model in models}


class _Matrix:
    """The sets of a matrix: names joined by & and |, and +SET for another set. Mirrors `matrix.Compile`."""

    def __init__(self, matrix: Value, models: Sequence[str]) -> None:
        self._texts = mapping_at(matrix, "sets")
        self._models = {model: model for model in models}
        self._parsed: dict[str, Company] = {}
        self._open: list[str] = []
        if not self._texts:
            raise RefusedError("`matrix` has no `sets`.", "Add one, or remove the matrix.")
        for name, model in mapping_at(matrix, "vars").items():
            if not re.fullmatch(r"[A-Za-z0-9.-]{1,32}", name):
                fix = "Use up to 32 letters, digits, - and dots."
                raise RefusedError(f"The name {quote(name)} in the matrix's `vars` is not allowed.", fix)
            if model not in models:
                raise RefusedError(
                    f"The matrix's var {name} names no model.", "Give a model's id, not an alias."
                )
            self._models[name] = str(model)
        for name, cost in mapping_at(matrix, "evict_costs").items():
            if name not in self._models or re.match(r"-|0$", str(cost)):
                message = f"`evict_costs` has {quote(name)}, which is no model or has no positive cost."
                raise RefusedError(message, "Correct it.")

    def companies(self) -> dict[str, Company]:
        """For each model of a set, the choices that hold it."""
        sets = Company(parts=tuple(self._set(name, 0) for name in self._texts), take_turns=True)
        chosen = {model: _holding(model, sets, {}) for model in self._models.values()}
        return {model: company for model, company in chosen.items() if isinstance(company, Company)}

    def _set(self, name: str, depth: int) -> Company:
        if name not in self._texts or name in self._open:
            message = f"The matrix's set {quote(name)} is not defined, or refers to itself."
            raise RefusedError(message, "Correct the name after the +.")
        if name not in self._parsed:
            self._open.append(name)
            tokens = deque(re.findall(r"\+?[\w.-]+|\S", str(self._texts[name] or "")))
            self._parsed[name] = self._choice(tokens, depth)
            if tokens:
                raise self._unexpected(tokens[0])
            self._open.pop()
        return self._parsed[name]

    def _choice(self, tokens: deque[str], depth: int) -> Company:
        if depth > _MAX_MATRIX_DEPTH:
            raise mistake(f"The matrix is nested more than {_MAX_MATRIX_DEPTH} deep.")
        choices = [[self._operand(tokens, depth)]]
        while tokens and tokens[0] in ("&", "|"):
            if tokens.popleft() == "|":
                choices.append([])
            choices[-1].append(self._operand(tokens, depth))
        return Company(parts=tuple(Company(parts=tuple(parts)) for parts in choices), take_turns=True)

    def _operand(self, tokens: deque[str], depth: int) -> Company | str:
        token = tokens.popleft() if tokens else ""
        if token == "(":
            inner = self._choice(tokens, depth + 1)
            if not tokens or tokens.popleft() != ")":
                raise self._unexpected(token)
            return inner
        if token.startswith("+"):
            return self._set(token.removeprefix("+"), depth + 1)
        if token not in self._models or not re.fullmatch(r"[\w.-]+", token):
            raise self._unexpected(token)
        return self._models[token]

    def _unexpected(self, token: str) -> RefusedError:
        place = quote(token) if token else "its end"
        message = f"The matrix's set {quote(self._open[-1])} cannot be read at {place}."
        return RefusedError(message, "Write the names of models or vars, joined by & and |.")


def _holding(model: str, part: Company | str, known: dict[Company, Company | None]) -> Company | str | None:
    """Leave out the choices that do not hold a model. None if it is not in `part` at all."""
    if isinstance(part, str):
        return part if part == model else None
    if part not in known:
        narrowed = [_holding(model, inner, known) for inner in part.parts]
        kept = [
            new or old for new, old in zip(narrowed, part.parts, strict=True) if new or not part.take_turns
        ]
        known[part] = Company(parts=tuple(kept), take_turns=part.take_turns) if any(narrowed) else None
    return known[part]


# A model's command.


def _command(file: LaunchFile, model: _Config, parent: Command) -> Command:
    text = as_text(model.get("cmd"), "`cmd`")
    if _MACRO.search(text) or VARIABLE.search(text) or _UNSET in text:
        raise mistake("Its `cmd` uses a macro or variable that is not defined.")
    file.count(_COST_OF_SPLITTING * len(text))
    text = substitute(r"(?m)\\[ \t]*$", " ", _without_comments(text))
    words = traced(_split(text), text)
    if not words:
        raise mistake("It has no `cmd`.", "Give the command that starts the model.")
    assignments = [as_text(item, "An item of `env`") for item in as_list(model.get("env"))]
    environment = {**parent.environment, **variables(assignments, inherited={})}
    call = parse_command(parent._replace(words=tuple(words), environment=environment), file.read)
    if call.kind == "llama-swap":  # It could be given this very file.
        raise mistake("It starts another llama-swap.", "Check that one's file by itself.")
    return call


def _without_comments(text: str) -> str:
    return substitute(r"(?m)^[^\S\n]*+#.*\n?", "", text)


def _split(text: str) -> list[str]:
    """Split a command by the rules of its system. On Windows a backslash escapes only a double quote."""
    if os.name == "nt" or re.match(_WINDOWS_PROGRAM, text):
        words = [re.sub(r'\\(")|"', r"\1", word) for word in _WINDOWS_WORD.findall(text)]
        return [word.replace("\\", os.sep) if re.fullmatch(_WINDOWS_PATH, word) else word for word in words]
    for closing_quote in ("", "'", '"'):  # A quote that is not closed runs to the end.
        with suppress(ValueError):
            return shlex.split(text + closing_quote)
    raise mistake("The command ends in a backslash.", "Remove it.")
