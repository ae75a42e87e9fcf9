"""Stands in for a model that is not read, so that the rules can judge its flags and its launch file."""

import re
from contextlib import AbstractContextManager
from typing import Any

from ..errors import InputError
from ..header.extract import extract
from ..header.facts import Facts
from ..header.records import Header, Shard, Stream
from ..launch.command import ModelArgument
from ..results import Finding, Result
from ..sources.records import File
from .models import ModelHandle

_NOT_READ = "The models, their memory, and the other files that the flags name: they were not read."
_UNREADABLE = Finding(code="model-not-read", effect="unknown", message="The model could not be read.")


class UnreadModel(ModelHandle):
    """A model of which only the name is known. Nothing of it is stored."""

    def __init__(self, argument: ModelArgument) -> None:
        ref = str(argument.path or "-")
        if argument.repo:
            ref = f"hf:{argument.repo}" + (f"/{ref}" if argument.path else f":{argument.tag or 'latest'}")
        *_, name = re.split(r"[/\\]", ref.rstrip("/\\"))
        self.file = File(ref=ref, name=name, open=_refuse_to_open, remote=False)
        self.content_key = self.headers = self.stored = None
        self._wants_exact = False
        header = Header(version=3, big_endian=False, metadata={}, repeated_keys=(), tensors=(), length=0)
        empty = extract([Shard(name=name, size=None, header=header)], {}, {}, ref)
        self._facts = Facts(empty.summary._replace(kind="unread"), header, empty.shards, {})

    def read(self, share: object = None, on_architecture: object = None) -> Facts:
        """Return facts that say nothing."""
        return self._facts

    def save(self, *checks: Any, **ranges: Any) -> None:
        """Store nothing."""


def _refuse_to_open() -> AbstractContextManager[Stream]:
    raise InputError("unreadable", "The model is not to be read.")


def without_model(result: Result, *, was_wanted: bool) -> Result:
    """Take out of a result what only a model could tell. If that `was_wanted`, only a failure is certain."""
    unchecked = (*result.runtime.notes, _NOT_READ)
    result = result._replace(loads_on=(), loads_on_releases=None, mtp_drafting=None, unchecked=unchecked)
    if was_wanted and result.verdict != "fails":
        return result._replace(findings=(*result.findings, _UNREADABLE))
    return result
