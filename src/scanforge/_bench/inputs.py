"""Input arrays, cut from one random buffer that serves every shape of its type."""

from __future__ import annotations

import math

from scanforge._bench.cases import Array, Case, Shape
from scanforge._bench.devices.base import Device
from scanforge._bench.functions import FUNCTIONS
from scanforge._dtypes import BY_NAME, INT32, DType


class Inputs:
    def __init__(self, device: Device):
        self._device = device
        self._contents: tuple[str, bool] | None = None
        self._buffer: Array = ()

    def of(self, case: Case) -> list[Array]:
        """The arguments of the call; for a gradient, the cotangent follows them."""
        function = FUNCTIONS[case.function]
        count = function.arity + (case.method == "gradient")
        stored = _stored_shape(case)
        length = math.prod(stored)
        contents = case.dtype, function.needs_special_values
        if contents != self._contents or len(self._buffer) < count * length:
            self.clear()
            self._buffer = self._generate(count * length, BY_NAME[case.dtype], contents[1])
            self._contents = contents
        pieces = (self._buffer[index * length : (index + 1) * length] for index in range(count))
        return [self._view(case, piece.reshape(stored)) for piece in pieces]

    def clear(self) -> None:
        self._contents, self._buffer = None, ()

    def _generate(self, count: int, dtype: DType, special_values: bool) -> Array:
        device = self._device
        values = device.normal(2 * count if dtype.kind == "complex" else count)
        if special_values:
            values[3::1009] = math.nan
            values[7::1013] = math.inf
        if dtype.kind == "complex":
            values = values.view(device.xp.complex64)
        elif dtype.kind == "bool":
            values = values > 0
        elif dtype.is_integer:
            values = device.cast(16 * (abs(values) if dtype.kind == "uint" else values), INT32)
        return device.cast(values, dtype)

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
