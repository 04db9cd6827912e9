"""Fast, accurate and repeatable prefix scans and IEEE functions."""

from scanforge import array_api, distributed, math, signal
from scanforge._api.accelerate import accelerate
from scanforge._api.elementwise import all_finite, isfinite, isinf, isnan, nextafter, ulp_distance
from scanforge._api.loop import scan
from scanforge._api.scans import (
    associative_scan,
    cummax,
    cummin,
    cumprod,
    cumsum,
    linear_recurrence,
    logcumsumexp,
)
from scanforge._api.threads import get_num_threads, set_num_threads
from scanforge._selective_scan import selective_scan

__version__ = "0.1.0"

__all__ = [
    "accelerate",
    "all_finite",
    "array_api",
    "associative_scan",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "distributed",
    "get_num_threads",
    "isfinite",
    "isinf",
    "isnan",
    "linear_recurrence",
    "logcumsumexp",
    "math",
    "nextafter",
    "scan",
    "selective_scan",
    "set_num_threads",
    "signal",
    "ulp_distance",
]
