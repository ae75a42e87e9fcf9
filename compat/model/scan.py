"""What a scan did."""

from dataclasses import dataclass, field

from .errors import InputError


@dataclass
class Scan:
    """`replaced` pairs the ref of each model that has changed with that of its earlier revision."""

    read: int = 0
    unchanged: int = 0
    replaced: list[tuple[str, str]] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    warnings: tuple[str, ...] = ()
    bytes_read: int = 0
