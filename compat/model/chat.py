"""A chat template, and what it made of a short sample conversation."""

from typing import NamedTuple

ANSWER = "ggufcheck sample answer"
QUESTION = "ggufcheck sample question"
CASTS = ("int", "float")
"""Filters that an engine may have for text but not for numbers; a use on a number is 'filter:int(float)'."""


class Rendering(NamedTuple):
    """Features are spelt 'filter:trim', 'test:string', 'method:split' or 'statement:macro'.

    `prompt` is a conversation that goes on after ANSWER with QUESTION; `finished` one that ends with ANSWER.
    """

    source: str
    syntax_error: str | None = None
    render_error: str | None = None
    problem: str | None = None
    """The bound that kept the template from being rendered."""
    prompt: str | None = None
    finished: str | None = None
    features: tuple[str, ...] = ()
    features_run: tuple[str, ...] = ()
