"""JAX arrays. Their memory is seen only inside compiled programs: see `ffi.py`."""

from __future__ import annotations

import functools
import warnings
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from scanforge._adapters.base import Adapter
from scanforge._adapters.numpy_arrays import NUMPY
from scanforge._dtypes import BY_NAME, FLOAT64, DType, narrowed
from scanforge._engine.arrays import CACHE_SIZE, UNPLACED, Array, Device, Spec
from scanforge._engine.scalars import converted, numpy_dtype
from scanforge._expr.encoding import Encoding
from scanforge._layout import dense_strides
from scanforge._libraries.jax.primitives import JaxArrayOps, has_wide_types
from scanforge._libraries.jax.tracing import JaxDialect
from scanforge._tracing.dialect import Dialect

_Tracer = jax.core.Tracer
_NAMED = {name: dtype for name, dtype in BY_NAME.items() if hasattr(jnp, name)}


class _WeakSpec(Spec):
    """Of what began as a Python number, and so yields to the other operand's type."""


@functools.lru_cache(CACHE_SIZE)
def _spec(type: Any, sharding: Any, wide: bool) -> Spec | str:
    """An array's spec, or what is wrong with it."""
    if not isinstance(type, jax.core.ShapedArray):
        return f"is a {type}; pass an array"
    dtype = BY_NAME.get(type.dtype.name)
    if dtype is None:
        return f"has dtype {type.dtype}, which is not supported; use one of {', '.join(_NAMED)}"
    if not all(isinstance(size, int) for size in type.shape):
        return f"has the symbolic shape {type.shape}; trace the call with fixed sizes"
    device = UNPLACED
    if sharding is not None and sharding.num_devices == 1:
        (own,) = sharding.device_set
        device = Device(own.platform, own.id)
    dtype = dtype if wide else narrowed(dtype)
    strides = dense_strides(type.shape, range(len(type.shape)), dtype.itemsize)
    return (_WeakSpec if type.weak_type else Spec)(
        JAX, device, Encoding(dtype), type.shape, strides
    )


class Jax(Adapter):
    name = "JAX"
    scanned_scalar_shape = (1,)

    def __init__(self) -> None:
        self.ops = JaxArrayOps(self)
        self._dialect = JaxDialect(self.to_dtype, arrays=(jax.Array, _Tracer))

    def dialect(self) -> Dialect:
        return self._dialect

    def describe(self, array: Array, name: str) -> Spec:
        is_placed = not isinstance(array, _Tracer) and array.committed
        spec = _spec(array.aval, array.sharding if is_placed else None, has_wide_types())
        if isinstance(spec, str):
            raise TypeError(f"{name} {spec}")
        return spec

    def key(self, array: Array) -> Spec | None:
        """A compiled function serves for derivatives too."""
        try:
            return self.describe(array, "array")
        except TypeError:
            return None

    def address(self, *_: object, **__: object) -> NoReturn:
        raise AssertionError("kernels reach JAX's arrays only through `ArrayOps.apply`")

    allocator = address

    def available(self, dtype: DType) -> DType:
        return dtype if has_wide_types() else narrowed(dtype)

    def to_dtype(self, dtype: Any) -> DType | None:
        asked = NUMPY.to_dtype(dtype)
        if asked is None or asked.name not in _NAMED:
            return None
        given = self.available(asked)
        if given is not asked and not any(dtype is own for own in (int, float, complex)):
            warnings.warn(
                f"dtype {asked} becomes {given}, since JAX's jax_enable_x64 is off", stacklevel=2
            )
        return given

    def default_float(self) -> DType:
        return self.available(FLOAT64)

    def integer_sum_type(self, dtype: DType) -> DType:
        return self.available(NUMPY.integer_sum_type(dtype))

    def promote(self, a: Spec, b: Spec) -> DType | None:
        types = (numpy_dtype(a.dtype), numpy_dtype(b.dtype))
        models = (
            type.type().item() if isinstance(spec, _WeakSpec) else type
            for spec, type in zip((a, b), types, strict=True)
        )
        try:
            return BY_NAME.get(jnp.result_type(*models).name)
        except ValueError:
            return None

    def from_host(self, values: npt.NDArray[Any], device: Device, *, exact: bool) -> Array:
        held = converted(values, jax.dtypes.canonicalize_dtype(values.dtype))
        if values.dtype.kind in "iu" and (held != values).any():
            raise ValueError(
                f"{values[held != values][0]} does not fit {held.dtype}; turn on jax_enable_x64"
            )
        return jnp.asarray(held)

    def is_on_host(self, array: Array, name: str) -> bool:
        return (
            not isinstance(array, _Tracer)
            and array.is_fully_addressable
            and all(device.platform == "cpu" for device in array.devices())
        )

    def as_numpy(self, array: Array) -> npt.NDArray[Any]:
        return np.asarray(array)

    def why_immutable(self, array: Array) -> str | None:
        return "a JAX array, which is immutable"


ADAPTER = JAX = Jax()
