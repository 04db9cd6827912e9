"""Keeps a step's arrays sharded along every dimension that its frame may be cut along."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.experimental.xla_metadata import set_xla_metadata
from jax.interpreters import mlir
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from scanforge._derivatives.rule import Arrays, Frame
from scanforge._engine.arrays import Array
from scanforge._layout import Shape
from scanforge._libraries.jax.steps import Step

# For each dimension of an array: the frame's dimension that it is cut with, or None.
Dims = tuple[int | None, ...]
# The mesh axes that a dimension of the frame is spread over.
Cuts = dict[int | None, tuple[str, ...]]


def shared_context(context: Any) -> Any:
    """The lowering context for a call that XLA may share out, or None if one device has it all."""
    module, axes = context.module_context, context.module_context.axis_context
    if not isinstance(axes, mlir.SPMDAxisContext):
        return context if axes.num_devices > 1 else None
    # Inside `shard_map`, XLA shares out over the other axes as if they were the whole mesh.
    free = {name: size for name, size in axes.mesh.shape.items() if name not in axes.manual_axes}
    mesh = AbstractMesh(tuple(free.values()), tuple(free))
    if mesh.size <= 1:
        return None
    devices = tuple(axes.mesh.devices.flat[: mesh.size])
    axes = mlir.ShardingContext(mesh.size, devices, mesh)
    return context.replace(module_context=module.replace(axis_context=axes))


class Division:
    """How the dimensions of a step's inputs and results belong together."""

    def __init__(self, step: Step, arrays: Arrays):
        self._step, self._frame = step, step.frame(arrays)
        frame = self._frame or Frame(())
        results = [shape for shape, _ in step.results(arrays)]
        # For each result, the frame's dimensions that it is a sum over.
        self._sums: list[list[int | None]] = [[frame.axis]] * len(results)
        if frame.places:
            given = zip(step.places, arrays, strict=True)
            self._inputs = [_placed(frame, x.shape, frame.places[place]) for place, x in given]
            made = frame.places[len(step.operands) :]
            self._results = [_placed(frame, *x) for x in zip(results, made, strict=True)]
            self._sums = [[d for d, place in enumerate(own) if place is None] for own in made]
            return
        self._inputs = [
            _dims(frame, x.shape, is_line=place in frame.lines)
            for place, x in zip(step.places, arrays, strict=True)
        ]
        self._results = [_dims(frame, x, is_line=len(x) < len(frame.shape)) for x in results]

    def result_shardings(self, shardings: Sequence[Any]) -> list[Any]:
        """Where shardings are part of the arrays' types."""
        mesh = next((s.mesh for s in shardings if not s.mesh.empty), shardings[0].mesh)
        cuts = self._cuts(mesh, zip(self._inputs, shardings, strict=True))
        return _shardings(mesh, cuts, self._results)

    def launch(self, platform: str, *arrays: Array) -> Arrays:
        """Where XLA chooses the shardings, once it compiles."""
        call = custom_partitioning(lambda *arrays: self._step.launch(platform, *arrays))
        call.def_partition(functools.partial(self._partition, platform), sharding_rule=self._rule())
        # Otherwise nothing in the program would tell JAX's compilation cache which step this is.
        with set_xla_metadata(scanforge=str(self._step.key(arrays))):
            results: Arrays = call(*arrays)
        return results

    def _rule(self) -> Any:
        unshared = (f"u{number}" for number in itertools.count())

        def mapping(dims: Dims) -> Any:
            return ArrayMapping(*(next(unshared) if d is None else f"d{d}" for d in dims))

        return SdyShardingRule(
            tuple(map(mapping, self._inputs)), tuple(map(mapping, self._results))
        )

    def _partition(self, platform: str, mesh: Any, inputs: Arrays, results: Arrays) -> Any:
        shardings = [x.sharding for x in (*inputs, *results)]
        if mesh.empty:  # the shardings have no names to go by
            mesh, shardings = Mesh(list(shardings[0].device_set), ("devices",)), []
        cuts = self._cuts(mesh, zip(self._inputs + self._results, shardings, strict=False))
        step, frame = self._step, self._frame
        if frame:
            parts = (n // _count(mesh, cuts.get(d, ())) for d, n in enumerate(frame.shape))
            step = step.within(tuple(parts))
        summed = [tuple(axis for d in dims for axis in cuts.get(d, ())) for dims in self._sums]

        def launch(*arrays: Array) -> Arrays:
            with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):  # not the caller's
                parts = zip(step.launch(platform, *arrays), summed, strict=True)
                return tuple(jax.lax.psum(x, axes) if axes else x for x, axes in parts)

        wanted = (tuple(_shardings(mesh, cuts, dims)) for dims in (self._results, self._inputs))
        return mesh, launch, *wanted

    def _cuts(self, mesh: Any, arrays: Iterable[tuple[Dims, Any]]) -> Cuts:
        """Each dimension is cut as in the first array that cuts it evenly."""
        cuts: Cuts = {}
        for dims, sharding in arrays:
            for d, entry in zip(dims, sharding.spec, strict=False):
                if self._frame and d is not None and d not in cuts and entry:
                    axes = entry if isinstance(entry, tuple) else (entry,)
                    is_free = set(axes).isdisjoint(itertools.chain(*cuts.values()))
                    if is_free and self._frame.shape[d] % _count(mesh, axes) == 0:
                        cuts[d] = axes
        return cuts


def _dims(frame: Frame, shape: Shape, *, is_line: bool) -> Dims:
    own = [d for d in range(len(frame.shape)) if not (is_line and d == frame.axis)]
    if len(shape) > len(own):
        return (None,) * len(shape)
    pairs = zip(own[len(own) - len(shape) :], shape, strict=True)
    whole = None if frame.adds_up else frame.axis
    return tuple(d if d != whole and size == frame.shape[d] > 1 else None for d, size in pairs)


def _placed(frame: Frame, shape: Shape, places: Sequence[int | None]) -> Dims:
    own = {place: d for d, place in enumerate(places) if frame.shape[d] > 1}
    return tuple(own.get(place) if size > 1 else None for place, size in enumerate(shape))


def _count(mesh: Any, axes: Iterable[str]) -> int:
    return math.prod(mesh.shape[axis] for axis in axes)


def _shardings(mesh: Any, cuts: Cuts, arrays: Iterable[Dims]) -> list[Any]:
    return [NamedSharding(mesh, PartitionSpec(*map(cuts.get, dims))) for dims in arrays]
