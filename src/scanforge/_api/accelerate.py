"""The public switch that brings PyTorch's own calls here."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Iterator


@contextlib.contextmanager
def accelerate() -> Iterator[None]:
    """Within this block, in this thread, PyTorch's scans and IEEE functions run on scanforge.

    That covers cumsum, logcumsumexp, cumprod, cummax, cummin, isnan, isinf, isfinite and nextafter,
    as functions and as methods. A call that scanforge does not support stays with PyTorch.
    """
    if importlib.util.find_spec("torch") is None:
        raise ImportError("scanforge.accelerate needs PyTorch: pip install torch")
    from scanforge._libraries.torch.mode import Accelerate

    with Accelerate():
        yield
