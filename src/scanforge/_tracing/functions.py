"""The functions of stand-ins that every library has, under NumPy's names and with its arguments.

Each is a few of the tracer's operations. At least one operand is a stand-in.
"""

from __future__ import annotations

import builtins
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from scanforge._dtypes import BOOL, DType
from scanforge._engine.scalars import converted, numpy_dtype
from scanforge._layout import Shape
from scanforge._tracing import errors
from scanforge._tracing.elementwise import FIXED_POWERS
from scanforge._tracing.errors import InvalidError, UnsupportedError
from scanforge._tracing.structure import ELLIPSIS
from scanforge._tracing.terms import PythonFlag, dimension
from scanforge._tracing.tracer import StandIn, apply, trace_of
from scanforge._tracing.type_rules import NUMPY_PROMOTION

# A stand-in, or beside one a number or an array.
Operand = Any


def operation(op: str) -> Callable[..., Operand]:
    """One that takes only operands."""
    return lambda *operands: trace_of(operands).apply(op, operands)


def power(base: Operand, exponent: Operand) -> Operand:
    is_number = isinstance(exponent, (int, float, complex, np.generic, np.ndarray))
    if is_number and not np.ndim(exponent) and not exponent.imag:
        number = float(exponent.real)
        if number in FIXED_POWERS:
            result = base._trace.apply("fixed_power", (base, exponent), (number,))
            if number > -2 or not is_inexact(base) or base._trace.dialect.is_of_combines:
                return result
            # The derivative of 1 / x ** n would go through x ** 2n, and overflow early.
            inverse = 1 / base
            return apply("with_slopes", result, base, inverse ** -int(number) * inverse * number)
        if number < 0 and isinstance(exponent, int | np.integer) and not is_inexact(base):
            raise InvalidError(f"computes an integer ** {exponent}, not an integer; write 1 / x**n")
    return apply("power", base, exponent)


def logarithm(base: int) -> Callable[[Operand], Operand]:
    def function(x: Operand) -> Operand:
        is_complex = x._term.dtype.kind == "complex"
        return apply("log", x) / math.log(base) if is_complex else apply(f"log{base}", x)

    return function


def square(flags_as: DType) -> Callable[[Operand], Operand]:
    def function(x: Operand) -> Operand:
        number = cast(x, flags_as) if x._term.dtype is BOOL else x
        return number * number

    return function


def equality(op: str) -> Callable[[Operand, Operand], Operand]:
    """A 16-bit value is held in float32, but as in a loop it equals a number that rounds to it."""

    def compare(a: Operand, b: Operand) -> Operand:
        x, number = (a, b) if isinstance(a, StandIn) else (b, a)
        result, dtype = apply(op, a, b), x._term.dtype
        if isinstance(number, np.floating) and x._trace.dialect.promotion.has_weak_scalars:
            number = float(number)
        if type(number) not in (int, float) or dtype.kind != "float" or dtype.bits != 16:
            return result
        rounded = apply(op, x, float(converted(np.array(float(number)), numpy_dtype(dtype))))
        return result | rounded if op == "equal" else result & rounded

    return compare


def is_inexact(x: Operand) -> bool:
    return bool(x._term.dtype.is_inexact)


def cast(x: Operand, dtype: DType) -> Operand:
    return x._trace.apply("cast", (x,), (dtype.name,))


def typed(result: Any) -> Any:
    """Of Python's numbers, a function makes one of NumPy's, which keeps its type beside arrays."""
    is_weak = isinstance(result, StandIn) and (
        result._term.weak or type(result._term) is PythonFlag
    )
    if is_weak and result._trace.dialect.promotion is NUMPY_PROMOTION:
        return cast(result, result._term.dtype)
    return result


def astype(x: Operand, dtype: Any, *, copy: bool = True) -> Operand:
    ours = x._trace.dialect.to_dtype(dtype)
    if ours is None or not ours.is_ordinary:
        raise UnsupportedError(f"cannot cast to {dtype}, which is not a supported type")
    if copy or ours is not x._term.dtype or x._term.weak:
        return cast(x, ours)
    x._trace.note_cast(x)
    return x


def copy(x: Operand) -> Operand:
    return x._trace.apply("index", (x,))


def traced(x: Operand, others: Iterable[Operand]) -> Operand:
    """`x` as a stand-in, beside one."""
    return x if isinstance(x, StandIn) else trace_of(others).apply("index", (x,))


def logical(op: str) -> Callable[..., Operand]:
    return lambda *xs: apply(op, *[cast(traced(x, xs), BOOL) for x in xs])


def isfinite(x: Operand) -> Operand:
    return ~(apply("isnan", x) | apply("isinf", x))


def silu(x: Operand) -> Operand:
    return x * apply("sigmoid", x)


def clip(a: Operand, min: Operand = None, max: Operand = None) -> Operand:
    """At a bound, the derivative is that of `a`."""
    a = traced(a, (min, max))
    if a._term.dtype.is_integer:  # a bound beyond the type's range is none
        lowest, highest = a._term.dtype.bounds
        min = None if type(min) is int and min < lowest else min
        max = None if type(max) is int and max > highest else max
    a = copy(a) if min is None else apply("at_least", a, min)
    return a if max is None else apply("at_most", a, max)


def round(a: Operand, decimals: int = 0) -> Operand:
    if decimals:
        raise errors.option("round", "decimals")
    return apply("rint", a)


def zeros_like(a: Operand, dtype: Any = None) -> Operand:
    return a._trace.apply("filled", (a if dtype is None else astype(a, dtype),), (0,))


def ones_like(a: Operand, dtype: Any = None) -> Operand:
    return a._trace.apply("filled", (a if dtype is None else astype(a, dtype),), (1,))


def full_like(a: Operand, fill_value: Operand, dtype: Any = None) -> Operand:
    return a._trace.apply("assign", (zeros_like(a, dtype), fill_value))


def masked_fill(x: Operand, mask: Operand, value: Operand) -> Operand:
    """What `x[mask] = value` leaves. A mask has the first dimensions of `x`."""
    mask, value = traced(mask, [x]), traced(value, [x])
    if mask._term.dtype is not BOOL or value.ndim > builtins.max(x.ndim - mask.ndim, 0):
        raise UnsupportedError(
            "cannot index with an array, except to write the same value wherever a mask is true. "
            "Choose among values with sf.math.where"
        )
    mask = mask[(..., *[None] * (x.ndim - mask.ndim))]
    return apply("where", mask, cast(value, x._term.dtype), x)


def index_of(index: Any) -> tuple[Any, ...]:
    """In the form that the operations take."""
    entries = []
    for entry in index if type(index) is tuple else (index,):
        if entry is ...:
            entry = ELLIPSIS
        elif type(entry) is slice:
            entry = entry.start, entry.stop, entry.step
            if entry[0] is not None or entry[1] is not None or entry[2] is not None:
                entry = tuple([None if n is None else _constant(n) for n in entry])
        elif entry is not None:
            entry = _constant(entry)
        entries.append(entry)
    return tuple(entries)


def _constant(entry: Any) -> int:
    shape = getattr(entry, "shape", ())
    is_flag = isinstance(entry, bool) or str(getattr(entry, "dtype", "")).endswith("bool")
    if is_flag or shape or not hasattr(entry, "__index__"):
        raise UnsupportedError(
            f"cannot index with a {type(entry).__name__}; it can with constant integers, slices, "
            "None and `...`. Choose among values with sf.math.where"
        )
    return operator.index(entry)


def sizes_of(shape: Any) -> Shape:
    """From a size, a shape, or a tuple of one shape. PyTorch's symbolic sizes stay symbolic."""
    while isinstance(shape, tuple | list) and len(shape) == 1:
        shape = shape[0]
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    return tuple([n if hasattr(n, "node") else operator.index(n) for n in sizes])


def along(x: Operand, axis: int, entry: int | slice) -> Operand:
    return x[(*[slice(None)] * dimension(axis, x.ndim), entry)]


def real(val: Operand) -> Operand:
    return val._trace.view("real", val)


def imag(val: Operand) -> Operand:
    return val._trace.view("imag", val)


def reshape(a: Operand, *shape: Any) -> Operand:
    return a._trace.view("reshape", a, sizes_of(shape))


def broadcast_to(array: Operand, shape: Any) -> Operand:
    return array._trace.view("broadcast_to", array, sizes_of(shape))


def transpose(a: Operand, *axes: Any) -> Operand:
    order = range(a.ndim)[::-1] if axes in ((), (None,)) else sizes_of(axes)
    return a._trace.view("permute", a, tuple(order))


def swapaxes(a: Operand, axis1: int, axis2: int) -> Operand:
    order = list(range(a.ndim))
    i, j = (dimension(axis, a.ndim) for axis in (axis1, axis2))
    order[i], order[j] = j, i
    return transpose(a, order)


def matrix_transpose(x: Operand) -> Operand:
    return swapaxes(x, -1, -2)


def moveaxis(a: Operand, source: int, destination: int) -> Operand:
    order = list(range(a.ndim))
    order.insert(dimension(destination, a.ndim), order.pop(dimension(source, a.ndim)))
    return transpose(a, order)


def expand_dims(a: Operand, axis: Any) -> Operand:
    rank = a.ndim + len(sizes_of(axis))
    new = _dimensions(axis, rank)
    return a[tuple([None if dim in new else slice(None) for dim in range(rank)])]


def squeeze(a: Operand, axis: Any = None) -> Operand:
    dims = _dimensions(axis, a.ndim)
    if axis is not None and builtins.any(a.shape[dim] != 1 for dim in dims):
        raise InvalidError(f"cannot squeeze dimension {axis} of the shape {a.shape}")
    return a[(*[0 if d in dims and n == 1 else slice(None) for d, n in enumerate(a.shape)], ...)]


def flip(m: Operand, axis: Any = None) -> Operand:
    dims = _dimensions(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if dim in dims else None) for dim in range(m.ndim)])]


def roll(a: Operand, shift: Any, axis: Any = None) -> Operand:
    if axis is None and a.ndim > 1:
        raise errors.option("roll", "no axis")
    shifts, dims = np.broadcast_arrays(shift, 0 if axis is None else axis)
    for count, dim in zip(shifts.ravel().tolist(), dims.ravel().tolist(), strict=True):
        cut = -count % builtins.max(a.shape[dimension(dim, a.ndim)], 1)
        a = concatenate([along(a, dim, slice(cut, None)), along(a, dim, slice(cut))], dim)
    return a


def stack(arrays: Iterable[Operand], axis: int = 0) -> Operand:
    parts = tuple(arrays)
    return trace_of(parts).apply("stack", parts, (operator.index(axis),))


def concatenate(arrays: Iterable[Operand], axis: int = 0) -> Operand:
    parts = tuple(arrays)
    return trace_of(parts).apply("concatenate", parts, (operator.index(axis),))


def unstack(x: Operand, axis: int = 0) -> tuple[Operand, ...]:
    return tuple([along(x, axis, i) for i in range(x.shape[dimension(axis, x.ndim)])])


def split(ary: Operand, indices_or_sections: Any, axis: int = 0) -> list[Operand]:
    cuts, size = indices_or_sections, ary.shape[dimension(axis, ary.ndim)]
    if not isinstance(cuts, Iterable):
        if size % cuts:
            raise InvalidError(f"cannot split {size} entries into {cuts} equal parts")
        cuts = [size // cuts * part for part in range(1, cuts)]
    return [along(ary, axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, size])]


def _dimensions(axis: Any, rank: int) -> list[int]:
    dims = range(rank) if axis is None else [dimension(dim, rank) for dim in sizes_of(axis)]
    if len(set(dims)) < len(dims):
        raise InvalidError(f"names a dimension twice in {axis}")
    return sorted(dims)


def _reduced(op: str, x: Operand, axis: Any, keepdims: bool) -> Operand:
    if type(axis) is int and not keepdims:
        return x._trace.apply(op, (x,), (axis,))
    dims = _dimensions(axis, x.ndim)
    if not dims:
        return _reduced(op, x[None], 0, False)
    for dim in dims[::-1]:
        x = x._trace.apply(op, (x,), (dim,))
    return expand_dims(x, dims) if keepdims else x


def sum(a: Operand, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Operand:
    if dtype is None:
        return _reduced("sum", a, axis, keepdims)
    return astype(_reduced("sum", astype(a, dtype), axis, keepdims), dtype)


def mean(a: Operand, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Operand:
    count = math.prod([int(a.shape[dim]) for dim in _dimensions(axis, a.ndim)])
    if dtype is None and not is_inexact(a):  # a sum of integers could wrap
        a = a / 1
    total = sum(a, axis, dtype, keepdims=keepdims) / count
    return total if dtype is None else astype(total, dtype)


def prod(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Operand:
    a, dims = cast(a, a._trace.dialect.promotion.total(a._term.dtype)), _dimensions(axis, a.ndim)
    for dim in dims[::-1]:
        first, *others = unstack(a, dim) or [ones_like(sum(a, dim))]
        a = math.prod(others, start=first)
    return expand_dims(a, dims) if keepdims else a


def logsumexp(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Operand:
    return _reduced("logsumexp", a, axis, keepdims)


def _extreme(op: str) -> Callable[..., Operand]:
    def function(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Operand:
        result = _reduced(op, a, axis, keepdims)
        # A combine must stay a plain maximum to be proven associative.
        if type(axis) is int or not is_inexact(a) or a._trace.dialect.is_of_combines:
            return result
        if len(dims := _dimensions(axis, a.ndim)) < 2:
            return result
        # One dimension after another, ties would share the derivative unequally.
        wins = (a == (result if keepdims else expand_dims(result, dims))) | apply("isnan", a)
        total, count = (sum(x, dims, keepdims=keepdims) for x in (apply("where", wins, a, 0), wins))
        return apply("with_slopes", result, total, 1 / cast(count, a._term.dtype))

    return function


max, min = map(_extreme, ("max", "min"))


def any(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Operand:
    return max(cast(a, BOOL), axis, keepdims=keepdims)


def all(a: Operand, axis: Any = None, *, keepdims: bool = False) -> Operand:
    return min(cast(a, BOOL), axis, keepdims=keepdims)


def argmax(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Operand:
    if axis is None and a.ndim > 1:
        raise errors.option("argmax or argmin", "no axis, on more than one dimension")
    return _reduced("argmax", a, axis, keepdims)


def argmin(a: Operand, axis: int | None = None, *, keepdims: bool = False) -> Operand:
    return argmax(-a if is_inexact(a) else ~a, axis, keepdims=keepdims)


def dot(a: Operand, b: Operand) -> Operand:
    ranks = len(getattr(a, "shape", ())), len(getattr(b, "shape", ()))
    if ranks[1] > 2:
        raise errors.option("dot", "more than two dimensions on the right; use @ or einsum")
    return apply("matmul" if builtins.min(ranks) else "multiply", a, b)


def outer(a: Operand, b: Operand) -> Operand:
    return einsum("i,j->ij", a, b)


def einsum(subscripts: str, *operands: Operand, optimize: Any = False) -> Operand:
    """From left to right."""
    xs = [traced(x, operands) for x in operands]
    if len(xs) > 2:  # or the first product could wrap
        dtype = xs[0]._trace.dialect.promotion.common([x._term for x in xs])
        xs = [cast(x, dtype) for x in xs]
    given, kept = _labels(subscripts, [x.ndim for x in xs])
    x, own = xs[0], given[0]
    for count, (other, labels) in enumerate(zip(xs[1:], given[1:], strict=True), 2):
        needed = set(kept).union(*given[count:])
        both = kept if count == len(xs) else tuple(sorted(needed & {*own, *labels}))
        x, own = x._trace.apply("contract", (x, other), (own, labels, both)), both
    if summed := [dim for dim, label in enumerate(own) if label not in kept]:
        x, own = cast(sum(x, summed), x._term.dtype), tuple(n for n in own if n in kept)
    return x if own == kept else transpose(x, [own.index(label) for label in kept])


def _labels(subscripts: Any, ranks: Sequence[int]) -> tuple[list[Shape], Shape]:
    """A letter's code, or a negative number for a dimension of `...`."""
    if not isinstance(subscripts, str):
        raise errors.option("einsum", "lists for subscripts")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    words = inputs.split(",")

    def labels(word: str, rank: int) -> Shape:
        before, dots, after = word.partition("...")
        middle = range(len(before + after) - rank if dots else 0, 0)
        result = (*map(ord, before), *middle, *map(ord, after))
        if len(result) != rank or len(words) != len(ranks):
            raise InvalidError(f"calls einsum with {subscripts!r}, which does not fit its operands")
        if len(set(result)) < rank:
            raise errors.option("einsum", "a letter twice in one operand")
        return result

    given = list(map(labels, words, ranks))
    every = sorted(label for one in given for label in one)
    if not arrow:
        return given, tuple(n for n in dict.fromkeys(every) if n < 0 or every.count(n) == 1)
    dots = len({label for label in every if label < 0}) if "..." in output else 0
    kept = labels(output, len(output.replace("...", "")) + dots)
    if not set(kept) <= set(every):
        raise InvalidError(f"calls einsum with {subscripts!r}, whose result has a new letter")
    return given, kept
