"""(facts, launch) to bytes per device. Pure."""

from .estimate import Estimator, Part
from .fitting import Fit, fit_of, fitted, solutions
from .settings import CACHE_TYPES, Settings

__all__ = ["CACHE_TYPES", "Estimator", "Fit", "Part", "Settings", "fit_of", "fitted", "solutions"]
