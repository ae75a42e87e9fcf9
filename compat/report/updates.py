"""What `runtimes update` and `runtimes pack` did, for a person."""

from ..database.changes import ModelChanges
from ..runtimes.published.index import Listing
from ..util.formatting import plural
from .terminal import Page

_MODELS_SHOWN = 20


def describe(listing: Listing) -> str:
    """A published table in a few words."""
    return f"table {listing.serial} (of {listing.built}, to b{listing.newest_build})"


def model_changes(page: Page, changes: ModelChanges) -> None:
    """Write which stored models load now, and which no longer do."""
    for refs, before, now in (
        (changes.now_load, "did not load", "now"),
        (changes.no_longer_load, "loaded", "no longer"),
    ):
        if not refs:
            continue
        verb = "does" if len(refs) == 1 else "do"
        page.line(f"{plural(len(refs), 'model')} that {before} {now} {verb}, on `latest`:")
        for ref in refs[:_MODELS_SHOWN]:
            page.line(ref, "  ", wrap=False)
        if len(refs) > _MODELS_SHOWN:
            page.line(f"and {len(refs) - _MODELS_SHOWN:,} more", "  ")
