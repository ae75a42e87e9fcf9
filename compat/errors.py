"""The one exception that reaches users."""

import os

from .util.secrets import masked

CORRUPT_FILE_CODES = frozenset(
    {"not-gguf", "truncated-file", "invalid-container", "unsupported-gguf-version"}
)
"""The codes of a header that cannot be parsed. Reading the same bytes again gives the same error."""
MISSING_FILE_CODES = frozenset({"not-found", "unreadable"})
NETWORK_CODES = frozenset({"network", "rate-limited"})
"""The codes of a fault that may pass."""
ASK_CONVERTIBLE = "`ggufcheck convertible` tells which builds can convert it."


class InputError(Exception):
    """Something could not be checked.

    `code` is a stable name for the kind of fault, `message` gives the cause, `fix` says what to do, and `ref`
    names the input at fault. Secrets are masked in all of them.
    """

    def __init__(self, code: str, message: str, fix: str | None = None, ref: str | None = None) -> None:
        self.code = code
        self.message = masked(message)
        self.fix = masked(fix)
        self.ref = masked(ref)
        super().__init__(self.message)

    def __str__(self) -> str:
        text = self.message
        if self.ref:
            text = f"{self.ref}: {text}"
        if self.fix:
            text = f"{text} {self.fix}"
        return text

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, (self.code, self.message, self.fix, self.ref)

    def about(self, ref: str) -> "InputError":
        """The same error, naming `ref` unless it names an input already."""
        if self.ref:
            return self
        return InputError(self.code, self.message, self.fix, ref)


def refuse_undecodable(argument: str) -> None:
    """Raise InputError for an argument whose bytes are not UTF-8, unless it is the name of a file."""
    if argument.isascii() or os.path.lexists(argument):
        return
    try:
        argument.encode()
    except UnicodeEncodeError as error:
        message = f"An argument is not UTF-8 text, from its character {error.start + 1} on."
        fix = "Type it again, or save the script that holds it as UTF-8."
        raise InputError("not-utf8", message, fix) from None
