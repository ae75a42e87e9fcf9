"""(facts, launch) to bytes per device. Pure."""

from .estimate import Estimator
from .fitting import Fit, fit_of, fitted, solutions
from .placement import Part
from .settings import CACHE_TYPES, Settings, usual_flash

__all__ = [
    "CACHE_TYPES",
    "Estimator",
    "Fit",
    "Part",
    "Settings",
    "fit_of",
    "fitted",
    "solutions",
    "usual_flash",
]
