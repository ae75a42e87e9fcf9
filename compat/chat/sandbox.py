"""The child process that renders a template in Jinja's sandbox, set up as transformers sets it up."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from ..model.chat import ANSWER, QUESTION

MAX_MEMORY = 512 << 20
MAX_OUTPUT = 1 << 20
_TURNS = [("system", "Be brief."), ("user", "Hello"), ("assistant", ANSWER), ("user", QUESTION)]
_GENERATION_TAG = re.compile(r"\{%([-+]?)\s*(?:end)?generation\s*([-+]?)%\}")
_PYTHON_METHODS = {name for kind in (str, list, dict) for name in dir(kind)}


class _Environment(SandboxedEnvironment):
    """Notes which filters, tests and methods a rendering really runs."""

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=["jinja2.ext.loopcontrols"]
        )
        self.run: set[str] = set()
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
            return original(*args, **options)

        table[name] = noted

    def call(self, context: Context, callee: Any, /, *args: Any, **options: Any) -> Any:  # type: ignore[override]
        if isinstance(getattr(callee, "__self__", None), str | list | dict):
            self.run.add(f"method:{callee.__name__}")
        return super().call(context, callee, *args, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _features(environment: _Environment, source: str, tree: nodes.Template) -> set[str]:
    tokens = [(kind, text) for _, kind, text in environment.lex(source) if kind != "whitespace"]
    tags = {
        text for (before, _), (_, text) in zip(tokens, tokens[1:], strict=False) if before == "block_begin"
    }  # noqa: RUF007
    tags |= {"raw" for kind, _ in tokens if kind == "raw_begin"}
    called = {call.node.attr for call in tree.find_all(nodes.Call) if isinstance(call.node, nodes.Getattr)}
    return {
        *(f"statement:{tag}" for tag in tags if not tag.startswith(("end", "el"))),
        *(f"filter:{node.name}" for node in tree.find_all(nodes.Filter)),
        *(f"test:{node.name}" for node in tree.find_all(nodes.Test)),
        *(f"method:{name}" for name in called & _PYTHON_METHODS),
    }


def _render(template: Template, turns: list[tuple[str, str]], job: dict[str, str]) -> str:
    messages = [{"role": role, "content": content} for role, content in turns]
    going_on, text = turns[-1][0] == "user", ""
    for piece in template.generate(
        messages=messages, add_generation_prompt=going_on, bos_token=job["bos"], eos_token=job["eos"]
    ):
        text += piece
        if len(text) > MAX_OUTPUT:
            raise MemoryError
    return text


def analyse(job: dict[str, str]) -> dict[str, Any]:
    environment = _Environment()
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
    for turns in (_TURNS, _TURNS[1:]):  # many templates refuse a system message
        environment.run.clear()
        try:
            template = environment.from_string(tree)
            answer |= {
                "prompt": _render(template, turns, job),
                "features_run": sorted(environment.run & features),
            }
            answer |= {"finished": _render(template, turns[:-1], job), "problem": None}
            break
        except MemoryError:
            return {**answer, "problem": "it needs too much memory"}
        except Exception as error:  # a template can raise anything
            answer["problem"] = f"it stops on a plain conversation with: {error}"[:200]
    return answer


def main(job: dict[str, str]) -> None:
    if sys.platform != "win32":
        import resource

        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    try:
        answer = analyse(job)
    except (MemoryError, RecursionError):
        answer = {"problem": "it is too large or too deeply nested"}
    json.dump(answer, sys.stdout)
