"""What each finding's code means, as written in data/findings.json."""

from typing import NamedTuple

from ..util.files import read_knowledge


class Explanation(NamedTuple):
    """What `ggufcheck explain` says about a finding's code."""

    code: str
    what: str
    why: str
    fix: str


EXPLANATIONS = {entry["code"]: Explanation(**entry) for entry in read_knowledge("findings.json")}
