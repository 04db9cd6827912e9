"""Fast, accurate and repeatable prefix scans and IEEE functions."""

import importlib as _importlib
import typing as _typing

from scanforge import _first_use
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

# The rest is imported on first use. With the tracer, it takes longer than all of the above.
if _typing.TYPE_CHECKING:
    from scanforge import array_api, distributed, math, signal
    from scanforge._api.accelerate import accelerate
    from scanforge._api.elementwise import (
        all_finite,
        isfinite,
        isinf,
        isnan,
        nextafter,
        ulp_distance,
    )
    from scanforge._api.loop import scan
    from scanforge._selective_scan import selective_scan
else:
    _IEEE = ("all_finite", "isfinite", "isinf", "isnan", "nextafter", "ulp_distance")
    _MODULES = {
        **{name: name for name in ("array_api", "distributed", "math", "signal")},
        **dict.fromkeys(_IEEE, "_api.elementwise"),
        "accelerate": "_api.accelerate",
        "scan": "_api.loop",
        "selective_scan": "_selective_scan",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with _first_use.lock:
            module = _importlib.import_module(f"{__name__}.{_MODULES[name]}")
        return globals().setdefault(name, getattr(module, name, module))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
