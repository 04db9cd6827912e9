"""Fast, accurate and repeatable prefix scans and IEEE functions."""

from scanforge._api.predicates import all_finite, isfinite, isinf, isnan
from scanforge._api.scans import cumsum, logcumsumexp
from scanforge._api.spacing import nextafter, ulp_distance
from scanforge._api.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "all_finite",
    "cumsum",
    "get_num_threads",
    "isfinite",
    "isinf",
    "isnan",
    "logcumsumexp",
    "nextafter",
    "set_num_threads",
    "ulp_distance",
]
