"""What each function must return on the benchmark's inputs, computed in 64 bits without scanforge.

The inputs are of order 1, so the textbook formulas are safe. The code runs on NumPy and PyTorch.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import replace

import ml_dtypes
import numpy as np

from scanforge._bench import prefixes
from scanforge._bench.cases import Array, Case
from scanforge._bench.devices.base import Device
from scanforge._bench.expectation import Check, Expectation, Several
from scanforge._bench.lines import Lines
from scanforge._dtypes import BY_NAME

# The share of the running sum of magnitudes that cumsum may be off by, by the bits of the result.
_SUM_ERROR = {16: 2.0**-18, 32: 2.0**-36, 64: 2.0**-40}
# A plain float64 sum of many exponentials is itself no better than this.
_OWN_ERROR = 2.0**-36


def cumsum(device: Device, case: Case, x: Array, *extra: Array) -> Check:
    if case.variant != "initial and final":
        return _sums(device, case, x, *extra)
    sums, initial = _sums(device, case, x), device.widen(extra[0])[..., None]
    values = sums.values + initial
    tolerance = sums.tolerance + _precision(case)[1] * abs(initial)
    final = Expectation(device, values[..., -1], tolerance[..., -1])
    return Several({"values": Expectation(device, values, tolerance), "final": final})


def cumsum_gradient(device: Device, case: Case, x: Array, cotangent: Array) -> Expectation:
    lines, gradient = Lines(device, case), device.widen(cotangent)
    scale = abs(gradient)
    for _ in range(case.depth):
        gradient, scale = (lines.sums(terms, backward=True) for terms in (gradient, scale))
    _, eps, tiny = _precision(case)
    return Expectation(device, gradient, 2 * case.depth * eps * scale + tiny)


def _sums(device: Device, case: Case, x: Array, marks: Array | None = None) -> Expectation:
    lines = Lines(device, case, marks)
    x = device.widen(x)
    sums = lines.sums(x)
    if not BY_NAME[case.dtype].is_inexact:
        return Expectation(device, sums)
    bits, eps, tiny = _precision(case)
    return Expectation(device, sums, eps * abs(sums) + _SUM_ERROR[bits] * lines.sums(abs(x)) + tiny)


def logcumsumexp(device: Device, case: Case, x: Array, marks: Array | None = None) -> Expectation:
    xp, lines = device.wide_xp, Lines(device, case, marks)
    x = device.widen(x)
    terms = xp.exp(x)
    sums = lines.sums(terms)
    size = abs(sums)
    with np.errstate(divide="ignore"):
        values = xp.log(size)
    bits, eps, _ = _precision(case)
    scale = xp.clip(abs(values), max(1.0, float(abs(x).max())), None)
    tolerance = (1 if bits == 16 else 16) * eps * xp.where(size > 0, scale, 0.0) + _OWN_ERROR
    if BY_NAME[case.dtype].kind != "complex":
        return Expectation(device, values, tolerance, is_logarithm=True)
    tolerance *= 2 * lines.sums(xp.exp(x.real)) / xp.where(size > 0, size, 1.0)
    values = values + 1j * xp.angle(sums)
    return Expectation(device, values, tolerance, is_logarithm=True, phase_wraps=True)


def logcumsumexp_gradient(device: Device, case: Case, x: Array, cotangent: Array) -> Expectation:
    """In PyTorch's convention, which conjugates."""
    lines = Lines(device, case)
    terms = device.wide_xp.exp(device.widen(x).conj())
    sums = lines.sums(terms)
    shares = device.widen(cotangent) / sums
    gradient = terms * lines.sums(shares, backward=True)
    cancellation = lines.sums(abs(terms)) / abs(sums)
    scale = abs(terms) * lines.sums(abs(shares) * cancellation, backward=True)
    _, eps, tiny = _precision(case)
    return Expectation(device, gradient, math.sqrt(eps) * scale + tiny)


def cumprod(device: Device, case: Case, x: Array) -> Expectation:
    """Exact on the benchmark's factors. On long lines the error bound would let anything pass."""
    return Expectation(device, Lines(device, case).products(device.widen(x)))


def extreme(device: Device, case: Case, x: Array) -> Check:
    xp, lines = device.wide_xp, Lines(device, case)
    absorb = prefixes.keep_extreme(xp, operator.gt if case.function == "cummax" else operator.lt)
    x = device.widen(x)
    if case.keywords.get("return_indices"):
        values, indices = lines.scan(absorb, [x, lines.positions()])
        parts = {"values": Expectation(device, values), "indices": Expectation(device, indices)}
        return Several(parts)
    (values,) = lines.scan(absorb, [x])
    if case.keywords.get("exclusive"):
        lowest, highest = _range(case)
        values = lines.previous(values, lowest if case.function == "cummax" else highest)
    return Expectation(device, values)


def linear_recurrence(
    device: Device, case: Case, a: Array, b: Array, marks: Array | None = None
) -> Expectation:
    lines = Lines(device, case, marks)
    a, b = _gates(device, case, a), device.widen(b)
    states = lines.recurrence(a, b)
    # The bound weighs the term from s by t - s + 17, and a second pass by t - s + 1.
    inclusive = Lines(device, replace(case, options=_without_exclusive(case)), marks)
    gates = abs(a)
    magnitudes = inclusive.recurrence(gates, abs(b))
    weighted = inclusive.recurrence(gates, magnitudes) + 16 * magnitudes
    if case.keywords.get("exclusive"):
        weighted = lines.previous(weighted, 0)
    _, eps, tiny = _precision(case)
    state_eps = min(eps, float(np.finfo(np.float32).eps))
    factor = 4 if BY_NAME[case.dtype].kind == "complex" else 2
    return Expectation(device, states, eps * abs(states) + factor * state_eps * weighted + tiny)


def linear_recurrence_gradient(
    device: Device, case: Case, a: Array, b: Array, cotangent: Array
) -> Several:
    """In PyTorch's convention, which conjugates."""
    lines = Lines(device, case)

    def gradients(a: Array, b: Array, cotangent: Array) -> tuple[Array, Array]:
        of_b = lines.recurrence(lines.previous(a, 0, backward=True), cotangent, backward=True)
        of_a = of_b * lines.previous(lines.recurrence(a, b), 0)
        return of_a * a if case.keywords.get("log_a") else of_a, of_b

    a, b, cotangent = _gates(device, case, a), device.widen(b), device.widen(cotangent)
    values = gradients(a.conj(), b.conj(), cotangent)
    scales = gradients(abs(a), abs(b), abs(cotangent))
    _, eps, tiny = _precision(case)
    return Several(
        {
            f"gradient of {name}": Expectation(device, value, math.sqrt(eps) * scale + tiny)
            for name, value, scale in zip("ab", values, scales, strict=True)
        }
    )


def predicate(device: Device, case: Case, x: Array) -> Expectation:
    return Expectation(device, 1 * getattr(device.wide_xp, case.function)(device.widen(x)))


def all_finite(device: Device, case: Case, *arrays: Array) -> Expectation:
    each = (device.wide_xp.isfinite(device.widen(x)).all() for x in arrays)
    return Expectation(device, 1 * functools.reduce(operator.and_, each))


def nextafter(device: Device, case: Case, x: Array, toward: Array) -> Expectation:
    rank = functools.partial(_rank, device)
    start, target = rank(x), rank(toward)
    return Expectation(device, start + 1 * (target > start) - 1 * (target < start), decode=rank)


def ulp_distance(device: Device, case: Case, x: Array, y: Array) -> Expectation:
    xp = device.wide_xp
    ranks = _rank(device, x), _rank(device, y)
    distance = xp.maximum(*ranks) - xp.minimum(*ranks)
    return Expectation(device, xp.where(distance < 0, 2**63 - 1, distance))


def _gates(device: Device, case: Case, a: Array) -> Array:
    return device.wide_xp.exp(device.widen(a)) if case.keywords.get("log_a") else device.widen(a)


def _without_exclusive(case: Case) -> tuple[tuple[str, str | bool], ...]:
    return tuple(option for option in case.options if option[0] != "exclusive")


def _range(case: Case) -> tuple[float, float]:
    """The lowest and highest value of the type, as they look when widened."""
    dtype = BY_NAME[case.dtype]
    if dtype.is_integer:
        limits = np.iinfo(case.dtype)
        return limits.min, -1 if case.dtype == "uint64" else limits.max
    return (0, 1) if dtype.kind == "bool" else dtype.format.ends


def _precision(case: Case) -> tuple[int, float, float]:
    """The bits, epsilon and smallest positive value of the result's real type."""
    part = BY_NAME[case.keywords.get("dtype", case.dtype)].part
    limits = ml_dtypes.finfo(np.dtype(part.name))
    return part.bits, float(limits.eps), float(limits.smallest_subnormal)


def _rank(device: Device, x: Array) -> Array:
    """Each float's signed position among all the values of its type."""
    format = BY_NAME[str(x.dtype).removeprefix("torch.")].format
    pattern = device.widen(x.view(getattr(device.xp, f"int{8 * x.itemsize}")))
    magnitude = pattern & (2 ** (format.bits - format.is_signed) - 1)
    if not format.is_signed:
        return magnitude
    return device.wide_xp.where(pattern == magnitude, magnitude, -magnitude)
