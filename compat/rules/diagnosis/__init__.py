"""What a trial load and a recorded run ask about a runtime's output."""

from ...diagnosis.marks import READY
from ...diagnosis.symptoms import Finder, fatal
from ...model import Timeline


def shows_ready(text: str) -> bool:
    """Tell whether a piece of a log shows that the model has loaded."""
    return READY.first(text) is not None


def code_of(error: str, upstream: Timeline) -> str:
    """Name the cause that a loader's error stands for."""
    sighting = Finder([upstream]).first(fatal(upstream), error)
    if sighting is None:
        return "runtime-refused"
    return sighting.symptom.code
