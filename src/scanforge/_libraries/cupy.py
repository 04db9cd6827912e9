"""CuPy arrays. Their types and promotion are NumPy's."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np
import numpy.typing as npt

from scanforge._adapters.numpy_arrays import NumPy, NumPyArrayOps
from scanforge._dtypes import BY_NAME, DType
from scanforge._engine.arrays import CACHE_SIZE, Array, Device, Spec
from scanforge._engine.scalars import numpy_dtype
from scanforge._expr.encoding import Encoding
from scanforge._layout import Shape, Strides, resized
from scanforge._tracing.dialect import Dialect

_KIND = "hip" if cupy.cuda.runtime.is_hip else "cuda"
_current_device = cupy.cuda.runtime.getDevice


@functools.lru_cache(CACHE_SIZE)
def _spec(dtype: np.dtype[Any], number: int, shape: Shape, strides: Strides) -> Spec | str:
    """An array's spec, or what is wrong with it."""
    ours = BY_NAME.get(dtype.name)
    if ours is None:
        return f"has dtype {dtype}, which is not supported; use one of {', '.join(BY_NAME)}"
    if any(size > 1 and step % ours.itemsize for size, step in zip(shape, strides, strict=True)):
        return f"has strides {strides}, which a GPU cannot use for {dtype}; pass a dense array"
    encoding = Encoding(ours, swapped=not dtype.isnative)
    return Spec(ADAPTER, Device(_KIND, number), encoding, shape, strides)


def _narrow_array(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """CuPy holds these types, but will not allocate them."""
    return cupy.ndarray(shape, dtype, cupy.cuda.alloc(math.prod(shape) * dtype.itemsize))


def _viewed(array: Array, dtype: npt.DTypeLike) -> Array:
    return cupy.ndarray(array.shape, dtype, array.data, array.strides)


def _moved(move: Callable[..., Array], *arrays: Array) -> Array:
    """`move` of arrays of one type, as their bits if CuPy has no kernels for it."""
    dtype = arrays[0].dtype
    with arrays[0].device:
        if BY_NAME[dtype.name].is_ordinary:
            return move(*arrays)
        return _viewed(move(*(_viewed(x, f"u{dtype.itemsize}") for x in arrays)), dtype)


class CuPyArrayOps(NumPyArrayOps):
    def reshape(self, array: Array, shape: Shape) -> Array:
        # Only a copy needs a kernel.
        if array.flags.c_contiguous:
            return array.reshape(shape)
        return _moved(lambda x: x.reshape(shape), array)

    def cast(self, array: Array, dtype: DType) -> Array:
        is_same = array.dtype.name == dtype.name
        return _moved(cupy.copy, array) if is_same else super().cast(array, dtype)

    def where(self, condition: Array, if_true: Array, if_false: Array | float) -> Array:
        return _moved(functools.partial(cupy.where, condition), if_true, if_false)

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        return _moved(lambda x: x.take(indices, axis), array)

    def place(self, array: Array, indices: Array, axis: int, length: int) -> Array:
        def move(x: Array) -> Array:
            placed = cupy.zeros(resized(x.shape, axis, length), x.dtype)
            placed[(slice(None),) * axis + (indices,)] = x
            return placed

        return _moved(move, array)


class CuPy(NumPy):
    name = "CuPy"

    def __init__(self) -> None:
        self.ops = CuPyArrayOps(self)
        self._dialect = Dialect(self.to_dtype, arrays=(cupy.ndarray,))

    def dialect(self) -> Dialect:
        return self._dialect

    def describe(self, array: Array, name: str) -> Spec:
        memory = array.data
        spec = _spec(array.dtype, memory.device_id, array.shape, array.strides)
        if isinstance(spec, str):
            raise TypeError(f"{name} {spec}")
        if memory.ptr % array.itemsize:
            raise TypeError(
                f"{name} is not aligned to its {array.itemsize}-byte elements, "
                f"which a GPU needs; pass {name}.copy()"
            )
        return spec

    def address(self, array: Array) -> int:
        address: int = array.data.ptr
        return address

    def allocator(
        self, shape: Shape, order: Sequence[int], dtype: DType, device: Device
    ) -> Callable[[], Array]:
        stored = tuple(shape[d] for d in order)
        construct = cupy.ndarray if dtype.is_ordinary else _narrow_array
        new = functools.partial(construct, stored, numpy_dtype(dtype))
        back = None if list(order) == sorted(order) else tuple(np.argsort(order).tolist())

        def allocate() -> Array:
            if _current_device() != device.number:
                with cupy.cuda.Device(device.number):
                    return allocate()
            return new().transpose(back) if back else new()

        return allocate

    def stream(self, device: Device) -> int:
        handle: int = cupy.cuda.get_current_stream(device.number).ptr
        return handle

    def from_host(self, values: npt.NDArray[Any], device: Device, *, exact: bool) -> Array:
        with cupy.cuda.Device(device.number):
            return cupy.asarray(values)

    def as_numpy(self, array: Array) -> npt.NDArray[Any]:
        values: npt.NDArray[Any] = array.get()
        return values

    def why_immutable(self, array: Array) -> str | None:
        return None


ADAPTER = CuPy()
