"""A chat template, and what it made of a short sample conversation."""

from dataclasses import dataclass

ANSWER = "ggufcheck sample answer"
QUESTION = "ggufcheck sample question"


@dataclass(frozen=True)
class Rendering:
    """Features are spelt 'filter:trim', 'test:string', 'method:split' or 'statement:macro'.

    `prompt` is a conversation that goes on after ANSWER with QUESTION; `finished` one that ends with ANSWER.
    """

    source: str
    syntax_error: str | None = None
    problem: str | None = None
    """Why the template was not rendered, where that is no proof of a fault."""
    prompt: str | None = None
    finished: str | None = None
    features: tuple[str, ...] = ()
    features_run: tuple[str, ...] = ()
