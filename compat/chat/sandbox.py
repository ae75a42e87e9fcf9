"""The child process that renders a template in Jinja's sandbox, set up as transformers sets it up.

It is imported as a top-level module, so it imports nothing from this package.
"""

import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, wraps
from itertools import pairwise, product
from keyword import iskeyword
from typing import Any, NamedTuple, NoReturn, NotRequired, TypedDict

from jinja2 import Template, TemplateError, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_MEMORY = 512 << 20
MAX_OUTPUT = 1 << 20
_MAX_ERROR_LENGTH = 200
_GENERATION_TAG = re.compile(r"\{%([-+]?)\s*(?:end)?generation\s*([-+]?)%\}")
_PYTHON_METHODS = {name for kind in (str, list, dict) for name in dir(kind)}
_TEXT_FILTERS = ("upper", "lower", "capitalize", "title", "trim", "replace")


class Job(TypedDict):
    """A template to render. `answer`, `question` and `casts` are the constants of rendering.py."""

    source: str
    bos: str
    eos: str
    answer: str
    question: str
    samples: dict[str, dict[str, Any]]
    casts: list[str]
    cpu_seconds: float
    out_of_time_status: int
    variables: NotRequired[dict[str, Any]]
    """With these, only they are rendered."""
    traits: NotRequired[list[str]]
    """How the build's engine differs from Jinja, for `variables`. docs/data.md describes each."""


class Reply(TypedDict, total=False):
    """The outcome of a job. The keys are fields of `Rendering`; or, for `variables`, of `Attempt`."""

    syntax_error: str
    render_error: str
    problem: str
    prompt: str
    finished: str
    features: list[str]
    features_run: list[str]
    has_member_of_call: bool
    samples: dict[str, str]
    raises: bool
    fails_on_one_message: bool
    features_run_on_one_message: list[str]
    stops_engine: bool
    reads_parts: bool
    seconds: float


class _Refusal(TemplateError):
    """The template called `raise_exception`."""


class _EngineError(TemplateError):
    """The template did what the build's engine is known to refuse."""


class _Turn(NamedTuple):
    role: str
    text: str


class _Blank(Undefined):
    """An undefined value that adds nothing to a text, as in llama.cpp's engines."""

    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


class _Hooks(NodeTransformer):
    """Passes what a loop goes over, and the operands of `in`, through the environment."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = self._hooked(node.iter, "_looped")
        return node

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if len(node.ops) == 1 and node.ops[0].op in ("in", "notin"):
            found = self._hooked(node.expr, "_is_in", node.ops[0].expr)
            return found if node.ops[0].op == "in" else nodes.Not(found, lineno=node.lineno)
        return node

    def _hooked(self, node: nodes.Node, name: str, *arguments: nodes.Expr) -> nodes.Expr:
        return nodes.Filter(node, name, list(arguments), [], None, None, lineno=node.lineno)


class _Environment(SandboxedEnvironment):
    """Records which filters, tests and methods a rendering runs. With `traits`, it mimics an engine."""

    intercepted_binops = frozenset("+*")

    def __init__(self, casts: list[str]) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            optimized=False,
            undefined=_Blank,
            finalize=pass_context(lambda _, value: self._printed(value)),  # never while it compiles
            extensions=["jinja2.ext.loopcontrols"],
        )
        self.features_run: set[str] = set()
        self.traits: frozenset[str] = frozenset()
        self.content: object = None
        """A message's content. `reads_parts` tells whether the template took it for a list."""
        self.reads_parts = False
        self._casts = casts
        self.filters.update(tojson=_to_json, default=self._default, _looped=self._looped, _is_in=self._is_in)
        self.tests.update(defined=self._is_defined, none=self._is_none)
        self.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)

    def watch(self, feature: str) -> None:
        """Record the uses of a filter or test. One that Jinja lacks passes its value through."""
        kind, _, name = feature.partition(":")
        functions: dict[str, Any] = self.tests
        if kind == "filter":
            functions = self.filters
        original: Callable[..., Any] = functions.get(name, _unchanged)

        @wraps(original)
        def recorded(*args: Any, **options: Any) -> Any:
            if hasattr(original, "jinja_pass_arg"):
                _context, subject, *_ = args
            else:
                subject, *_ = args
            has_value = subject is not None and not isinstance(subject, Undefined)
            if kind == "test" or has_value:
                self.features_run.add(feature)
            subject_type = type(subject).__name__
            if kind == "filter" and name in self._casts and subject_type in self._casts:
                self.features_run.add(f"{feature}({subject_type})")
            if name in _TEXT_FILTERS and isinstance(subject, list):
                self._refuse_if("no-list-as-text", f"a list is given to the filter '{name}'")
            if name == "selectattr" and isinstance(subject, str):
                self._looped(subject)
            if feature == "filter:tojson":
                self._refuse_options(options.keys() - {"indent"})
            result = original(*args, **options)
            # The engines' filters give lists, where Jinja's give generators.
            return list(result) if self.traits and isinstance(result, Iterator) else result

        functions[name] = recorded

    def _refuse_options(self, names: set[str]) -> None:
        if "ensure_ascii" in names:
            self._refuse_if("no-ensure-ascii", "`tojson` is given `ensure_ascii`")
        if names - {"ensure_ascii"}:
            self._refuse_if("no-json-options", "`tojson` is given an option that it lacks")

    def _printed(self, value: Any) -> Any:
        """What `{{ value }}` shows. Mirrors `gather_string_parts_recursive`."""
        if "prints-no-objects" not in self.traits:
            return value
        if isinstance(value, list):
            return "".join(str(self._printed(item)) for item in value)
        return "" if isinstance(value, dict) else value

    def call(self, context: Context, callee: Any, /, *args: Any, **options: Any) -> Any:
        """Record a call of a string's, list's or dictionary's method."""
        method = getattr(callee, "__wrapped__", callee)  # the sandbox wraps str.format
        if isinstance(getattr(method, "__self__", None), str | list | dict):
            self.features_run.add(f"method:{callee.__name__}")
            if callee.__name__ == "split" and (len(args) != 1 or options.keys() & {"sep", "maxsplit"}):
                self._refuse_if("no-split-limit", "`split` is given other than one argument")
        if self.traits and isinstance(callee, Undefined):
            raise _EngineError("it calls a function that the value does not have")
        return super().call(context, callee, *args, **options)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        """Add or multiply two values. The engines join text to anything."""
        if operator == "*":
            if isinstance(left, str) or isinstance(right, str):
                self._refuse_if("no-repeated-text", "text is multiplied")
            return left * right
        if self.traits and isinstance(left, str) != isinstance(right, str):
            return f"{left}{right}"
        return left + right

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up `obj.attribute`."""
        if self.traits and (obj is None or isinstance(obj, Undefined)):
            return self._member_of_nothing()
        if "null-is-undefined" in self.traits and isinstance(obj, dict) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Look up `obj[argument]`."""
        if not self.traits:
            return super().getitem(obj, argument)
        self.reads_parts |= obj is self.content and isinstance(argument, int)
        if isinstance(argument, list | dict):
            self._refuse_if("no-list-as-key", "a list is used as a key")
        if isinstance(argument, Undefined):
            self._refuse_if("no-undefined-key", "a missing value is used as a key")
        if obj is None or isinstance(obj, Undefined):
            return self._member_of_nothing()
        if "null-is-undefined" in self.traits and isinstance(obj, dict):
            return obj.get(argument, _Blank())
        return super().getitem(obj, argument)

    def _member_of_nothing(self) -> Undefined:
        self._refuse_if("no-member-of-null", "it looks inside a value that is null or missing")
        return _Blank()

    def _looped(self, items: Any) -> Any:
        self.reads_parts |= items is self.content
        if items is None or isinstance(items, str):
            self._refuse_if("no-loop-over-text", "a loop goes over text or null")
        return () if items is None and self.traits else items

    def _is_in(self, item: Any, container: Any) -> bool:
        if isinstance(item, Undefined) and not isinstance(container, Undefined):
            self._refuse_if("no-undefined-operand", "`in` is applied to a missing value")
        if not isinstance(container, Undefined) and (item is None or container is None):
            self._refuse_if("no-null-operand", "`in` is applied to null")
        if self.traits and isinstance(item, list | dict) and isinstance(container, dict):
            self._refuse_if("no-list-as-key", "a list is used as a key")
        if container is None and "null-is-undefined" in self.traits:
            return False
        return item in container

    def _default(self, value: Any, default_value: Any = "", boolean: bool = False) -> Any:
        """The filter `default`, which in llama.cpp's engines replaces null too."""
        is_missing = isinstance(value, Undefined) or (value is None and bool(self.traits))
        return default_value if is_missing or (boolean and not value) else value

    def _is_defined(self, value: Any) -> bool:
        return not isinstance(value, Undefined) and not (value is None and "null-is-undefined" in self.traits)

    def _is_none(self, value: Any) -> bool:
        return value is None or (isinstance(value, Undefined) and "null-is-undefined" in self.traits)

    def _refuse_if(self, trait: str, reason: str) -> None:
        if trait in self.traits:
            raise _EngineError(reason)


def _unchanged(value: Any, *args: Any, **options: Any) -> Any:
    return value


def _to_json(value: Any, *args: Any, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _raise_exception(message: str) -> NoReturn:
    raise _Refusal(message)


def _strftime_now(pattern: str) -> str:
    return "today"


def _has_member_of_call(tokens: list[tuple[str, str]]) -> bool:
    """Whether `.` or `[` follows a function's call. The tree does not tell that from `(f(x)).y`."""
    is_call = []
    tokens = [("", ""), *tokens]
    for (_, before), (kind, name), (own_kind, text), (_, after) in zip(
        tokens, tokens[1:], tokens[2:], tokens[3:], strict=False
    ):
        if (own_kind, text) == ("operator", "("):
            is_call.append(kind == "name" and before != "." and not iskeyword(name))
        elif (own_kind, text) == ("operator", ")") and is_call and is_call.pop() and after in (".", "["):
            return True
    return False


def _features(tokens: list[tuple[str, str]], tree: nodes.Template) -> set[str]:
    """Every statement, filter, test and method that appears in a template."""
    features = set()
    for (previous_kind, _), (_, text) in pairwise(tokens):
        if previous_kind == "block_begin" and not text.startswith(("end", "el")):
            features.add(f"statement:{text}")
    if any(kind == "raw_begin" for kind, _ in tokens):
        features.add("statement:raw")
    features.update(f"filter:{node.name}" for node in tree.find_all(nodes.Filter))
    features.update(f"test:{node.name}" for node in tree.find_all(nodes.Test))
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Getattr) and call.node.attr in _PYTHON_METHODS:
            features.add(f"method:{call.node.attr}")
    return features


def _render(template: Template, turns: list[_Turn], job: Job, *, in_parts: bool, prompting: bool) -> str:
    messages: list[dict[str, object]] = []
    for turn in turns:
        if in_parts:
            messages.append({"role": turn.role, "content": [{"type": "text", "text": turn.text}]})
        else:
            messages.append({"role": turn.role, "content": turn.text})
    return _generate(template, job, {"messages": messages, "add_generation_prompt": prompting})


def _generate(template: Template, job: Job, variables: dict[str, Any]) -> str:
    text = ""
    for piece in template.generate(variables, bos_token=job["bos"], eos_token=job["eos"]):
        text += piece
        if len(text) > MAX_OUTPUT:
            raise MemoryError
    return text


@lru_cache(maxsize=16)
def _compiled(source: str, casts: tuple[str, ...]) -> tuple[_Environment, Template | None, Reply]:
    """A template's environment, the template if it compiles, and what that has shown."""
    environment = _Environment(list(casts))
    source = _GENERATION_TAG.sub(r"{#\1 \2#}", source)  # transformers' own tag, which prints nothing
    try:
        tree = environment.parse(source)
    except TemplateSyntaxError as error:
        return (
            environment,
            None,
            {"syntax_error": f"line {error.lineno}: {error.message}"[:_MAX_ERROR_LENGTH]},
        )
    tokens = [(kind, text) for _, kind, text in environment.lex(source) if kind != "whitespace"]
    features = _features(tokens, tree)
    for feature in features:
        if feature.startswith(("filter:", "test:")):
            environment.watch(feature)

    reply: Reply = {"features": sorted(features), "has_member_of_call": _has_member_of_call(tokens)}
    errors: list[Exception] = []
    with _collecting(errors):
        return environment, environment.from_string(_Hooks().visit(tree)), reply
    return environment, None, {**reply, "render_error": _describe(errors[0]), "fails_on_one_message": True}


def analyse(job: Job) -> Reply:
    """Parse a template, list its features, and render the sample conversation or the job's `variables`."""
    environment, template, known = _compiled(job["source"], tuple(job["casts"]))
    reply = known.copy()
    if not template:
        return reply
    environment.traits = frozenset(job.get("traits", ()))
    try:
        if "variables" in job:
            return _attempt(template, environment, job, reply)
        _try_one_message(template, environment, job, reply)
        _try_conversation(template, environment, job, reply)
        for name, variables in job["samples"].items():
            with _collecting([]):
                prompt = _generate(template, job, variables)
                reply.setdefault("samples", {})[name] = prompt
    except MemoryError:
        reply["problem"] = "it needs too much memory"
    return reply


def _attempt(template: Template, environment: _Environment, job: Job, known: Reply) -> Reply:
    """Render the job's `variables`."""
    started = time.process_time()
    environment.features_run.clear()
    environment.reads_parts = False
    environment.content = next((message.get("content") for message in job["variables"]["messages"]), None)
    reply: Reply = {}
    errors: list[Exception] = []
    with _collecting(errors):
        reply["prompt"] = _generate(template, job, job["variables"])
    for error in errors:
        reply["render_error"] = _describe(error)
        reply["raises"] = isinstance(error, _Refusal)
        reply["stops_engine"] = isinstance(error, _EngineError)
    reply["features_run"] = _written_in_template(environment.features_run, known)
    reply["reads_parts"] = environment.reads_parts
    reply["seconds"] = time.process_time() - started
    return reply


def _try_one_message(template: Template, environment: _Environment, job: Job, reply: Reply) -> None:
    """Render what `common_chat_verify_template` renders, and add the outcome to the reply."""
    reply["fails_on_one_message"] = True
    for in_parts in (False, True):
        environment.features_run.clear()
        with _collecting([]):
            _render(template, [_Turn("user", "test")], job, in_parts=in_parts, prompting=True)
            reply["features_run_on_one_message"] = _written_in_template(environment.features_run, reply)
            reply["fails_on_one_message"] = False
            return


def _try_conversation(template: Template, environment: _Environment, job: Job, reply: Reply) -> None:
    """Render the sample conversation, and add the outcome to the reply."""
    exchange = [_Turn("user", "Hello"), _Turn("assistant", job["answer"])]
    question = _Turn("user", job["question"])
    errors: list[Exception] = []
    # Many templates refuse a system message, and some take content only in parts; llama.cpp adapts to both.
    for in_parts, turns in product((False, True), ([_Turn("system", "Be brief."), *exchange], exchange)):
        environment.features_run.clear()
        with _collecting(errors):
            reply["prompt"] = _render(template, [*turns, question], job, in_parts=in_parts, prompting=True)
            reply["features_run"] = _written_in_template(environment.features_run, reply)
            reply["finished"] = _render(template, turns, job, in_parts=in_parts, prompting=False)
        if "prompt" in reply:  # refusing only a conversation that ends with an answer is no error
            return
    reply["render_error"] = _describe(errors[0])
    reply["raises"] = all(isinstance(error, _Refusal) for error in errors)


@contextmanager
def _collecting(errors: list[Exception]) -> Iterator[None]:
    """Add to `errors` what a template raises in the block, which may be anything."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, ImportError | OSError) and not isinstance(error, TemplateError):
            raise  # this machine's fault: Jinja imports some of its parts late
        errors.append(error)


def _describe(error: Exception) -> str:
    return str(error)[:_MAX_ERROR_LENGTH] or type(error).__name__


def _written_in_template(features_run: set[str], reply: Reply) -> list[str]:
    found = []
    for feature in sorted(features_run):
        name, _, _argument_type = feature.partition("(")
        if name in reply["features"]:
            found.append(feature)
    return found


@contextmanager
def _cpu_limit(job: Job) -> Iterator[None]:
    """End this process if the block uses up the job's processor time, even inside one long operation."""
    if sys.platform == "win32":
        from threading import Event, Thread

        done = Event()
        deadline = time.process_time() + job["cpu_seconds"]

        def watch() -> None:
            while not done.wait(0.1):
                if time.process_time() > deadline:
                    os._exit(job["out_of_time_status"])

        Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()
    else:
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, job["cpu_seconds"])
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def serve() -> None:
    """Read one job from each line of the input, and write its reply as one line of the output."""
    if sys.platform != "win32":
        import resource

        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    for line in sys.stdin:
        job: Job = json.loads(line)
        try:
            with _cpu_limit(job):
                reply = analyse(job)
        except (MemoryError, RecursionError):
            reply = {"problem": "it is too large or too deeply nested"}
        print(json.dumps(reply), flush=True)
