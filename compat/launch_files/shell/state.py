"""What a shell knows at one point of a script."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from ...launch.words import Word, unknown

Variable = Mapping[str, Word]
"""A variable's items by their keys. A plain variable has only the key 0, and one that was unset has none."""
ARGUMENTS = "@"
"""The variable that holds $1 and those after it."""


def as_array(items: Iterable[str]) -> Variable:
    """Make the variable that has these items."""
    return {str(index): Word.of(item) for index, item in enumerate(items)}


@dataclass
class State:
    """The variables that the script has set, and what else a statement may change."""

    folders: tuple[str, ...]
    """The likely working directories, as in `FileView`."""
    variables: dict[str, Variable] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    options: frozenset[str] = frozenset()
    """The letters of `set`."""
    earlier_folders: tuple[tuple[str, ...], ...] = ()
    status: bool | None = True
    """Whether the last command succeeded. None if only running would tell."""
    output: Word = field(default_factory=Word)
    """What has been printed within `$(...)`."""

    def copy(self) -> "State":
        """A state that can change apart from this one."""
        return replace(self, variables=dict(self.variables))


def merged(states: Iterable[State | None], cause: str | None = None) -> State | None:
    """What holds whichever of several ways was taken. None stands for a way that does not get here.

    `cause` is the variable that decides between the ways, if there is one.
    """
    reached = [state for state in states if state]
    if not reached:
        return None
    result = reached[0].copy()
    for other in reached[1:]:
        for name in result.variables.keys() | other.variables.keys():
            if result.variables.get(name) != other.variables.get(name):
                result.variables[name] = as_array([unknown(cause or name)])
        result.exported |= other.exported
        if result.folders != other.folders:
            result.folders = (unknown(cause or "the working directory"),)
        if result.status != other.status:
            result.status = None
        if result.output != other.output:
            result.output = unknown(cause or "a command's output")
    return result
