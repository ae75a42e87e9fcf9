"""What a runtime's command line would load."""

from collections.abc import Mapping
from typing import NamedTuple

from .command import FileView, Package
from .presets import Preset


class ModelArgument(NamedTuple):
    """A model as a command line names it."""

    path: str | None = None
    """A local path or a URL; or, with `repo`, a path in that repo."""
    repo: str | None = None
    """A repo on the hub, as OWNER/NAME."""
    tag: str | None = None
    """The quantisation to pick from the repo, such as Q4_K_M."""
    is_reference: bool = False
    """Whether `path` is a reference as `check` takes it, such as ollama:NAME or a folder."""


class Invocation(NamedTuple):
    """A parsed command line."""

    program: str
    """The runtime's program as it was typed, without any wrapper such as `nice` before it.

    It is empty if a file leaves the program open, as presets do.
    """
    kind: str
    """One of server, cli, multimodal, bench, tool, koboldcpp, ollama and llama-swap.

    It is utility for a runtime's command that runs no model, and unknown for any other program.
    """
    models: tuple[ModelArgument, ...]
    launches: tuple[tuple[str, ...], ...]
    """The flags of each launch. Only llama-bench has more than one launch.

    They are the command's own words, less those that name the model. Those of llama-bench, KoboldCpp and
    Ollama are translated into llama-server's.
    """
    environment: Mapping[str, str]
    """The environment variables that the program will have."""
    token: str | None = None
    """The hub token, if an argument gives one."""
    offline: bool = False
    """Whether the runtime is told to use only what it has already downloaded."""
    unchecked: tuple[str, ...] = ()
    """What the command asks for that cannot be checked, and why."""
    bench_words: tuple[str, ...] = ()
    """llama-bench's own arguments, of which `launches` are the translation."""
    files: FileView = FileView()
    """How the program sees the paths in `models` and `launches`."""
    image: Package | None = None
    """The image of the container in which it runs. It tells the runtime and the back end."""
    preset: Preset | None = None
    """For a model that llama-server's router starts: what the router adds to the flags."""


class Entry(NamedTuple):
    """One thing to launch: a model of a launch file or of a router, or a whole command."""

    invocation: Invocation
    name: str | None = None
    """The model's id, section or service; or else the launch file's name without its extension."""
    file: str | None = None
    """The launch file that describes it."""
    named_in: tuple[str, ...] = ()
    """The launch files that have a say in its program: that one, and those which led to it."""
