"""What each function must return on the benchmark's inputs, computed in 64 bits without scanforge.

The inputs are of order 1, so the textbook formulas are safe. The code runs on NumPy and PyTorch.
"""

from __future__ import annotations

import functools
import math

import ml_dtypes
import numpy as np

from scanforge._bench.cases import Array, Case
from scanforge._bench.devices.base import Device
from scanforge._bench.expectation import Expectation
from scanforge._dtypes import BY_NAME

# The share of the running sum of magnitudes that cumsum may be off by, by the bits of the result.
_SUM_ERROR = {16: 2.0**-18, 32: 2.0**-36, 64: 2.0**-40}
# A plain float64 sum of many exponentials is itself no better than this.
_OWN_ERROR = 2.0**-36


def cumsum(device: Device, case: Case, x: Array) -> Expectation:
    x = device.widen(x)
    sums = _running_sum(device, case, x)
    if not BY_NAME[case.dtype].is_inexact:
        return Expectation(device, sums)
    bits, eps, tiny = _precision(case)
    magnitudes = _running_sum(device, case, abs(x))
    return Expectation(device, sums, eps * abs(sums) + _SUM_ERROR[bits] * magnitudes + tiny)


def logcumsumexp(device: Device, case: Case, x: Array) -> Expectation:
    xp = device.wide_xp
    x = device.widen(x)
    terms = xp.exp(x)
    sums = _running_sum(device, case, terms)
    size = abs(sums)
    with np.errstate(divide="ignore"):
        values = xp.log(size)
    bits, eps, _ = _precision(case)
    scale = xp.clip(abs(values), max(1.0, float(abs(x).max())), None)
    tolerance = (1 if bits == 16 else 16) * eps * xp.where(size > 0, scale, 0.0) + _OWN_ERROR
    if BY_NAME[case.dtype].kind != "complex":
        return Expectation(device, values, tolerance)
    cancellation = _running_sum(device, case, abs(terms)) / xp.where(size > 0, size, 1.0)
    values = values + 1j * xp.angle(sums)
    return Expectation(device, values, 2 * tolerance * cancellation, phase_wraps=True)


def logcumsumexp_gradient(device: Device, case: Case, x: Array, cotangent: Array) -> Expectation:
    """In PyTorch's convention, which conjugates."""
    terms = device.wide_xp.exp(device.widen(x).conj())
    sums = _running_sum(device, case, terms)
    shares = device.widen(cotangent) / sums
    gradient = terms * _running_sum(device, case, shares, backward=True)
    cancellation = _running_sum(device, case, abs(terms)) / abs(sums)
    scale = abs(terms) * _running_sum(device, case, abs(shares) * cancellation, backward=True)
    _, eps, tiny = _precision(case)
    return Expectation(device, gradient, math.sqrt(eps) * scale + tiny)


def predicate(device: Device, case: Case, x: Array) -> Expectation:
    return Expectation(device, 1 * getattr(device.wide_xp, case.function)(device.widen(x)))


def all_finite(device: Device, case: Case, x: Array) -> Expectation:
    return Expectation(device, 1 * device.wide_xp.isfinite(device.widen(x)).all())


def nextafter(device: Device, case: Case, x: Array, toward: Array) -> Expectation:
    rank = functools.partial(_rank, device)
    start, target = rank(x), rank(toward)
    return Expectation(device, start + 1 * (target > start) - 1 * (target < start), decode=rank)


def ulp_distance(device: Device, case: Case, x: Array, y: Array) -> Expectation:
    xp = device.wide_xp
    ranks = _rank(device, x), _rank(device, y)
    distance = xp.maximum(*ranks) - xp.minimum(*ranks)
    return Expectation(device, xp.where(distance < 0, 2**63 - 1, distance))


def _running_sum(device: Device, case: Case, x: Array, *, backward: bool = False) -> Array:
    xp, options = device.wide_xp, case.keywords
    reverse = options.get("reverse", False) != backward
    # Along any other axis, the libraries' own scans can take a thousand times longer.
    lines = xp.moveaxis(x, case.axis, -1)
    sums = xp.cumsum(xp.flip(lines, (-1,)) if reverse else lines, -1)
    if options.get("exclusive"):
        sums = xp.roll(sums, 1, -1)
        sums[..., 0] = 0
    sums = xp.moveaxis(xp.flip(sums, (-1,)) if reverse else sums, -1, case.axis)
    return sums.reshape(-1).reshape(case.shape)


def _precision(case: Case) -> tuple[int, float, float]:
    """The bits, epsilon and smallest positive value of the result's real type."""
    part = BY_NAME[case.keywords.get("dtype", case.dtype)].part
    limits = ml_dtypes.finfo(np.dtype(part.name))
    return part.bits, float(limits.eps), float(limits.smallest_subnormal)


def _rank(device: Device, x: Array) -> Array:
    """Each float's signed position among all the values of its type."""
    bits = 8 * x.itemsize
    pattern = device.widen(x.view(getattr(device.xp, f"int{bits}")))
    magnitude = pattern & (2 ** (bits - 1) - 1)
    return device.wide_xp.where(pattern < 0, -magnitude, magnitude)
