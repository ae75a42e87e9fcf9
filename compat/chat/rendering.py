"""A chat template, and what it produced for a short sample conversation."""

from typing import NamedTuple

ANSWER = "ggufcheck sample answer"
QUESTION = "ggufcheck sample question"
TOOL_CALL = "a tool call"
TOOL_RESULT = "a tool's result"
"""The names of the sample conversations that end with these."""
CASTS = ("int", "float")
"""Filters that an engine may have for text but not for numbers; a use on a number is 'filter:int(float)'."""


class Rendering(NamedTuple):
    """The outcome of running a chat template in Jinja.

    Features are written 'filter:trim', 'test:string', 'method:split' or 'statement:macro'.
    """

    source: str
    syntax_error: str | None = None
    render_error: str | None = None
    """What the template raised on the sample conversation."""
    problem: str | None = None
    """Why rendering did not finish: a limit that the template exceeds, or the fault if `interrupted`."""
    prompt: str | None = None
    """The conversation that continues after ANSWER with QUESTION."""
    finished: str | None = None
    """The conversation that ends with ANSWER."""
    features: tuple[str, ...] = ()
    """Every feature that appears in the template."""
    features_run: tuple[str, ...] = ()
    """The features that the sample conversation reaches."""
    has_member_of_call: bool = False
    """Whether it has the form `f(x).y` or `f(x)[0]`, which some engines cannot parse."""
    interrupted: bool = False
    """A passing fault, such as a killed process, stopped the rendering. Cache nothing that depends on it."""
    raises: bool = False
    """Whether the template itself calls `raise_exception` on every form of the sample conversation."""
    fails_on_one_message: bool = False
    """Whether it fails on a single message too, which is how a build tests a template from a flag."""
    features_run_on_one_message: tuple[str, ...] = ()
    """The features that a single message reaches."""
    samples: tuple[tuple[str, str], ...] = ()
    """If asked for: the name and the prompt of each conversation of `SAMPLES` that it can render."""

    @property
    def is_plain_text(self) -> bool:
        """Whether it has nothing for Jinja to run, as the name of a built-in template has not."""
        return is_plain_text(self.source)


class Attempt(NamedTuple):
    """The outcome of running a chat template on one conversation, as a build's engine would."""

    prompt: str | None = None
    render_error: str | None = None
    """Why there is no prompt. It may quote the conversation."""
    raises: bool = False
    """Whether the error is from the template's own `raise_exception`."""
    stops_engine: bool = False
    """Whether the error is one that the build's engine is known to raise. It then quotes nothing."""
    features_run: tuple[str, ...] = ()
    reads_parts: bool = False
    """Whether the template took the first message's content for a list of parts."""


def is_plain_text(template: str) -> bool:
    """Whether a chat template has no Jinja tags."""
    return "{" not in template
