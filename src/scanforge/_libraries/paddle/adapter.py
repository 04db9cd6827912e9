"""Paddle tensors, in dynamic mode."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy.typing as npt
import paddle

from scanforge._adapters.base import Adapter
from scanforge._adapters.numpy_arrays import NUMPY
from scanforge._dtypes import BY_NAME, COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT64, DType
from scanforge._engine.arrays import CACHE_SIZE, CPU, Array, Device, Spec
from scanforge._engine.pages import on_huge_pages
from scanforge._engine.scalars import converted, numpy_dtype
from scanforge._expr.encoding import Encoding
from scanforge._layout import Shape, dense_strides
from scanforge._libraries.paddle.autograd import PaddleArrayOps
from scanforge._libraries.paddle.tracing import dialect
from scanforge._libraries.paddle.views import OURS, SIGNED, THEIRS, reinterpreted, restrided
from scanforge._tracing.dialect import Dialect


def _place(device: Device) -> Any:
    return paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(device.number)


def _device(place: Any) -> Device | None:
    if place.is_gpu_place():
        return Device("hip" if paddle.is_compiled_with_rocm() else "cuda", place.gpu_device_id())
    return CPU if place.is_cpu_place() else None


@functools.lru_cache(CACHE_SIZE)
def _spec(dtype: Any, place: Any, shape: Shape, strides: Shape) -> Spec | str:
    """A tensor's spec, or what is wrong with it."""
    ours, device = OURS.get(dtype), _device(place)
    if ours is None:
        return f"has dtype {dtype}, which is not supported; use bool or a type of number"
    if device is None:
        return f"is at {place}, but must be initialised, and on the cpu or a gpu"
    return Spec(PADDLE, device, Encoding(ours), shape, tuple(s * ours.itemsize for s in strides))


class Paddle(Adapter):
    name = "Paddle"
    scanned_scalar_shape = (1,)
    axis_keeps_scalar = True

    def __init__(self) -> None:
        self.ops = PaddleArrayOps(self)

    def dialect(self) -> Dialect:
        return dialect(self.to_dtype, self.default_float())

    def describe(self, array: Array, name: str) -> Spec:
        if not (isinstance(array, paddle.Tensor) and paddle.in_dynamic_mode()):
            raise TypeError(
                f"{name} cannot be used here while a static Paddle program is built; make the "
                "call in dynamic mode, or under paddle.jit.to_static with full_graph=False"
            )
        if not array.is_dense():
            kind = "distributed" if array.is_dist() else "sparse or cleared"
            raise TypeError(f"{name} is a {kind} tensor; pass a dense, local one")
        spec = _spec(array.dtype, array.place, tuple(array.shape), tuple(array.strides))
        if isinstance(spec, str):
            raise TypeError(f"{name} {spec}")
        return spec

    def address(self, array: Array) -> int:
        address: int = array.data_ptr()
        if not address and 0 not in array.shape:
            raise TypeError("a tensor has no memory behind it; pass an initialised one")
        return address

    def allocator(
        self, shape: Shape, order: Sequence[int], dtype: DType, device: Device
    ) -> Callable[[], Array]:
        theirs = THEIRS[dtype]
        if theirs in SIGNED:
            signed = self.allocator(shape, order, OURS[SIGNED[theirs]], device)
            return lambda: reinterpreted(signed(), theirs)
        # `paddle.empty` takes three times as long.
        allocate: Callable[[], Array]
        allocate = functools.partial(paddle._C_ops.empty, list(shape), theirs, _place(device))
        if device == CPU:
            allocate = on_huge_pages(allocate, self.address, math.prod(shape) * dtype.itemsize)
        spread = [dimension for dimension in order if shape[dimension] > 1]
        if spread == sorted(spread) or 0 in shape:
            return allocate
        strides = dense_strides(shape, order, 1)
        return lambda: restrided(allocate(), shape, strides)

    def stream(self, device: Device) -> int:
        return 0 if device == CPU else paddle.base.libpaddle._get_current_raw_stream(device.number)

    def to_dtype(self, dtype: Any) -> DType | None:
        if isinstance(dtype, paddle.dtype):
            return OURS.get(dtype)
        ours = NUMPY.to_dtype(dtype)  # Paddle takes NumPy's types too
        return ours if ours in THEIRS else None

    def default_float(self) -> DType:
        name = paddle.get_default_dtype()
        return BY_NAME["bfloat16" if name == "uint16" else name]

    def integer_sum_type(self, dtype: DType) -> DType:
        return INT64

    def promote(self, a: Spec, b: Spec) -> DType | None:
        """Paddle's rules. Where it refuses to mix an integer with a float, the float's type."""
        inexact = [spec.dtype for spec in (a, b) if spec.dtype.is_inexact]
        if len(inexact) < 2:
            return inexact[0] if inexact else None
        if a.dtype.kind == b.dtype.kind and bool(a.shape) != bool(b.shape):
            return a.dtype if a.shape else b.dtype
        is_double = FLOAT64 in (a.dtype.part, b.dtype.part)
        if "complex" in (a.dtype.kind, b.dtype.kind):
            return COMPLEX128 if is_double else COMPLEX64
        return a.dtype if a.dtype is b.dtype else FLOAT64 if is_double else FLOAT32

    def from_host(self, values: npt.NDArray[Any], device: Device, *, exact: bool) -> Array:
        dtype = BY_NAME[values.dtype.name]
        if dtype not in THEIRS:
            raise TypeError(f"Paddle has no {dtype}; pass Python numbers or a tensor")
        if dtype in (FLOAT64, COMPLEX128) and not exact and self.default_float() is not FLOAT64:
            dtype = self.default_float() if dtype is FLOAT64 else COMPLEX64
        values = converted(values, numpy_dtype(dtype))
        if dtype.kind == "complex":
            return paddle.to_tensor(values, place=_place(device))
        bits = paddle.to_tensor(values.view(f"int{dtype.bits}"), place=_place(device))
        return reinterpreted(bits, THEIRS[dtype])

    def index(self, array: Array) -> int:
        """Paddle's own functions take one element of any rank."""
        return super().index(array.reshape([]) if math.prod(array.shape) == 1 else array)

    def as_numpy(self, array: Array) -> npt.NDArray[Any]:
        values: npt.NDArray[Any] = array.numpy()
        return values.view(numpy_dtype(OURS[array.dtype]))

    def why_immutable(self, array: Array) -> str | None:
        return None

    def mark_written(self, array: Array) -> None:
        array._bump_inplace_version()


ADAPTER = PADDLE = Paddle()
