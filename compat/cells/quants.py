"""Finds the quants of one model that disagree in something that quantizing does not change."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..sources.choose import QUANT_LABEL
from ..store.packing import fingerprint
from ..util.formatting import command_line, format_list
from .models import ModelHandle

_RECIPE_MARK = r"(?i)[-._](?:i1|imat(?:rix)?)$"


class _Trait(NamedTuple):
    """Something in which quants should agree. `value` is a hash, or None if it is not known."""

    name: str
    value: str | None


class _Quant(NamedTuple):
    """What is kept of a file. A scan may hold a million."""

    ref: str
    file: str
    traits: tuple[_Trait, ...]


class Quants:
    """The files that repos and folders list, by the model of which they are quants."""

    def __init__(self) -> None:
        self._by_model: defaultdict[tuple[object, ...], dict[str, _Quant]] = defaultdict(dict)

    def add(self, model: ModelHandle) -> None:
        """Take note of a listed file.

        A repo may hold several models. Quants of one have the same dimensions, and the same name before
        their quant. In a folder, a file whose name states no quant is a model of its own.
        """
        file, summary = model.file, model.summary
        name = _model_name(file.name)
        if model.is_companion or not (file.repo or name is not None):
            return
        place = (file.repo, file.revision) if file.repo else os.path.dirname(file.ref)  # noqa: PTH120
        key = (place, name, summary.architecture, summary.block_count, summary.embedding_length)
        self._by_model[key][file.ref] = _Quant(ref=file.ref, file=file.name, traits=_traits(model))

    def warnings(self) -> Iterator[str]:
        """One for each set of files that differs from what most quants of their model have."""
        for by_ref in self._by_model.values():
            quants = list(by_ref.values())
            differences: defaultdict[tuple[_Quant, ...], dict[str, _Quant]] = defaultdict(dict)
            for traits in zip(*(quant.traits for quant in quants), strict=True):
                groups = defaultdict(list)
                for quant, trait in zip(quants, traits, strict=True):
                    if trait.value:
                        groups[trait].append(quant)
                ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
                for trait, odd in ranked[1:]:
                    _, (usual, *_) = ranked[0]
                    differences[tuple(odd)].setdefault(trait.name, usual)
            for files, usual_by_trait in differences.items():
                yield _warning(files, usual_by_trait)


def _warning(odd: tuple[_Quant, ...], usual_by_trait: dict[str, _Quant]) -> str:
    usual, *_ = usual_by_trait.values()
    first, *others = odd
    files = format_list([first.ref, *(quant.file for quant in others)])
    command = command_line(["ggufcheck", "inspect", usual.ref, first.ref, "--diff"])
    return (
        f"{files} {'differ' if others else 'differs'} in {format_list(usual_by_trait)} "
        f"from another quant of the same model; `{command}` shows how."
    )


def _model_name(file_name: str) -> str | None:
    """What a file's name says before its quant, or None if it states none."""
    quant = re.search(QUANT_LABEL, file_name)
    if not quant:
        return None
    return re.sub(r"[\W_]", "", re.sub(_RECIPE_MARK, "", file_name[: quant.start()])).lower()


def _traits(model: ModelHandle) -> tuple[_Trait, ...]:
    summary = model.summary
    tokenizer = summary.tokenizer
    rope = sorted((key, value) for key, value in summary.metadata.items() if ".rope." in key)
    return (
        _Trait(name="vocabulary", value=model.vocab_digest),
        _Trait(name="vocabulary", value=fingerprint(tokenizer and tokenizer.vocab_size)),
        _Trait(name="pre-tokenizer", value=fingerprint(tokenizer and tokenizer.pre)),
        _Trait(name="chat template", value=fingerprint(summary.chat_template)),
        _Trait(name="context length", value=fingerprint(summary.context_length)),
        _Trait(name="rope settings", value=fingerprint(rope)),
    )
