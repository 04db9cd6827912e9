"""A scan of Dask arrays, from the call to its lazy results."""

from __future__ import annotations

from collections.abc import Container
from typing import Any

import numpy as np
from dask.array import core, creation

from scanforge._adapters import NUMPY
from scanforge._calls import split_segments
from scanforge._calls.arguments import Placement
from scanforge._calls.call import Definition, Given, bind
from scanforge._engine.arrays import Array, Scalar
from scanforge._layout import Shape, padded
from scanforge._libraries.dask import arrays, combines
from scanforge._libraries.dask.arrays import Chunks, Lazy, is_lazy
from scanforge._libraries.dask.graph import Operands, ScanGraph
from scanforge._operators.combine import WalkedOperator


def scan(definition: Definition, given: Given) -> Any:
    stand_ins = StandIns((*definition.operands, "initial", "where", "segments"))
    mirrors_xs = ("xs", "initial") if isinstance(given.get("xs"), tuple) else ()
    swapped = {key: stand_ins.swap(x, key, key in mirrors_xs) for key, x in given.items()}
    call = bind(definition, swapped, lambda _, length: length, stand_ins)
    request, own = call.flattened, call.request
    axis = request.axis or 0

    mask, ids = (_spread(stand_ins.restore(x), own.shape, own.axis) for x in (call.mask, call.ids))
    if ids is not None and (ids.shape[axis] < 2 or 0 in request.shape):
        ids = None
    if isinstance(request.operator, WalkedOperator):
        return combines.scan(call, stand_ins.restore, mask, ids)
    inputs = [_flattened(stand_ins.restore(x), own.shape, own.axis) for x in call.inputs]
    chunks = arrays.common_chunks([*inputs, mask, ids], request.shape)
    starts = [stand_ins.restore(start) for start in call.starts]

    def chunked(x: Any) -> Any:
        return x if x is None or isinstance(x, Scalar) else arrays.chunked(x, chunks)

    operands = Operands(
        list(map(chunked, inputs)),
        [_chunked_start(start, chunks, axis, call.offsets is not None) for start in starts],
        chunked(mask),
        chunked(ids),
        call.offsets.array if call.offsets else None,
    )
    graph = ScanGraph(definition.name, request, call.identities, operands, chunks)
    return call.result(*graph.results(call.placement))


class StandIns:
    """Swaps Dask arrays for ones of their shape and their chunks' type that take no memory."""

    def __init__(self, parameters: Container[str]):
        """`parameters` are those that take arrays."""
        self._parameters = parameters
        self._originals: dict[int, tuple[Array, Any]] = {}

    def __contains__(self, identity: object) -> bool:
        return identity in self._originals

    def swap(self, value: Any, name: str, has_members: bool = False) -> Any:
        if has_members and isinstance(value, tuple | list):
            members = (self.swap(x, f"{name}[{index}]") for index, x in enumerate(value))
            return getattr(value, "_make", tuple)(members)
        if name.partition("[")[0] not in self._parameters:
            if is_lazy(value):
                raise TypeError(
                    f"{name} is a Dask array, but its values are needed to build the graph; "
                    f"pass {name}.compute()"
                )
            arrays.refuse_lazy_members(value, name)
            return value
        arrays.require_known_sizes(value, name)
        model = arrays.model(value, name)
        if isinstance(value, np.ndarray):
            NUMPY.describe(value, name)
            return np.asarray(value)  # a matrix could not be cut or reshaped
        if not is_lazy(value):
            return value
        placement = Placement([(name, model)])
        blank = arrays.blank(placement, tuple(value.shape), placement.array(model, name)[1].dtype)
        self._originals[id(blank)] = blank, value
        return blank

    def restore(self, value: Any) -> Any:
        return self._originals.get(id(value), (None, value))[1]


def _flattened(x: Any, shape: Shape, axis: int | None) -> Any:
    """In C order, if the scan has no axis."""
    if axis is not None or isinstance(x, Scalar):
        return x
    if not is_lazy(x):
        x = core.from_array(x, asarray=False)
    if 0 in shape:
        return creation.empty_like(x._meta, shape=(0,), chunks=((0,),))
    # Dask cannot reshape around empty chunks.
    x = x.rechunk(tuple(tuple(filter(None, sizes)) for sizes in x.chunks))
    return core.broadcast_to(x, shape).reshape(-1)


def _spread(limit: Any, shape: Shape, axis: int | None) -> Any:
    """`where` or `segments`, with the rank of the scan."""
    if limit is None:
        return None
    if axis is not None:
        return split_segments.aligned(limit, len(shape), axis)
    return _flattened(limit, shape, axis) if limit.ndim > 1 else split_segments.aligned(limit, 1, 0)


def _chunked_start(start: Any, chunks: Chunks, axis: int, is_per_segment: bool) -> Lazy | Scalar:
    """With the rank of the scan, and one chunk along the axis."""
    if isinstance(start, Scalar):
        return start
    rank = len(chunks) - (not is_per_segment)
    start = start[(None,) * (rank - start.ndim) + (...,)]
    if not is_per_segment:
        start = start[(slice(None),) * axis + (None,)]
    shape = padded(tuple(start.shape), len(chunks))
    return arrays.chunked(start, (*chunks[:axis], (shape[axis],), *chunks[axis + 1 :]))
