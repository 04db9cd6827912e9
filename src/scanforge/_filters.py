"""Recursive filters as steps of `scan`: the transposed direct form II, in double precision.

The operations come in SciPy's order, so a line that is walked whole has SciPy's bits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from scanforge import math
from scanforge._adapters import NUMPY, adapter_of
from scanforge._api.loop import scan
from scanforge._calls.arguments import Placement, integer
from scanforge._calls.loop.state import Portable
from scanforge._dtypes import COMPLEX128, FLOAT32, FLOAT64, DType
from scanforge._engine.arrays import Array
from scanforge._layout import Shape, broadcast_shapes, broadcasts_to, with_item, without_item
from scanforge._tracing import functions
from scanforge._tracing.functions import Operand
from scanforge._tracing.type_rules import complex_of
from scanforge._tracing.walks import MOST_NUMBERS

_Step = Callable[[Operand, Operand], tuple[Operand, Operand]]


def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filters x, so that a[0] y[t] + a[1] y[t-1] + ... = b[0] x[t] + b[1] x[t-1] + ...

    Args:
        b: The numerator. Leading dimensions broadcast against those of `x` without the axis.
        a: The denominator, likewise. Either may be NumPy's beside any library's `x`.
        x: The signal.
        axis: Where `x` has the time.
        zi: The state to start from, as `scipy.signal.lfilter_zi` makes it. It is shaped like the
            result, with max(len(a), len(b)) - 1 entries at the axis; other sizes may be 1.

    Returns:
        y, with the precision of `x`; given `zi`, (y, the final state).
    """
    call = _Call(x, axis)
    b, a = call.coefficients(b, "b", 1), call.coefficients(a, "a", 1)
    size = max(b.shape[-1], a.shape[-1])
    _check_order(size - 1)
    call.check_leading(a, "a[0]", 0)
    if zi is not None:
        zi, expected = call.state(zi), call.state_shape(size - 1)
        fits = zi.ndim in (call.x.ndim, len(expected)) and zi.shape[call.axis] == size - 1
        if not (fits and broadcasts_to(tuple(zi.shape), expected)):
            raise ValueError(f"zi must have shape {expected}, but has shape {tuple(zi.shape)}")
        zi = _moved(zi, call.axis, -1)

    def step(z: Operand, x: Operand) -> tuple[Operand, Operand]:
        top, bottom = call.lifted(b, 1, x), call.lifted(a, 1, x)
        top, bottom = [_padded(row / bottom[..., :1], size) for row in (top, bottom)]
        y, rest = top[..., 0] * x, top[..., 1:] * x[..., None]
        if size == 1:
            return z + rest, y
        z = z if z.ndim else functions.broadcast_to(z, (size - 1,))
        y, rest = z[..., 0] + y, _joined(z[..., 1:] + rest[..., :-1], rest[..., -1:])
        # Without feedback, a NaN leaves the state again.
        return rest - bottom[..., 1:] * y[..., None] if a.shape[-1] > 1 else rest, y

    final, y = call.run(step, zi)
    return y if zi is None else (y, _moved(final, -1, call.axis))


def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """Filters x by one second-order section after another.

    Args:
        sos: [sections, 6], with b0, b1, b2, a0, a1, a2 in each row. Leading dimensions broadcast
            against those of `x` without the axis. It may be NumPy's beside any library's `x`.
        x: The signal.
        axis: Where `x` has the time.
        zi: The state to start from, as `scipy.signal.sosfilt_zi` makes it. For each section it is
            shaped like the result, with 2 entries at the axis.

    Returns:
        y, with the precision of `x`; given `zi`, (y, the final state).
    """
    call = _Call(x, axis)
    sos = call.coefficients(sos, "sos", 2)
    sections = sos.shape[-2]
    if sos.shape[-1] != 6:
        raise ValueError(f"sos must be [sections, 6], but has shape {tuple(sos.shape)}")
    _check_order(2 * sections)
    call.check_leading(sos, "sos[:, 3]", 3)
    if zi is not None:
        zi, expected = call.state(zi), (sections, *call.state_shape(2))
        if tuple(zi.shape) != expected:
            raise ValueError(f"zi must have shape {expected}, but has shape {tuple(zi.shape)}")
        zi = _moved(_moved(zi, call.axis, -1), 0, -2)

    def step(z: Operand, x: Operand) -> tuple[Operand, Operand]:
        rows, states = call.lifted(sos, 2, x), []
        rows = rows / rows[..., 3:4]
        z = z if z.ndim else functions.broadcast_to(z, (sections, 2))
        for k in range(sections):
            b0, b1, b2, a1, a2 = (rows[..., k, i] for i in (0, 1, 2, 4, 5))
            y = b0 * x + z[..., k, 0]
            states.append(math.stack([b1 * x - a1 * y + z[..., k, 1], b2 * x - a2 * y], -1))
            x = y
        return math.stack(states, -2), x

    final, y = call.run(step, zi)
    return y if zi is None else (y, _moved(_moved(final, -2, 0), -1, call.axis))


class _Call:
    """What the two filters share. Its arrays are NumPy's, or else of the signal's library."""

    def __init__(self, x: Any, axis: Any):
        self._placement, self._types = Placement([("x", x)]), list[DType]()
        self.x = self._array(x, "x")
        axis, rank = integer(axis, "axis"), self.x.ndim
        if not -rank <= axis < rank:
            raise np.exceptions.AxisError(axis, rank, "x")
        # Counted from the end, since coefficients may add dimensions in front.
        self.axis = axis % rank - rank
        self._lines = without_item(tuple(self.x.shape), axis % rank)

    def coefficients(self, value: Any, name: str, rank: int) -> Array:
        """The last `rank` dimensions are those of one filter."""
        array = self._array(value, name, may_be_numpy=True)
        array = array[(None,) * (rank - array.ndim)] if array.ndim < rank else array
        shape = tuple(array.shape)
        if 0 in shape[-rank:]:
            raise ValueError(f"{name} must not be empty, but has shape {shape}")
        try:
            self._lines = broadcast_shapes(self._lines, shape[:-rank])
        except ValueError:
            raise ValueError(
                f"{name} has shape {shape}, but its leading dimensions must broadcast against "
                f"{self._lines}, the lines along the axis"
            ) from None
        return array

    def state(self, zi: Any) -> Array:
        """In the type of the final state, which holds every argument, as in SciPy."""
        zi, adapter = self._array(zi, "zi", may_be_numpy=True), self._placement.adapter
        is_double = any(dtype.part.bits == 64 for dtype in (self._float, *self._types))
        dtype = FLOAT64 if is_double else FLOAT32
        dtype = adapter.available(complex_of(dtype) if self._is_complex else dtype)
        if isinstance(zi, np.ndarray):
            return adapter.from_host(zi.astype(dtype.name), self._placement.device, exact=True)
        return zi if self._types[-1] is dtype else math.astype(zi, dtype.name)

    def state_shape(self, size: int) -> Shape:
        return with_item(self._lines, len(self._lines) + 1 + self.axis, size)

    def check_leading(self, array: Array, name: str, place: int) -> None:
        """Unless that would wait for a GPU, or a transform hides the values, and so the key."""
        adapter = adapter_of(array)
        if not adapter or not adapter.is_on_host(array, name) or adapter.key(array) is None:
            return
        if not adapter.as_numpy(array)[..., place].all():
            raise ValueError(f"{name} must not be 0")

    def lifted(self, array: Array, rank: int, x: Operand) -> Operand:
        """Coefficients as a value of the step, in double precision. `x` is any other."""
        adapter = self._placement.adapter
        if isinstance(array, np.ndarray) and adapter is not NUMPY:
            if adapter.available(FLOAT64) is not FLOAT64:
                array = _in_pieces(array, x)
            elif array.ndim == rank and not adapter.ops.traces(self.x):
                array = _by_value(array, x)
        return self._widened(functions.traced(array, [x]))

    def run(self, step: _Step, zi: Array | None) -> tuple[Array, Array]:
        dtype = complex_of(self._float) if self._is_complex else self._float

        def rounding(z: Operand, x: Operand) -> tuple[Operand, Operand]:
            z, y = step(z, self._widened(x))
            return z, functions.cast(y, dtype)

        return scan(Portable(rounding), 0.0 if zi is None else zi, self.x, self.axis)

    def _widened(self, value: Operand) -> Operand:
        return functions.cast(value, COMPLEX128 if self._is_complex else FLOAT64)

    @property
    def _float(self) -> DType:
        own = self._types[0]
        return own if own.is_inexact else self._placement.adapter.default_float()

    @property
    def _is_complex(self) -> bool:
        return any(dtype.kind == "complex" for dtype in self._types)

    def _array(self, value: Any, name: str, may_be_numpy: bool = False) -> Array:
        if hasattr(value, "__dask_graph__"):
            dtype = NUMPY.describe(np.empty(0, value.dtype), name).dtype
        else:
            is_foreign = may_be_numpy and adapter_of(value) in (None, NUMPY)
            value, spec = (Placement(()) if is_foreign else self._placement).array(value, name)
            dtype = spec.dtype
        self._types.append(dtype)
        return value


def _by_value(array: Any, x: Operand) -> Operand:
    """As numbers, which need no copy to a GPU."""
    if not array.ndim:
        return functions.traced(array, [x])
    return functions.stack([_by_value(entry, x) for entry in array])


def _in_pieces(array: npt.NDArray[Any], x: Operand) -> Operand:
    """From single precision, for a library that has no other: three pieces times a scale ** 8."""
    narrow, wide = ("complex64", COMPLEX128) if array.dtype.kind == "c" else ("float32", FLOAT64)
    exponent = np.frexp(abs(array))[1] // 8
    rest, pieces = array / np.ldexp(1.0, 8 * exponent), []
    for _ in range(3):
        pieces.append(rest.astype(narrow))
        rest = rest - pieces[-1]
    packed = np.stack([*pieces, np.ldexp(np.float32(1), exponent)], -1)
    *parts, scale = functions.unstack(functions.cast(functions.traced(packed, [x]), wide), -1)
    for _ in range(3):
        scale = scale * scale
    return sum(parts) * scale


def _check_order(order: int) -> None:
    if order > MOST_NUMBERS:
        raise ValueError(f"the filter has order {order:,}, but the limit is {MOST_NUMBERS:,}")


def _padded(row: Operand, size: int) -> Operand:
    if row.shape[-1] == size:
        return row
    zeros = functions.zeros_like(row[..., :1])
    return _joined(row, functions.broadcast_to(zeros, (*row.shape[:-1], size - row.shape[-1])))


def _joined(*parts: Operand) -> Operand:
    return functions.concatenate(parts, -1)


def _moved(array: Array, source: int, destination: int) -> Array:
    """`moveaxis`, by the one method that every library's arrays have."""
    source, destination = source % array.ndim, destination % array.ndim
    step = 1 if source < destination else -1
    for dim in range(source, destination, step):
        array = array.swapaxes(dim, dim + step)
    return array
