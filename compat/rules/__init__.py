"""(facts, capabilities, launch) to findings. Pure, and free of build numbers."""

from .base import Case, Explanation
from .judge import Judge
from .registry import EXPLANATIONS

__all__ = ["EXPLANATIONS", "Case", "Explanation", "Judge"]
