"""The Python API, and the only place where the parts meet."""

from ..rules import EXPLANATIONS
from .checking import check, inspect
from .places import default_database
from .tables import diff_runtimes, list_runtimes, show_runtime, supports
from .updating import add_runtime, remove_runtime, update_table

__all__ = [
    "EXPLANATIONS",
    "add_runtime",
    "check",
    "default_database",
    "diff_runtimes",
    "inspect",
    "list_runtimes",
    "remove_runtime",
    "show_runtime",
    "supports",
    "update_table",
]
