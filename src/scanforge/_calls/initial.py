"""Checks `initial` and identities, which must not wrap or be truncated into an integer scan."""

from __future__ import annotations

from typing import Any

import numpy as np

from scanforge._adapters import adapter_of
from scanforge._calls.arguments import PYTHON_NUMBERS, Placement
from scanforge._calls.columns import Dims, is_pandas
from scanforge._derivatives.rule import Unbatched
from scanforge._dtypes import BOOL, DType
from scanforge._engine.arrays import META, Array, Scalar, Spec
from scanforge._engine.scalars import numpy_dtype, python_number, to_scalar
from scanforge._layout import Shape, broadcasts_to


def checked_number(number: complex, name: str, dtype: DType, highest: bool | None = None) -> Scalar:
    """`highest` tells a running maximum from a minimum, and is None for any other scan."""
    _refuse_complex(isinstance(number, complex), name, dtype)
    if not dtype.is_inexact:
        number = _fitted(number.real, f"{name} is", dtype, highest)
    return to_scalar(number, dtype)


def checked_initial(
    placement: Placement,
    initial: Any,
    name: str,
    dtype: DType,
    highest: bool | None,
    shape: Shape,
    meaning: str,
    dims: Dims,
) -> Array | Scalar:
    """A number, or an array that broadcasts to `shape`, which `meaning` puts in words."""
    initial = python_number(initial)
    if isinstance(initial, PYTHON_NUMBERS):
        return checked_number(initial, name, dtype, highest)
    # The integers of a list are checked before they go to a device.
    is_placed = dtype.is_inexact or adapter_of(initial) or is_pandas(initial)
    source = placement if is_placed else Placement(())
    array, spec = source.array(initial, name, exact=True, dims=dims)
    _refuse_complex(spec.dtype.kind == "complex", name, dtype)
    if spec.dtype is not dtype and (spec.dtype.is_minifloat or dtype.is_minifloat):
        raise TypeError(f"{name} has dtype {spec.dtype}; cast it to {dtype}")
    if not broadcasts_to(spec.shape, shape):
        raise ValueError(
            f"{name} has shape {spec.shape}, which does not broadcast to {shape}, {meaning}"
        )
    if not dtype.is_inexact and spec.size:
        array = _fitted_array(source, array, spec, name, dtype, highest)
    if is_placed:
        return array
    return placement.adapter.from_host(
        array.astype(numpy_dtype(dtype)), placement.device, exact=True
    )


def _fitted(number: float, subject: str, dtype: DType, highest: bool | None) -> int:
    """A number that can never win is as good as the type's weakest."""
    low, high = dtype.bounds
    if highest is not None and (number <= low if highest else number >= high):
        return low if highest else high
    if not (low <= number <= high and number == int(number)):
        # Python refuses to print a very long integer.
        shown = number if isinstance(number, float) or abs(number) < 1e40 else "a huge number"
        raise ValueError(
            f"{subject} {shown}, which the scan's {dtype} cannot hold; "
            f"pass an integer from {low} to {high}, or a dtype that holds it"
        )
    return int(number)


def _fitted_array(
    placement: Placement, array: Array, spec: Spec, name: str, dtype: DType, highest: bool | None
) -> Array:
    own, adapter = spec.dtype, placement.adapter
    if own.is_inexact or (dtype is BOOL and own is not BOOL):
        raise TypeError(
            f"{name} has dtype {own}, but the scan is in {dtype}; "
            f"pass dtype='{own}', or cast {name} to {dtype}"
        )
    if spec.device == META or dtype.bounds[0] <= own.bounds[0] <= own.bounds[1] <= dtype.bounds[1]:
        return array
    refusal = (
        f"{name} has dtype {own}, which may not fit the scan's {dtype}, and its values cannot be "
        f"checked on a GPU, in a transform or in a Dask array; cast it to {dtype}, or pass dtype"
    )
    if not placement.can_read(array, name):
        raise TypeError(refusal)

    def fit(array: Array) -> Array:
        values = adapter.as_numpy(array)
        ends = [int(values.min()), int(values.max())]
        low, high = (_fitted(end, f"{name} holds", dtype, highest) for end in ends)
        if [low, high] == ends:
            return array
        return adapter.from_host(np.asarray(values.clip(low, high)), placement.device, exact=True)

    return adapter.ops.apply(Unbatched(fit, refusal), array)[0]


def _refuse_complex(is_complex: bool, name: str, dtype: DType) -> None:
    if is_complex and dtype.kind != "complex":
        raise TypeError(
            f"{name} is complex, but the scan is in {dtype}; pass a real {name}, or a complex dtype"
        )
