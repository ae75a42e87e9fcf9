"""Estimates the bytes that a launch needs on each device. Reads no file, and runs no program."""

from .estimate import Estimator, SizedCompanions
from .settings import CACHE_TYPES, cache_type, is_quantised, unknown_cache_types, uses_flash
from .sized_model import Refusals, SizedModel

__all__ = [
    "CACHE_TYPES",
    "Estimator",
    "Refusals",
    "SizedCompanions",
    "SizedModel",
    "cache_type",
    "is_quantised",
    "unknown_cache_types",
    "uses_flash",
]
