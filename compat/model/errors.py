"""The one exception that reaches users."""


class InputError(Exception):
    """Something could not be checked. `message` gives the cause and `fix` the way out."""

    def __init__(self, code: str, message: str, fix: str | None = None, ref: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.fix = fix
        self.ref = ref

    def about(self, ref: str) -> "InputError":
        """The same error, naming `ref` unless it names an input already."""
        return InputError(self.code, self.message, self.fix, self.ref or ref)
