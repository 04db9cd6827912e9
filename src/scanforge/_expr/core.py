"""The nodes that move, join and reduce core dimensions. All other nodes are elementwise.

| op                 | attr               | meaning                                                |
|--------------------|--------------------|--------------------------------------------------------|
| expand             | a place for each   | transposes and broadcasts; None drops a dimension of 1 |
| slice              | (dim, start, step) | as many entries as the node's shape says               |
| pad                | (dim, start, step) | zeros, but for the entries that such a slice takes     |
| concatenate        | dim                |                                                        |
| sum max min argmax | dim                | drops it; a NaN wins, and argmax gives the first       |
| iota               |                    | 0, 1, 2, ... along its one dimension                   |

A product of matrices is the sum of a `mul`. The order of a sum's terms is the back end's, and a
sum may fuse its `mul`; both follow from the graph alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._dtypes import INT64, DType
from scanforge._expr.graph import Value, const
from scanforge._layout import Shape, resized, without_item

# Each reduction, and the function that folds its terms.
FOLDS = {"sum": "add", "max": "maximum", "min": "minimum", "argmax": "maximum"}
REDUCTIONS = frozenset(FOLDS)
MOVES = frozenset({"expand", "slice", "pad", "concatenate"})


def expand(x: Value, shape: Shape, places: Sequence[int | None]) -> Value:
    """Dimension i of `x` becomes dimension `places[i]` of `shape`."""
    places = tuple(places)
    assert all(n == (1 if p is None else shape[p]) for n, p in zip(x.shape, places, strict=True))
    if places == tuple(range(len(shape))) and x.shape == shape:
        return x
    if x.op == "expand":
        x, places = x.args[0], tuple(None if p is None else places[p] for p in x.attr)
        return expand(x, shape, places)
    return Value("expand", x.type, (x,), places, shape)


def broadcast(x: Value, shape: Shape) -> Value:
    """By NumPy's rule."""
    first = len(shape) - len(x.shape)
    return expand(x, shape, [p if n == shape[p] else None for p, n in enumerate(x.shape, first)])


def full(number: float, type: DType, shape: Shape) -> Value:
    return broadcast(const(number, type), shape)


def take(x: Value, dim: int, entries: range) -> Value:
    if entries == range(x.shape[dim]):
        return x
    shape = resized(x.shape, dim, len(entries))
    return Value("slice", x.type, (x,), (dim, entries.start, entries.step), shape)


def entry(x: Value, dim: int, index: int) -> Value:
    """Without that dimension."""
    places = [*range(dim), None, *range(dim, len(x.shape) - 1)]
    return expand(take(x, dim, range(index, index + 1)), without_item(x.shape, dim), places)


def pad(x: Value, dim: int, entries: range, size: int) -> Value:
    """The transpose of `take`."""
    if entries == range(size):
        return x
    return Value(
        "pad", x.type, (x,), (dim, entries.start, entries.step), resized(x.shape, dim, size)
    )


def concatenate(parts: Sequence[Value], dim: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    shape = resized(parts[0].shape, dim, sum(part.shape[dim] for part in parts))
    return Value("concatenate", parts[0].type, tuple(parts), dim, shape)


def reduce(op: str, x: Value, dim: int) -> Value:
    return Value(op, INT64 if op == "argmax" else x.type, (x,), dim, without_item(x.shape, dim))


def iota(size: int) -> Value:
    return Value("iota", INT64, shape=(size,))
