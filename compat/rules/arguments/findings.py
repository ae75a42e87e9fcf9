"""Makes the findings about a command line's words."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from ...launch.flag_uses import Words
from ...results import Finding
from ...util.formatting import command_line

MAX_FAULTS = 32

Item = TypeVar("Item")


def refused(word: str, message: str, *, prints: str | None = None) -> Finding:
    """The finding for a word at which the build's parser stops."""
    return about_flag(word, message)._replace(prints=prints, of_arguments=True)


def about_flag(word: str, message: str, *, fix: str | None = None) -> Finding:
    """The finding for a flag with which the launch fails."""
    return Finding(
        code="invalid-flags",
        effect="fails",
        message=message,
        subjects=(word,),
        fix=fix,
        blame="launch",
        of_loading=False,
    )


def not_judged(word: str, message: str, *, fix: str | None = None) -> Finding:
    """The finding for a flag with which the launch may or may not work."""
    return about_flag(word, message, fix=fix).doubted()


def with_correction(finding: Finding, faulty: Words, correction: Words | None) -> Finding:
    """Add the words that are to stand in the place of the faulty ones. With None, there is no such cure."""
    if correction is None:
        return finding
    if not correction:
        return finding._replace(fix=f"Drop `{command_line(faulty)}`.", replaces=faulty)
    return finding._replace(fix=f"Write `{command_line(correction)}`.", flags=correction, replaces=faulty)


def first_faults(items: Iterable[Item]) -> Iterator[Item | Finding]:
    """Stop after MAX_FAULTS findings, since each correction is a search among all flags."""
    count = 0
    for item in items:
        if isinstance(item, Finding):
            count += 1
            if count > MAX_FAULTS:
                message = f"The flags have more than {MAX_FAULTS} faults. The others are not judged."
                yield not_judged(item.subjects[0], message, fix="Correct these, and check again.")
                return
        yield item
