"""The IEEE functions, chunk by chunk."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.array import core

from scanforge._calls import predicates
from scanforge._calls.arguments import PYTHON_NUMBERS, Placement, common_shape, integer
from scanforge._dtypes import BOOL
from scanforge._engine.arrays import Array
from scanforge._libraries.dask import arrays
from scanforge._libraries.dask.arrays import Lazy, is_lazy
from scanforge._libraries.dask.planning import as_configured, as_graphs


def elementwise(function: Callable[..., Array], given: Mapping[str, Any]) -> Lazy:
    name = function.__name__
    if "steps" in given:
        if is_lazy(given["steps"]):
            raise TypeError("steps must be an integer, not a Dask array; compute it first")
        function = functools.partial(function, steps=integer(given["steps"], "steps"))
    operands = {key: value for key, value in given.items() if key not in ("steps", "out")}
    models = {key: arrays.model(value, key) for key, value in operands.items()}
    placement, shaped = Placement(models.items()), {}
    for key, value in operands.items():
        if not isinstance(value, (*PYTHON_NUMBERS, np.generic)):
            array, spec = placement.array(models[key], key)
            shaped[key] = value if is_lazy(value) else array
            models[key] = arrays.meta(placement, 1, spec.dtype)
    dtype = placement.adapter.describe(function(*models.values()), "result").dtype

    if len(shaped) > 1:
        for key, value in shaped.items():
            arrays.require_known_sizes(value, key)
        shape = common_shape({key: tuple(value.shape) for key, value in shaped.items()})
        chunks = arrays.common_chunks(shaped.values(), shape)
        shaped = {key: arrays.chunked(value, chunks) for key, value in shaped.items()}
    else:
        chunks = next(iter(shaped.values())).chunks
    dims = tuple(range(len(chunks)))
    pairs = [(shaped[key], dims) if key in shaped else (x, None) for key, x in operands.items()]
    return core.blockwise(
        function,
        dims,
        *(item for pair in pairs for item in pair),
        token=name,
        align_arrays=False,
        adjust_chunks=dict(enumerate(chunks)),
        meta=arrays.meta(placement, len(dims), dtype),
    )


def all_finite(given: Any) -> Lazy:
    named = {name: as_graphs(value) for name, value in predicates.named_leaves(given)}
    models = {name: arrays.model(value, name) for name, value in named.items()}
    placement, verdicts = Placement(models.items()), []
    for name, value in named.items():
        array, _ = placement.array(models[name], name, exact=True)
        lazy = value if is_lazy(value) else core.from_array(array, -1, asarray=False)
        each = lazy.map_blocks(
            _verdict,
            token="all_finite",
            chunks=(1,) * lazy.ndim,
            meta=arrays.meta(placement, lazy.ndim, BOOL),
        )
        verdicts.append(as_configured(each).all())
    return verdicts[0] if len(verdicts) == 1 else da.stack(verdicts).all()


def _verdict(chunk: Array) -> Array:
    return predicates.all_finite(chunk).reshape((1,) * chunk.ndim)
