"""A call's arrays: stand-ins on which it can be checked, and chunks that line up."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from dask.array import core, creation
from dask.highlevelgraph import HighLevelGraph

from scanforge._adapters import adapter_of
from scanforge._calls.arguments import Placement, type_name
from scanforge._dtypes import DType
from scanforge._engine.arrays import Array
from scanforge._layout import Shape, padded

Lazy = Any
Chunks = tuple[tuple[int, ...], ...]
_CHUNK_LIBRARIES = ("NumPy", "CuPy")


def is_lazy(value: object) -> bool:
    return isinstance(value, core.Array)


def refuse_lazy_members(value: Any, name: str) -> None:
    if isinstance(value, list | tuple) and any(map(is_lazy, value)):
        raise TypeError(
            f"{name} is a {type_name(value)} of Dask arrays; join them with dask.array.stack"
        )


def model(value: Any, name: str) -> Any:
    """For a Dask array, an array of its chunks' library and type; other operands as they are."""
    refuse_lazy_members(value, name)
    if not is_lazy(value):
        adapter = adapter_of(value)
        if adapter and adapter.name not in _CHUNK_LIBRARIES:
            raise TypeError(
                f"{name} is a {adapter.name} array, which does not mix with Dask arrays; "
                "convert it to NumPy or CuPy"
            )
        return value
    adapter = adapter_of(value._meta)
    # The model of a 0-d array may be a scalar.
    is_supported = adapter.name in _CHUNK_LIBRARIES if adapter else not value.ndim
    if not is_supported:
        raise TypeError(
            f"{name} has chunks of type {type_name(value._meta)}; pass NumPy or CuPy chunks"
        )
    return Placement([(name, value._meta)]).array(value._meta, name)[0]


def require_known_sizes(value: Any, name: str) -> None:
    if is_lazy(value) and any(map(math.isnan, value.shape)):
        raise ValueError(
            f"{name} has chunks of unknown size, as after indexing with a mask; "
            f"call {name}.compute_chunk_sizes() first"
        )


def blank(placement: Placement, shape: Shape, dtype: DType) -> Array:
    """An array that takes no memory, whose values mean nothing."""
    element = placement.adapter.allocator((), (), dtype, placement.device)()
    return placement.adapter.ops.broadcast(element, shape)


def meta(placement: Placement, rank: int, dtype: DType) -> Array:
    """What tells Dask the library and type of a result's chunks."""
    return placement.adapter.allocator((0,) * rank, range(rank), dtype, placement.device)()


def common_chunks(arrays: Iterable[Any], shape: Shape) -> Chunks:
    """In each dimension, the chunks that the Dask arrays agree on, or else all their cuts."""
    options: list[set[tuple[int, ...]]] = [set() for _ in shape]
    for array in filter(is_lazy, arrays):
        for d, sizes in enumerate(array.chunks, len(shape) - array.ndim):
            if sum(sizes) == shape[d]:
                options[d].add(sizes)
    return tuple(map(merged, options, shape))


def merged(options: set[tuple[int, ...]], size: int) -> tuple[int, ...]:
    """The chunks of one dimension that have the cuts of all these."""
    if len(options) == 1:
        return options.pop()
    cuts = sorted({0, size}.union(*map(itertools.accumulate, options)))
    return tuple(stop - start for start, stop in itertools.pairwise(cuts)) or (0,)


def chunked(array: Any, chunks: Chunks) -> Lazy:
    """With the rank of `chunks`, and cut like them but where it broadcasts."""
    if missing := len(chunks) - array.ndim:
        array = array[(None,) * missing]
    shape = padded(tuple(array.shape), len(chunks))
    wanted = tuple(c if sum(c) == size else (size,) for c, size in zip(chunks, shape, strict=True))
    if not is_lazy(array):
        return core.from_array(array, wanted, asarray=False)
    if array.chunks == wanted:
        return array
    if not array.size:  # Dask declines to rechunk these
        return creation.empty_like(array._meta, shape=shape, chunks=wanted)
    return array.rechunk(wanted)


def key_of(array: Lazy, index: Sequence[int]) -> tuple[Any, ...]:
    """Of the chunk that serves the block at `index`."""
    pairs = zip(index, array.numblocks, strict=True)
    return (array.name, *(i if count > 1 else 0 for i, count in pairs))


def picked(
    graph: HighLevelGraph,
    name: str,
    place: int,
    chunks: Chunks,
    meta: Array,
    source: Callable[[tuple[int, ...]], tuple[Any, ...]],
) -> Lazy:
    """One of the results that the tasks of layer `name` have. `source` finds a chunk's task."""
    own, indices = f"result{place}_of_{name}", itertools.product(*(range(len(c)) for c in chunks))
    layer = {(own, *i): (operator.itemgetter(place), (name, *source(i))) for i in indices}
    whole = HighLevelGraph({**graph.layers, own: layer}, {**graph.dependencies, own: {name}})
    return core.Array(whole, own, chunks, meta=meta)


def chunk_shape(array: Lazy, index: Sequence[int]) -> Shape:
    return tuple(sizes[i] for sizes, i in zip(array.chunks, key_of(array, index)[1:], strict=True))
