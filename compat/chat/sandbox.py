"""The child process that renders a template in Jinja's sandbox, set up as transformers sets it up."""

import json
import re
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from itertools import pairwise, product
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

MAX_MEMORY = 512 << 20
MAX_OUTPUT = 1 << 20
_GENERATION_TAG = re.compile(r"\{%([-+]?)\s*(?:end)?generation\s*([-+]?)%\}")
_PYTHON_METHODS = {name for kind in (str, list, dict) for name in dir(kind)}


class _Blank(Undefined):
    """llama.cpp's engines join an undefined value to text as nothing."""

    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


class _Environment(SandboxedEnvironment):
    """Notes which filters, tests and methods a rendering really runs."""

    def __init__(self, casts: list[str]) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            optimized=False,
            undefined=_Blank,
            extensions=["jinja2.ext.loopcontrols"],
        )
        self.run: set[str] = set()
        self._casts = casts
        self.filters["tojson"] = lambda value, *args, **options: json.dumps(
            value, ensure_ascii=False, default=str
        )
        self.globals.update(raise_exception=_refuse, strftime_now=lambda pattern: "today")

    def watch(self, feature: str) -> None:
        kind, _, name = feature.partition(":")
        table: dict[str, Any] = self.filters if kind == "filter" else self.tests
        original: Callable[..., Any] = table.get(name, lambda value, *args, **options: value)

        @wraps(original)
        def noted(*args: Any, **options: Any) -> Any:
            subject = args[hasattr(original, "jinja_pass_arg")]
            if kind == "test" or not (subject is None or isinstance(subject, Undefined)):
                self.run.add(feature)
            if kind == "filter" and name in self._casts and type(subject).__name__ in self._casts:
                self.run.add(f"{feature}({type(subject).__name__})")
            return original(*args, **options)

        table[name] = noted

    def call(self, context: Context, callee: Any, /, *args: Any, **options: Any) -> Any:
        method = getattr(callee, "__wrapped__", callee)  # the sandbox wraps str.format
        if isinstance(getattr(method, "__self__", None), str | list | dict):
            self.run.add(f"method:{callee.__name__}")
        return super().call(context, callee, *args, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _features(environment: _Environment, source: str, tree: nodes.Template) -> set[str]:
    tokens = [(kind, text) for _, kind, text in environment.lex(source) if kind != "whitespace"]
    tags = {text for (before, _), (_, text) in pairwise(tokens) if before == "block_begin"}
    tags |= {"raw" for kind, _ in tokens if kind == "raw_begin"}
    called = {call.node.attr for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Getattr)}
    return {
        *(f"statement:{tag}" for tag in tags if not tag.startswith(("end", "el"))),
        *(f"filter:{node.name}" for node in tree.find_all(nodes.Filter)),
        *(f"test:{node.name}" for node in tree.find_all(nodes.Test)),
        *(f"method:{name}" for name in called & _PYTHON_METHODS),
    }


def _render(template: Template, turns: list[tuple[str, str]], in_parts: bool, job: dict[str, Any]) -> str:
    messages = [
        {"role": role, "content": [{"type": "text", "text": text}] if in_parts else text}
        for role, text in turns
    ]
    going_on, text = turns[-1][0] == "user", ""
    for piece in template.generate(
        messages=messages, add_generation_prompt=going_on, bos_token=job["bos"], eos_token=job["eos"]
    ):
        text += piece
        if len(text) > MAX_OUTPUT:
            raise MemoryError
    return text


def analyse(job: dict[str, Any]) -> dict[str, Any]:
    environment = _Environment(job["casts"])
    source = _GENERATION_TAG.sub(r"{#\1 \2#}", job["source"])  # transformers' own tag, which prints nothing
    try:
        tree = environment.parse(source)
    except TemplateSyntaxError as error:
        return {"syntax_error": f"line {error.lineno}: {error.message}"[:200]}
    features = _features(environment, source, tree)
    for feature in features:
        if feature.startswith(("filter:", "test:")):
            environment.watch(feature)
    answer: dict[str, Any] = {"features": sorted(features)}
    every = [
        ("system", "Be brief."),
        ("user", "Hello"),
        ("assistant", job["answer"]),
        ("user", job["question"]),
    ]
    # Many templates refuse a system message, and some take content only in parts; llama.cpp adapts to both.
    for in_parts, turns in product((False, True), (every, every[1:])):
        try:
            template = environment.from_string(tree)
            environment.run.clear()  # compiling runs filters on constants, reached or not
            answer |= {
                "prompt": _render(template, turns, in_parts, job),
                "features_run": sorted(
                    name for name in environment.run if name.partition("(")[0] in features
                ),
            }
            answer |= {"finished": _render(template, turns[:-1], in_parts, job), "render_error": None}
            break
        except MemoryError:
            return {**answer, "problem": "it needs too much memory"}
        except Exception as error:  # a template can raise anything
            if "prompt" in answer:  # it only refuses a conversation that ends with an answer
                return {**answer, "render_error": None}
            answer.setdefault("render_error", str(error)[:200] or type(error).__name__)
    return answer


def serve() -> None:
    """A job on each line of the input, and its answer on a line of the output."""
    if sys.platform != "win32":
        import resource

        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    for job in map(json.loads, sys.stdin):
        alarm(job["seconds"] + 2)  # in case the parent was killed
        try:
            answer = analyse(job)
        except (MemoryError, RecursionError):
            answer = {"problem": "it is too large or too deeply nested"}
        alarm(0)
        print(json.dumps(answer), flush=True)
