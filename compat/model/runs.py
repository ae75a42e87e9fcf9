"""What became of launches that were really started."""

from typing import Literal, NamedTuple

RunOutcome = Literal["worked", "failed", "skipped", "unknown"]


class Prediction(NamedTuple):
    """A launch, and what ggufcheck expected of it. The fields are columns of the table `run`."""

    origin: str
    """The ref that the model was read by."""
    runtime: str
    flags: str
    """The launch in words, as in the view `checks`."""
    settings: str
    """The flags that bear on the outcome, in one spelling and order."""
    program: str
    """The kind of program, as in `Command.kind`. It is empty if none was named."""
    predicted: str | None
    """The verdict, or None if the launch was not checked."""
    identity: str | None = None
    """A hash of the model's content, or None if it could not be read."""
    companions: str | None = None
    """A hash of the content of the other files that the flags name."""
    build: int | None = None
    """The build of llama.cpp, if the runtime is one."""
    backend: str | None = None


class Ending(NamedTuple):
    """How a command ended."""

    status: int
    """As a shell reports it: 128 + n for the signal n."""
    was_stopped: bool
    """Whether it was asked to stop, as by Ctrl-C or SIGTERM."""


class Observation(NamedTuple):
    """What a run showed. The fields are columns of the table `run`."""

    outcome: RunOutcome
    code: str | None = None
    """The diagnosed cause of a failure."""
    exit_status: int | None = None
    """As a shell reports it. None for a log, and for a command that was not started or has not ended."""
    incidental: bool = False
    """Whether it failed for a reason that is not in its settings, such as a port that was taken."""


class Run(NamedTuple):
    """A recorded run."""

    prediction: Prediction
    observation: Observation
    recorded_at: str
