"""The checks: from a model's facts, a build's capabilities and a launch to findings.

Each topic has a file of rules, registry.py lists them, and engine/ runs them. Rules read no files, and hold
no build numbers.
"""

from .base import RuleContext
from .engine.evaluator import Evaluator, load_common_facts

__all__ = ["Evaluator", "RuleContext", "load_common_facts"]
