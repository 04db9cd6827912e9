"""Input arrays. One random buffer for each operand serves every shape of its type."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from scanforge._bench import filters, prefixes
from scanforge._bench.cases import HARD_GATES, Array, Case, Contents, Shape
from scanforge._bench.devices.base import Device
from scanforge._bench.functions import FUNCTIONS
from scanforge._bench.steps.models import inputs_of
from scanforge._dtypes import BOOL, BY_NAME, INT32, INT64, DType

# Standard normal values exceed these in magnitude a quarter of the time, and once in 128 times.
_MASKED_BEYOND = 1.15
_BOUNDARY_BEYOND = 2.66
# A state then fades over about a hundred steps.
_DECAY = 1 / 64
# The product of a dozen tiny gates is then below the range of float32.
_TINY_DECAY = 10
_SHORT_SEGMENTS = (0, 1, 7, 0, 0, 1, 1, 30, 200, 1000)
_MARK_TYPES = {"where": BOOL, "segments": INT32, "offsets": INT64}


class Operand(NamedTuple):
    contents: Contents
    dtype: DType
    shape: Shape


def operands(case: Case) -> list[Operand]:
    """The arguments of the call, then its where, segments or offsets, or else its cotangent."""
    dtype = BY_NAME[case.dtype]
    found = [Operand(contents, dtype, case.shape) for contents in FUNCTIONS[case.function].operands]
    if case.keywords.get("log_a"):
        found[0] = found[0]._replace(contents="log gates")
    if case.variant in HARD_GATES:
        found[0] = found[0]._replace(contents=case.variant)
    elif case.variant == "4x4 matrices":
        found *= 16
    elif case.variant == "300 arrays":  # biases and weights, in turn
        found = [found[0]._replace(shape=case.shape[-1:]), found[0]] * 150
    elif case.variant == "initial and final":
        found.append(Operand("normal", dtype, case.shape[:-1]))
    elif case.variant == "constant gate":
        found[0] = found[0]._replace(shape=(1,))
    elif case.variant == "channel gates":
        found[0] = found[0]._replace(shape=case.shape[-1:])
    elif case.marks == "offsets":
        count = len(mixed_offsets(case.shape[case.axis or 0]))
        found.append(Operand("offsets", _MARK_TYPES["offsets"], (count,)))
    elif case.marks:
        found.append(Operand(case.marks, _MARK_TYPES[case.marks], case.shape))
    if case.method == "gradient":
        found.append(Operand("normal", dtype, case.shape))
    return found


def mixed_offsets(length: int) -> Array:
    """Empty, single and short segments around one that holds half of the line."""
    quarter = length // 4
    ends = np.cumsum(np.tile(_SHORT_SEGMENTS, quarter // sum(_SHORT_SEGMENTS) + 1))
    ends = ends[ends <= quarter]
    return np.concatenate([[0], ends, length - quarter + ends, [length]]).astype(np.int64)


class Inputs:
    def __init__(self, device: Device):
        self._device = device
        # By the operand's position.
        self._buffers: dict[int, tuple[Contents, DType, Array]] = {}

    def of(self, case: Case) -> list[Array]:
        if case.suite == filters.SUITE:
            return filters.inputs_of(self._device, case)
        if case.model:
            return inputs_of(self._device, case)
        return [self._array(case, *numbered) for numbered in enumerate(operands(case))]

    def clear(self) -> None:
        self._buffers.clear()

    def _array(self, case: Case, position: int, operand: Operand) -> Array:
        device, (contents, dtype, shape) = self._device, operand
        if contents == "offsets":
            return device.from_host(mixed_offsets(case.shape[case.axis or 0]))
        if shape != case.shape or case.variant == "300 arrays":
            return self._generate(position, contents, dtype, math.prod(shape)).reshape(shape)
        stored = _stored_shape(case)
        axis = len(shape) - 1 - (case.axis or 0) if case.view == "transposed" else case.axis or 0
        if contents == "factors" and dtype.is_inexact:
            array = device.cast(self._telescoping(stored, axis, dtype), dtype)
        else:
            array = self._buffer(position, contents, dtype, math.prod(stored)).reshape(stored)
        if contents == "segments":
            (array,) = prefixes.scan(device.xp, prefixes.add, [array], axis)
        return self._view(case, array)

    def _buffer(self, position: int, contents: Contents, dtype: DType, count: int) -> Array:
        held = self._buffers.get(position)
        if held is None or held[:2] != (contents, dtype) or len(held[2]) < count:
            held = contents, dtype, self._generate(position, contents, dtype, count)
            self._buffers[position] = held
        return held[2][:count]

    def _generate(self, seed: int, contents: Contents, dtype: DType, count: int) -> Array:
        device, xp = self._device, self._device.xp
        is_complex = dtype.kind == "complex"
        values = device.normal(2 * count if is_complex else count, seed)
        # For complex numbers only the real parts change.
        real = values[::2] if is_complex else values
        if contents == "special":
            values[3::1009] = math.nan
            values[7::1013] = math.inf
        elif contents == "positive":
            real[...] = abs(real)
        elif contents in ("gates", "log gates"):
            real[...] = -_DECAY * abs(real)
        elif contents == "zero gates":
            real[...] = xp.where(abs(real) > _BOUNDARY_BEYOND, -math.inf, -_DECAY * abs(real))
        elif contents == "tiny gates":
            real[...] = -_TINY_DECAY * abs(real)
        elif contents == "where":
            return abs(values) < _MASKED_BEYOND
        elif contents == "segments":
            return device.cast(abs(values) > _BOUNDARY_BEYOND, dtype)

        if is_complex:
            values = values.view(xp.complex64)
        elif dtype.is_minifloat and not dtype.format.is_signed:
            values = abs(values) + dtype.format.ends[0]
        elif dtype.kind == "bool":
            values = values > (-3 if contents == "factors" else 0)
        elif dtype.is_integer:
            values = device.cast(16 * (abs(values) if dtype.kind == "uint" else values), INT32)
            if contents == "factors":  # a product of odd numbers wraps, but never to zero
                values |= 1
        return device.cast(xp.exp(values) if contents in ("gates", *HARD_GATES) else values, dtype)

    def _telescoping(self, shape: Shape, axis: int, dtype: DType) -> Array:
        """Factors whose every product along the axis is exact and between 1/2 and 2 in size."""
        xp = self._device.xp
        noise = self._device.normal(math.prod(shape), 0).reshape(shape)
        ones = xp.ones_like(noise)
        products = xp.where(noise < 0, -ones, ones) * xp.where(abs(noise) > 1, 2 * ones, ones)
        factors = products / prefixes.shifted(xp, products, axis, 1)
        if dtype.kind == "complex":
            return xp.where(abs(noise) < 0.5, 1j * factors, factors + 0j)
        return factors

    def _view(self, case: Case, stored: Array) -> Array:
        if case.view == "transposed":
            axes = tuple(range(stored.ndim))
            return self._device.xp.moveaxis(stored, axes, axes[::-1])
        if case.view == "cropped":
            return stored[..., 1:-2]
        return stored[::2] if case.view == "stepped" else stored


def _stored_shape(case: Case) -> Shape:
    shape = case.shape
    return {
        "dense": shape,
        "transposed": shape[::-1],
        "cropped": (*shape[:-1], shape[-1] + 3),
        "stepped": (2 * shape[0], *shape[1:]),
    }[case.view]
