"""How `ollama create` picks a template or a renderer for a GGUF file. Reads `detectChatTemplate`."""

import json
import re
from collections.abc import Callable
from hashlib import sha256

from ...chat.likeness import sketch
from ...table.kinds import IMPORTS, KNOWN_TEMPLATES
from .. import cpp
from ..tree import Features

_RENDERER = re.compile(
    r'case ("[^:]+"):\s*config\.Renderer = cmp\.Or\(config\.Renderer, (?:"([^"]+)"|(\w+))\)'
)


def imports(text_of: Callable[..., str]) -> Features:
    """Extract the facts of one release. `text_of` joins the text of the named files that exist."""
    known = json.loads(text_of("template/index.json", "templates/index.json") or "[]")
    matching = text_of("template/template.go", "templates/template.go")
    distance = cpp.capture(r"if score < (\d+)", matching)
    if known and not distance:
        return {}  # it matches templates in another way, so that nothing is known
    creating = text_of("server/create.go", "server/renderer_resolution.go")
    renderers: dict[str, str] = {}
    for architectures, name, constant in _RENDERER.findall(creating):
        renderer = name or cpp.capture(rf'\b{constant}\s*=\s*"([^"]+)"', creating) or constant
        renderers |= dict.fromkeys(cpp.strings(architectures), renderer)
    facts = {
        "distance": int(distance or 0),
        "renderers": renderers,
        "runs-jinja": "HasChatTemplate" in text_of("server/images.go"),
    }
    templates = {
        sha256(entry["template"].encode()).hexdigest()[:12]: sketch(entry["template"], gets=entry["name"])
        for entry in known
    }
    return {IMPORTS: facts, KNOWN_TEMPLATES: templates}
