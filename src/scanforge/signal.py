"""SciPy's recursive filters, with gradients, on every array library and device."""

from scanforge._filters import lfilter, sosfilt

__all__ = ["lfilter", "sosfilt"]
