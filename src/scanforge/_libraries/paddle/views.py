"""Paddle's types, and views of its tensors. Paddle lacks even these for some of its own types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import paddle

from scanforge._dtypes import BY_NAME, DType
from scanforge._engine.arrays import Array

THEIRS: dict[DType, Any] = {
    dtype: getattr(paddle.dtype, name.upper())
    for name, dtype in BY_NAME.items()
    if hasattr(paddle.dtype, name.upper())
}
OURS: dict[object, DType] = {theirs: dtype for dtype, theirs in THEIRS.items()}
# Paddle has hardly a kernel for these types, and most of its functions read uint16 as bfloat16.
SIGNED = {THEIRS[BY_NAME[f"uint{n}"]]: THEIRS[BY_NAME[f"int{n}"]] for n in (16, 32, 64)}

reinterpreted: Callable[[Array, Any], Array] = paddle._C_ops.view_dtype


def as_signed(move: Callable[..., Array], *arrays: Array) -> Array:
    """`move` of arrays of one type. Those of a type without kernels are copied first."""
    signed = SIGNED.get(arrays[0].dtype)
    if signed is None:
        return move(*arrays)
    return reinterpreted(move(*(paddle._C_ops.cast(x, signed) for x in arrays)), arrays[0].dtype)


def reshaped(array: Array, shape: Sequence[int]) -> Array:
    """A view if `array` is dense, so that it can be written through."""
    if array.dtype not in SIGNED or 0 in shape or not array.is_contiguous():
        return as_signed(lambda x: x.reshape(list(shape)), array)
    view = paddle.Tensor()
    array._share_buffer_to(view)
    view.get_tensor()._set_dims(list(shape))
    return view


def restrided(array: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """A view that starts where `array` does. The strides are in elements."""
    return array.as_strided(list(shape), list(strides), array.offset)
