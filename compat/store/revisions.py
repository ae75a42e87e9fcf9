"""The names of a model's earlier revisions."""

import re


def pinned(origin: str, revision: str | None, identity: str | None) -> list[str]:
    """Refs for a revision that another has replaced, the best first. On the hub that is a real reference."""
    own = f"{origin}@{(identity or '0' * 12)[:12]}"
    on_hub = re.fullmatch(r"(hf:[^/]+/[^/@]+)(?:@[^/]+)?(/.+)", origin, re.DOTALL)
    return [f"{on_hub[1]}@{revision}{on_hub[2]}", own] if on_hub and revision else [own]
