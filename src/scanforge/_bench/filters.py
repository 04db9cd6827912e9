"""The suite of `sf.signal`. Its results are checked against products of spectra."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

import scanforge
from scanforge._bench.cases import Array, Case, Variant, shrunk
from scanforge._bench.devices.base import Device
from scanforge._bench.expectation import Check, Expectation, Several

SUITE, FUNCTION = "filters", "sosfilt"
_SHAPES = {"batch": (64, 480_000), "line": (2**25,)}
_SECTIONS: dict[Variant | None, int] = {"1 section": 1, "4 sections": 4}
# Within so many samples, a section and its inverse have both died away.
_RINGING = 4096
# The share of an array's largest element that any may be off by.
_TOLERANCE = 2**-21


def cases(size: int) -> Iterator[Case]:
    """The shapes are whole at each device's default size, but a gradient's only on a GPU."""
    for name, shape in _SHAPES.items():
        for variant in _SECTIONS:
            label, own = f"{name}, {variant}", shrunk(shape, 2 ** (size + 1))
            yield (case := Case(SUITE, FUNCTION, "float32", label, own, variant=variant))
            own = shrunk(shape, 2 ** (size - 1))
            yield replace(case, name=f"{label}, with backward", shape=own, method="gradient")


def inputs_of(device: Device, case: Case) -> list[Array]:
    """The signal, an equaliser's sections, and then any cotangent."""
    cosines = np.cos(0.05 * 3 ** np.arange(_SECTIONS[case.variant]))
    sos = [[x for r in (0.9, 0.98) for x in (1, -2 * r * cosine, r * r)] for cosine in cosines]
    count = 2 if case.method == "gradient" else 1
    x, *rest = (device.normal(case.elements, seed).reshape(case.shape) for seed in range(count))
    return [x, device.from_host(np.array(sos, np.float32)), *rest]


def our_call(x: Array, sos: Array) -> Array:
    return scanforge.signal.sosfilt(sos, x)


def expectation(device: Device, case: Case, inputs: Sequence[Array]) -> Check:
    xp, (x, sos, *cotangents), length = device.wide_xp, map(device.widen, inputs), case.shape[-1]
    unit = 1 << (length + _RINGING).bit_length() - 4
    size = math.ceil((length + _RINGING) / unit) * unit

    def expect(values: Array) -> Expectation:
        return Expectation(device, values, _TOLERANCE * abs(values).max() * xp.ones_like(values))

    def spectrum(line: Array) -> Array:
        return xp.fft.rfft(line, size)

    polynomials = sos.reshape(-1, 3)
    response: Array = math.prod(spectrum(row[:3]) / spectrum(row[3:]) for row in sos)
    result = spectrum(x) * response
    if not cotangents:
        return expect(xp.fft.irfft(result, size)[..., :length])
    weights = spectrum(cotangents[0])
    of_x = xp.fft.irfft(weights * response.conj(), size)[..., :length]
    # The derivative by a coefficient is the result, divided by its polynomial and delayed.
    products = (weights.conj() * result).reshape(-1, size // 2 + 1).sum(0)
    of_sos = [
        (-1) ** place * xp.fft.irfft(products / spectrum(row), size)[[0, -1, -2]]
        for place, row in enumerate(polynomials)
    ]
    return Several({"x": expect(of_x), "sos": expect(xp.stack(of_sos).reshape(-1, 6))})
