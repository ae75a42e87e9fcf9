"""Tells with what Ollama makes a model's prompts: its own template, a renderer, the file's Jinja, or none."""

from collections import Counter

from ...chat.likeness import greatest_distance, least_distance
from ...results import Finding
from ...table.capabilities import Capabilities
from ...table.kinds import IMPORTS, KNOWN_TEMPLATES
from ...util.formatting import quote
from ..base import Findings, RuleContext, Unchecked

_CODE = "ollama-template"
_NONE = "so it is sent each message as bare text, takes no tools, and may never stop"
_FIX = "Take the model from Ollama's library, or give it a TEMPLATE or RENDERER in a Modelfile."
_FROM_HUB = " Pulled from hf.co, it gets a template that the hub chooses, and no built-in format."


def prompt_format(context: RuleContext, build: Capabilities) -> Findings:
    """Check that a chat model gets a template. Mirrors Ollama's `detectChatTemplate` and `createModel`."""
    summary = context.facts.summary
    given = context.launch.prompt_format
    if not summary.chat_template or f"{summary.architecture}.pooling_type" in summary.metadata:
        return
    facts = build.all(IMPORTS)
    if given:
        yield _note(f"Ollama makes its prompts with {given}.")
    elif not facts or (given is None and summary.ref.startswith("ollama:")):
        yield Unchecked("Which chat template Ollama gives it: `ollama show --modelfile` tells.")
    elif given is None:
        finding = _imported(context, build)
        if summary.repo:  # it may be pulled, and not imported
            finding = finding._replace(effect="note", message=finding.message + _FROM_HUB)
        yield finding
    elif facts["runs-jinja"]:
        yield _note("Ollama makes its prompts with the file's own chat template.")
    else:
        yield _warning(f"Its manifest has no chat template, {_NONE}.")


def _imported(context: RuleContext, build: Capabilities) -> Finding:
    facts = build.all(IMPORTS)
    summary = context.facts.summary
    renderer = facts["renderers"].get(summary.architecture)
    if renderer:
        return _note(f"Imported into Ollama, it gets Ollama's built-in chat format {quote(renderer)}.")
    template = summary.chat_template or ""
    characters = Counter(template)
    limit = facts["distance"]
    possible = [
        known for known in build.all(KNOWN_TEMPLATES).values() if least_distance(characters, known) < limit
    ]
    if possible:
        distance, name = min((greatest_distance(template, known), known["gets"]) for known in possible)
        if distance < limit:
            return _note(f"Imported into Ollama, it gets Ollama's template {quote(name)}.")
        otherwise = "the file's own" if facts["runs-jinja"] else "none"
        message = f"Imported into Ollama, it gets a similar template of Ollama's, or else {otherwise}."
        return _note(message)._replace(
            fix="See which with `ollama show --template`; `{{ .Prompt }}` means none."
        )
    if facts["runs-jinja"]:
        return _note("Imported into Ollama, it keeps the file's own chat template.")
    return _warning(f"Imported into Ollama, it gets no chat template, {_NONE}.")


def _note(message: str) -> Finding:
    return Finding(code=_CODE, effect="note", message=message, blame="launch")


def _warning(message: str) -> Finding:
    return Finding(code=_CODE, effect="warns", message=message, fix=_FIX, blame="launch")
