"""Notes down which buffers and launches a call needs, for libraries that bring memory later."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from scanforge._backends.base import Capture
from scanforge._backends.plans import SPACING, Placed, placed
from scanforge._dtypes import DType, narrowed
from scanforge._engine import elementwise
from scanforge._engine.arrays import Array, Device, Library, Scalar, Spec
from scanforge._engine.pages import deserves_huge_pages, huge_page_step
from scanforge._expr.encoding import Encoding
from scanforge._layout import Shape, dense_strides
from scanforge._operators.elementwise import Cast


class Buffer(NamedTuple):
    """A dense array in C order."""

    shape: Shape
    dtype: DType


class Plan(NamedTuple):
    """A call's buffers and launches, as plain data."""

    results: tuple[Buffer, ...]
    # The bytes of each further buffer that the launches work in.
    spares: tuple[int, ...]
    # Their addresses are 0, then those of the inputs, the results and the spares.
    steps: tuple[Placed, ...]


def rehearse(
    call: Callable[[Library, Sequence[Array]], Sequence[Array]],
    operands: Sequence[Buffer | Scalar | None],
    device: Device,
    *,
    wide: bool,
) -> Plan:
    """`call` must return new arrays. Unless `wide`, no result has parts of 64 bits."""
    stage = _Stage(wide)
    inputs = [
        stage.allocator(x.shape, range(len(x.shape)), x.dtype, device)()
        if isinstance(x, Buffer)
        else x
        for x in operands
    ]
    given = list(stage.arrays)
    results = [stage.in_available_type(result) for result in call(stage, inputs)]
    spares = [array for array in stage.arrays if array not in given and array not in results]
    assert len(given) + len(results) + len(spares) == len(stage.arrays)
    ordered = itertools.chain([0], (array.address for array in (*given, *results, *spares)))
    places = {address // SPACING: place for place, address in enumerate(ordered)}
    stage.capture.steps[:0] = [
        (huge_page_step(array.bytes), (array.address,))
        for array in (*results, *spares)
        if device.kind == "cpu" and deserves_huge_pages(array.bytes)
    ]
    return Plan(
        tuple(Buffer(array.spec.shape, array.spec.dtype) for array in results),
        tuple(array.bytes for array in spares),
        placed(stage.capture, places),
    )


@dataclass(frozen=True, eq=False)
class _StandIn:
    spec: Spec
    address: int

    @property
    def bytes(self) -> int:
        return self.spec.size * self.spec.dtype.itemsize

    def __getitem__(self, part: slice) -> _StandIn:
        (size,), (stride,) = self.spec.shape, self.spec.strides
        kept = range(size)[part]
        spec = replace(self.spec, shape=(len(kept),), strides=(stride * kept.step,))
        return _StandIn(spec, self.address + kept.start * stride)


class _Stage(Library):
    name = "stand-in"
    scanned_scalar_shape = (1,)

    def __init__(self, wide: bool):
        self._wide = wide
        self.arrays: list[_StandIn] = []
        self.capture = Capture()

    def describe(self, array: _StandIn, name: str) -> Spec:
        return array.spec

    def address(self, array: _StandIn) -> int:
        return array.address

    def allocator(
        self, shape: Shape, order: Sequence[int], dtype: DType, device: Device
    ) -> Callable[[], _StandIn]:
        assert list(order) == sorted(order), "inputs in C order give results in C order"
        strides = dense_strides(shape, order, dtype.itemsize)
        spec = Spec(self, device, Encoding(dtype), shape, strides)

        def allocate() -> _StandIn:
            self.arrays.append(_StandIn(spec, (len(self.arrays) + 1) * SPACING))
            return self.arrays[-1]

        return allocate

    def stream(self, device: Device) -> int:
        return self.capture

    def available(self, dtype: DType) -> DType:
        return dtype if self._wide else narrowed(dtype)

    def in_available_type(self, array: _StandIn) -> _StandIn:
        dtype = self.available(array.spec.dtype)
        if dtype is not array.spec.dtype:
            array = elementwise.apply(Cast(dtype), dtype, [self.argument(array)])
        return array
