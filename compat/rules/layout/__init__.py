"""Keys, tensors and shapes: the support table's clauses for an architecture, evaluated on a header.

clauses.py and formulas.py read the table, outcome.py applies it, and findings.py words the outcome.
"""

from .caches import cache_layout, cache_parts
from .clauses import block_of
from .findings import hyperparameters, tensors
from .outline import Evaluated, input_width, outcome_of

__all__ = [
    "Evaluated",
    "block_of",
    "cache_layout",
    "cache_parts",
    "hyperparameters",
    "input_width",
    "outcome_of",
    "tensors",
]
