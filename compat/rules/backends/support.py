"""Asks the support table what one GPU back end of one build can compute."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...results import Finding
from ...table.backends import BACKEND_TITLES, CPU
from ...table.capabilities import Capabilities
from ...table.formulas import formula
from ..base import RuleContext

LOADER = "backends/loader"

_TRAITS = {
    "GGML_CUDA_FA_ALL_QUANTS": "it was compiled with GGML_CUDA_FA_ALL_QUANTS, unlike llama.cpp's releases",
    "coopmat2": "the card has VK_NV_cooperative_matrix2, as only recent ones from NVIDIA do",
}
"""The compile options and cards' features that formulas name, as conditions in words."""


class Answer(NamedTuple):
    """Whether something is refused with the usual compile options and card. None if that is not known."""

    refused: bool | None
    unless: str | None = None
    """The compile option or card's feature with which it is not refused, in words."""


class _Operands(NamedTuple):
    """The values of the names in a back end's formulas."""

    values: Mapping[str, Any]
    trait: str | None = None
    """The one compile option or feature that is present."""

    def call(self, name: str, *arguments: Any) -> Any:
        """The value of an operand or of a built-in."""
        if name == "trait":
            return arguments == (self.trait,)
        if name == "among":
            value, listed = arguments
            return str(value) in listed.split()
        return self.values.get(name)


class Gpu:
    """A GPU back end, as one build has it and one launch uses it."""

    def __init__(self, backend: str, context: RuleContext, build: Capabilities) -> None:
        self.backend = backend
        self.title = BACKEND_TITLES[backend]
        self.context = context
        self.build = build

    def fact(self, name: str) -> Any:
        """One of the back end's facts, or None."""
        return self.build.get(f"backends/{self.backend}", name)

    @property
    def is_mined(self) -> bool:
        """Whether the support table tells what it computes."""
        return self.fact("refuses MUL_MAT") is not None

    def refuses(self, operation: str, **operands: Any) -> Answer:
        """Whether it declines an operation. Mirrors its `device_supports_op`."""
        return answer_of(self.fact(f"refuses {operation}") or "unknown", operands)

    def aborts(self, operation: str, **operands: Any) -> Answer:
        """Whether it lacks the kernel for an operation that it does not decline."""
        fact = self.fact(f"aborts {operation}")
        if fact is None:
            return Answer(refused=False)
        return answer_of(fact["when"], operands)

    @property
    def layers_asked_for(self) -> int | None:
        """The most layers that go on it. None is all of them."""
        launch = self.context.launch
        if launch.devices == () or (launch.split_mode == "none" and launch.main_gpu < 0):
            return 0
        count = launch.gpu_layers
        if count is None:
            if self._offloads_all_by_default():
                return None
            count = self.build.get("default", "n_gpu_layers") or 0
        if count < 0:
            return None
        return count

    def _offloads_all_by_default(self) -> bool:
        if self.context.launch.program == "bench":
            return True
        return self.backend == "metal" and self.build.has(LOADER, "metal-offloads-by-default")

    def layers(self) -> range:
        """The numbers of the layers that go on it, where the output follows the last block."""
        blocks = self.context.facts.summary.block_count or 0
        count = self.layers_asked_for
        if count is None or count > blocks:
            return range(blocks + 1)
        end = blocks
        if self.build.has("behaviour", "output-offloaded-first"):
            end += 1
        return range(end - count, end)

    def qualified(self, finding: Finding, answer: Answer) -> Finding:
        """Add to a finding what it depends on. It is then sure only for the usual options and card."""
        if answer.unless is None:
            return finding
        finding = finding._replace(message=f"{finding.message} That holds unless {answer.unless}.")
        if finding.effect == "fails" and not self.context.launch.backend_is_usual:
            return finding.doubted()
        return finding


def gpu_of(context: RuleContext, build: Capabilities) -> Gpu | None:
    """The launch's GPU back end. None if it has none, or nothing tells it."""
    backend = context.launch.backend
    if backend is None or backend == CPU:
        return None
    return Gpu(backend, context, build)


def answer_of(condition: str, operands: Mapping[str, Any]) -> Answer:
    """Evaluate the condition for a refusal."""
    evaluate = formula(condition).evaluate
    refused = evaluate(_Operands(operands), {})
    if refused is None:
        return Answer(refused=None)
    if refused:
        for trait, words in _TRAITS.items():
            if not evaluate(_Operands(operands, trait), {}):
                return Answer(refused=True, unless=words)
    return Answer(refused=bool(refused))
