"""(facts, launch) to bytes per device. Pure."""

from .estimate import Estimator
from .fitting import Fit, fit_of, fitted, solutions
from .placement import Part
from .settings import CACHE_TYPES, unknown_cache_types, uses_flash

__all__ = [
    "CACHE_TYPES",
    "Estimator",
    "Fit",
    "Part",
    "fit_of",
    "fitted",
    "solutions",
    "unknown_cache_types",
    "uses_flash",
]
