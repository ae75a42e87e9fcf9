"""A runtime, in the form in which the rules check a model against it."""

from collections.abc import Callable
from typing import NamedTuple

from .backends import Gpus
from .capabilities import Runtime, Timeline


class Trial(NamedTuple):
    """What an installed runtime did with a model's real header in a sparse file."""

    loads: bool | None
    """None if it gave no answer."""
    message: str
    """The line with which it refused the model, or why there is no answer."""
    log: str = ""
    crashed: bool = False


class FlagTrial(NamedTuple):
    """What an installed program's parser did with some words of a command line."""

    words: tuple[str, ...]
    refusal: str | None
    """The line with which it refused them. None if it took them."""
    culprit: str = ""
    """The word that it refused, if that can be told."""
    lacks_value: bool = False
    """Whether the fault is that no value follows the last flag. `refusal` is then about a word of ours."""


class TensorTypeList(NamedTuple):
    """The only tensor types that a runtime loads, and the package that lists them."""

    source: str
    names: tuple[str, ...]


class ArchitectureList(NamedTuple):
    """The only architectures that a package reads from a GGUF file."""

    source: str
    names: tuple[str, ...]
    refusal: str | None = None
    """The line with which the runtime refuses any other (%s), or None if it may find a way to load it."""
    config_flag: str | None = None
    """The flag that gives it the original model's configuration, with which the list does not apply."""


class Target(NamedTuple):
    """A runtime, and what is known about it."""

    runtime: Runtime
    timeline: Timeline | None = None
    """None, as is `builds`, if nothing is known about what it supports."""
    builds: tuple[int, int] | None = None
    """The first and the last build of `timeline` that it may be."""
    is_llama_server: bool = True
    """Whether what is known about llama-server's templates and flags applies."""
    fix: str = (
        "Give the path of its program or sources, or the upstream build that it is based on. "
        "If it is a new upstream commit, run `ggufcheck runtimes update`."
    )
    """The advice for when nothing is known about it."""
    evidence: str = "table"
    """Becomes `Result.evidence`."""
    trial: Trial | None = None
    flag_trial: FlagTrial | None = None
    only_types: TensorTypeList | None = None
    """For a runtime about which nothing else is known, as is `only_architectures`."""
    only_architectures: ArchitectureList | None = None
    is_behind: bool = False
    """Whether the user means the runtime's present release, and the support table has only older ones."""
    is_floating: bool = False
    """Whether it is whatever is newest today, as the image of a floating tag is."""
    may_be_newer: bool = False
    """Whether it is a program whose answers fit the newest analysed build, and so any later one too."""
    answered: tuple[str, ...] = ()
    """The model's names, such as its architecture, on which the program gave its own answer."""
    based_on: int | None = None
    """For a downstream's release past the support table, the upstream build of the last analysed one."""
    find_gpus: Callable[[], Gpus | None] | None = None
    """Only for a program that runs on this machine: measures its GPUs, or gives None if it cannot."""
    backend: str | None = None
    """The back end that an installed program, or the name of an image or archive, tells."""
    backend_is_usual: bool = True
    """Becomes `Launch.backend_is_usual`."""
