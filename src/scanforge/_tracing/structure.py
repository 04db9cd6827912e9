"""The operations that move, join and reduce dimensions: from terms to a term."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from scanforge._dtypes import BOOL, INT64
from scanforge._expr import core
from scanforge._expr.graph import Value, where
from scanforge._layout import Shape, resized, with_item, without_item
from scanforge._tracing import errors
from scanforge._tracing.elementwise import Rule, real_only
from scanforge._tracing.errors import BadIndexError, InvalidError, UnsupportedError
from scanforge._tracing.terms import Term, common_shape, dimension
from scanforge._tracing.type_rules import Promotion

# An index is a tuple of integers, None, ELLIPSIS, and a slice's (start, stop, step).
ELLIPSIS = "..."
_ALL = (None, None, None)


def _selection(shape: Shape, index: Sequence[Any]) -> tuple[dict[int, range], Shape, list[Any]]:
    """The entries that it takes of each dimension, the result's shape, and the places there."""
    spare = len(shape) - sum(entry is not None and entry != ELLIPSIS for entry in index)
    if spare < 0 and not shape:
        raise errors.one_number()
    if spare < 0 or index.count(ELLIPSIS) > 1:
        raise BadIndexError(f"has too many indices for a value of shape {shape}")
    gap = index.index(ELLIPSIS) if ELLIPSIS in index else len(index)
    taken: dict[int, range] = {}
    sizes: list[int] = []
    places: list[int | None] = []
    for entry in (*index[:gap], *[_ALL] * spare, *index[gap + 1 :]):
        dim = len(places)
        if entry is None:
            sizes.append(1)
        elif type(entry) is int:
            if not -shape[dim] <= entry < shape[dim]:
                raise BadIndexError(f"takes entry {entry} of a dimension of size {shape[dim]}")
            taken[dim] = range(shape[dim])[entry:][:1]
            places.append(None)
        else:
            if entry != _ALL:
                taken[dim] = range(shape[dim])[slice(*entry)]
            places.append(len(sizes))
            sizes.append(shape[dim] if entry == _ALL else len(taken[dim]))
    return {dim: _plain(entries) for dim, entries in taken.items()}, tuple(sizes), places


def _plain(entries: range) -> range:
    """A step means nothing for one entry, and may be huge."""
    return entries if len(entries) > 1 else range(entries.start, entries.start + len(entries))


def _index(types: Promotion, term: Term, *index: Any) -> Term:
    x = term.value
    taken, shape, places = _selection(x.shape, index)
    for dim, entries in taken.items():
        x = core.take(x, dim, entries)
    return term.like(core.expand(x, shape, places))


def _assign(types: Promotion, term: Term, new: Term, *index: Any) -> Term:
    """`term`, with `new` at the index."""
    taken, shape, places = _selection(term.shape, index)
    bases = [term.value]
    for dim, entries in taken.items():
        bases.append(core.take(bases[-1], dim, entries))
    back = [places.index(dim) if dim in places else None for dim in range(len(shape))]
    x = core.expand(_broadcast(new.cast(term.dtype), shape), bases.pop().shape, back)
    for dim, entries in reversed(taken.items()):
        base = bases.pop()
        size = base.shape[dim]
        if entries.step == 1:
            before, after = range(entries.start), range(entries.stop, size)
            x = _joined([core.take(base, dim, before), x, core.take(base, dim, after)], dim)
        else:
            is_new = core.pad(core.full(True, BOOL, x.shape), dim, entries, size)
            x = where(is_new, core.pad(x, dim, entries, size), base)
    return term.like(x)


def _broadcast(x: Value, shape: Shape) -> Value:
    if common_shape([x.shape, shape]) != shape:
        raise InvalidError(f"cannot broadcast the shape {x.shape} to {shape}")
    return core.broadcast(x, shape)


def _broadcast_to(types: Promotion, x: Term, *shape: int) -> Term:
    if any(size < 0 for size in shape):
        raise InvalidError(f"asks for the shape {shape}")
    return x.like(_broadcast(x.value, shape))


def _permute(types: Promotion, x: Term, *dims: int) -> Term:
    order = [dimension(dim, len(x.shape)) for dim in dims]
    if sorted(order) != list(range(len(x.shape))):
        raise InvalidError(f"cannot order the dimensions of the shape {x.shape} as {dims}")
    shape = tuple([x.shape[dim] for dim in order])
    return x.like(core.expand(x.value, shape, [order.index(dim) for dim in range(len(order))]))


def _reshape(types: Promotion, x: Term, *shape: int) -> Term:
    if -1 in shape:
        shape = resized(shape, shape.index(-1), math.prod(x.shape) // max(-math.prod(shape), 1))
    if [size for size in x.shape if size != 1] != [size for size in shape if size != 1]:
        raise UnsupportedError(
            f"cannot reshape {x.shape} to {shape}, since it can only add and drop dimensions of "
            "size 1. Reshape before the scan, or use slices, stack and concatenate"
        )
    places: list[int | None] = []
    place = 0
    for size in x.shape:
        while size != 1 and shape[place] == 1:
            place += 1
        is_kept = place < len(shape) and shape[place] == size
        places.append(place if is_kept else None)
        place += is_kept
    return x.like(core.expand(x.value, shape, places))


def _joined(parts: Sequence[Value], dim: int) -> Value:
    return core.concatenate([part for part in parts if part.shape[dim]] or parts[:1], dim)


def _concatenate(types: Promotion, *arguments: Any) -> Term:
    *terms, dim = arguments
    dim, dtype = dimension(dim, len(terms[0].shape)), types.common(terms)
    first = terms[0].shape
    for shape in (term.shape for term in terms):
        if len(shape) != len(first) or without_item(shape, dim) != without_item(first, dim):
            raise InvalidError(f"cannot join the shapes {first} and {shape} along dimension {dim}")
    return Term(_joined([term.cast(dtype) for term in terms], dim), dtype)


def _stack(types: Promotion, *arguments: Any) -> Term:
    """Its parts broadcast."""
    *terms, dim = arguments
    shape, dtype = common_shape([term.shape for term in terms]), types.common(terms)
    dim = dimension(dim, len(shape) + 1)
    parts = [_unsqueezed(core.broadcast(term.cast(dtype), shape), dim, 1) for term in terms]
    return Term(core.concatenate(parts, dim), dtype)


def _unsqueezed(x: Value, dim: int, size: int) -> Value:
    places = [place + (place >= dim) for place in range(len(x.shape))]
    return core.expand(x, with_item(x.shape, dim, size), places)


def _reduced(op: str, x: Value, dim: int) -> Value:
    if x.shape[dim]:
        return core.reduce(op, x, dim)
    if op != "sum":
        raise InvalidError(f"takes the {op} of no entries")
    return core.full(0, x.type, without_item(x.shape, dim))


def _sum(types: Promotion, x: Term, dim: int) -> Term:
    dtype = types.total(x.dtype)
    return Term(_reduced("sum", x.cast(dtype), dimension(dim, len(x.shape))), dtype)


def _extreme(op: str) -> Rule:
    def rule(types: Promotion, x: Term, dim: int) -> Term:
        dtype = real_only(op, x.dtype)
        value = _reduced(op, x.value, dimension(dim, len(x.shape)))
        return Term(value, INT64 if op == "argmax" else dtype)

    return rule


def _pick(types: Promotion, term: Term, index: Term, dim: int) -> Term:
    """The entry along `dim` that an `argmax` names. Only it gets a derivative."""
    x, dim = term.value, dimension(dim, len(term.shape))
    assert index.shape == without_item(x.shape, dim)
    places = core.expand(core.iota(x.shape[dim]), x.shape, [dim])
    is_picked = places.equals(_unsqueezed(index.cast(INT64), dim, x.shape[dim]))
    # Adding -0 changes no number.
    return term.like(core.reduce("sum", where(is_picked, x, -0.0), dim))


def _logsumexp(types: Promotion, term: Term, dim: int) -> Term:
    dtype, dim = real_only("logsumexp", types.inexact(term.dtype)), dimension(dim, len(term.shape))
    x = term.cast(dtype)
    peak = Value("stop_gradient", x.type, (_reduced("max", x, dim),), "logsumexp")
    shift = where(abs(peak) < math.inf, peak, 0)
    terms = Value("exp", x.type, (x - _unsqueezed(shift, dim, x.shape[dim]),))
    total = Value("log", x.type, (core.reduce("sum", terms, dim),)) + shift
    # If every term is -inf, the derivative would be 0 / 0.
    # The labels let a proof of associativity pass over both guards.
    return Term(Value("select", x.type, (peak.equals(-math.inf), peak, total), "logsumexp"), dtype)


def _contract(types: Promotion, a: Term, b: Term, left: Shape, right: Shape, kept: Shape) -> Term:
    """An `einsum` of two, with a number to label each dimension."""
    sizes: dict[int, int] = {}
    for term, labels in ((a, left), (b, right)):
        assert len(set(labels)) == len(labels)
        for label, size in zip(labels, term.shape, strict=True):
            known = sizes.setdefault(label, size)
            if known != size and (label not in kept or (known != 1 and size != 1)):
                raise InvalidError(f"cannot multiply the shapes {a.shape} and {b.shape}")
            sizes[label] = size if known == 1 else known
    order = [*kept, *(label for label in sizes if label not in kept)]
    assert len(order) == len(sizes)
    shape, dtype = tuple([sizes[label] for label in order]), types.common((a, b))

    def spread(term: Term, labels: Shape) -> Value:
        pairs = zip(labels, term.shape, strict=True)
        places = [order.index(label) if size == sizes[label] else None for label, size in pairs]
        return core.expand(term.cast(dtype), shape, places)

    x = spread(a, left) * spread(b, right)
    for dim in reversed(range(len(kept), len(shape))):
        x = _reduced("sum", x, dim)
    return Term(x, dtype)


def _matmul(types: Promotion, a: Term, b: Term) -> Term:
    if not a.shape or not b.shape:
        raise errors.one_number()
    row, inner, column = -1, -2, -3
    batches = [tuple(range(len(x.shape) - 2))[::-1] for x in (a, b)]
    rows, columns = (row,) * (len(a.shape) > 1), (column,) * (len(b.shape) > 1)
    left, right = (*batches[0], *rows, inner), (*batches[1], inner, *columns)
    return _contract(types, a, b, left, right, (*max(batches, key=len), *rows, *columns))


RULES: dict[str, Rule] = {
    "index": _index,
    "assign": _assign,
    "broadcast_to": _broadcast_to,
    "permute": _permute,
    "reshape": _reshape,
    "concatenate": _concatenate,
    "stack": _stack,
    "sum": _sum,
    **{op: _extreme(op) for op in ("max", "min", "argmax")},
    "pick": _pick,
    "logsumexp": _logsumexp,
    "contract": _contract,
    "matmul": _matmul,
}
