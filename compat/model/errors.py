"""The one exception that reaches users."""


class InputError(Exception):
    """Something could not be checked. `message` gives the cause and `fix` the way out."""

    def __init__(self, code: str, message: str, fix: str | None = None, ref: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.fix = fix
        self.ref = ref

    def __str__(self) -> str:
        return " ".join(filter(None, (self.ref and f"{self.ref}:", self.message, self.fix)))

    def __reduce__(self) -> tuple[object, ...]:
        return InputError, (self.code, self.message, self.fix, self.ref)

    def about(self, ref: str) -> "InputError":
        """The same error, naming `ref` unless it names an input already."""
        return self if self.ref else InputError(self.code, self.message, self.fix, ref)
