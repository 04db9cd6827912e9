"""Chooses the kernels for a layout."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from scanforge._backends.base import Backend, Launch
from scanforge._backends.gpu import chain, elementwise, stencil, tuning, walk
from scanforge._backends.gpu.dialects import Portable
from scanforge._backends.gpu.elementwise import MapVariant
from scanforge._backends.gpu.geometry import (
    LANE,
    STACK,
    VECTOR_BYTES,
    Access,
    Geometry,
    classify,
)
from scanforge._backends.gpu.routine import Routine, Run, Runtime
from scanforge._backends.gpu.scan_tile import ScanVariant, stored_operands
from scanforge._backends.gpu.stencil import QUAD, StencilVariant
from scanforge._expr.overrides import overriding
from scanforge._expr.program import MapProgram, ScanProgram
from scanforge._layout import Dim, ScanLayout

Variant = ScanVariant | MapVariant | StencilVariant

_MOST_PROGRAMS = 2**31 - 1


@functools.cache
def build_routine(variant: Variant, dialect: Portable) -> Routine:
    with overriding(dialect.overrides):
        if isinstance(variant, MapVariant):
            return elementwise.build(variant)
        if isinstance(variant, StencilVariant):
            return stencil.build(variant)
        build = chain.build if variant.tile.chained else walk.build
        return build(variant, dialect)


class GpuBackend(Backend):
    def __init__(self, runtime: Runtime):
        self._runtime = runtime

    def map(self, program: MapProgram, dims: tuple[Dim, ...]) -> Launch:
        fourfold, (size, strides) = program.fourfold, dims[0]
        count = len(strides) - program.vetoes  # of the operands that have a byte for each element
        if fourfold is None or len(dims) > 1 or set(strides[:count]) != {1} or size < 4:
            return self._map(program, dims)
        tail = size % 4
        fours = Dim(size // 4, tuple(4 * step for step in strides))
        bulk = self._map(fourfold, (fours,), packed=True).run
        rest = self._map(program, (Dim(tail, strides),)).run if tail else None
        whole = functools.cache(lambda: self._map(program, dims).run)

        def run(words: Sequence[int], stream: int) -> None:
            if any(address % 4 for address in words[:count]):
                return whole()(words, stream)
            bulk(words, stream)
            if rest:
                rest([*(a + size - tail for a in words[:count]), *words[count:]], stream)

        return Launch(run)

    def _map(self, program: MapProgram, dims: tuple[Dim, ...], *, packed: bool = False) -> Launch:
        arrays = program.operands.arrays
        named, transposes = elementwise.name_dims(program, dims)
        widest = max(storage.itemsize for storage in arrays)
        tile = tuning.map_tile(program, named[STACK].size, named[LANE].size, transposes, packed)
        # One vector length for all operands, so that no element changes threads.
        accesses = tuple(
            classify(operand, storage, named, tile.extents, VECTOR_BYTES // widest)
            for operand, storage in enumerate(arrays)
        )
        variant = MapVariant(program, tile, len(named) - 2, accesses)
        return self._launch(variant, elementwise.measure(named, tile))

    def stencil(self, program: MapProgram, lines: int, length: int, step: int) -> Launch | None:
        if (lines * length if step == 1 else step) % QUAD or length * step < QUAD:
            return None
        tile = tuning.map_tile(program, 1, length, transposes=False)
        variant = StencilVariant(program, tile, step == 1, (Access(LANE, QUAD),))
        return self._launch(variant, stencil.measure(lines, length, step))

    def scan(self, program: ScanProgram, layout: ScanLayout) -> Launch:
        return self._scan(program, None, layout)

    def round_trip(self, outward: ScanProgram, back: ScanProgram, layout: ScanLayout) -> Launch:
        return self._scan(back, outward, layout)

    def _scan(
        self, program: ScanProgram, outward: ScanProgram | None, layout: ScanLayout
    ) -> Launch:
        operands = stored_operands(program, outward)
        inputs = list(zip(operands.inputs, layout.axis.strides, strict=False))
        streamed = [(storage, stride) for storage, stride in inputs if stride]
        work = tuning.scan_work(program, outward is not None, streamed, layout.lanes.size)
        tile = tuning.scan_tile(work, layout.axis.size)
        geometry = (chain if tile.chained else walk).measure(layout, tile)
        accesses = []
        for operand, storage in enumerate(operands.inputs + operands.outputs):
            if operand < len(inputs) and not layout.axis.strides[operand]:
                accesses.append(Access(steady=True))
                continue
            access = classify(
                operand, storage, geometry.dims, tile.extents, VECTOR_BYTES // storage.itemsize
            )
            is_cut = access.contiguous and geometry.dims[access.contiguous].size % access.vector
            accesses.append(Access(access.contiguous) if is_cut else access)
        batch_rank = len(geometry.dims) - len(tile.extents)
        return self._launch(
            ScanVariant(program, outward, tile, batch_rank, tuple(accesses)), geometry
        )

    def _launch(self, variant: Variant, geometry: Geometry) -> Launch:
        """Addresses differ from call to call, so each call picks the kernel for its alignment."""
        scratch = build_routine(variant, self._runtime.dialect).scratch
        size = max(scratch.size(geometry), 1) if scratch else 0
        vectored = [i for i, access in enumerate(variant.accesses) if access.vector > 1]
        if not vectored:
            return Launch(self._bind(variant, geometry), size)
        unvectored = variant._replace(
            accesses=tuple(a._replace(vector=1) for a in variant.accesses)
        )
        aligned = functools.cache(lambda: self._bind(variant, geometry))
        unaligned = functools.cache(lambda: self._bind(unvectored, geometry))

        def run(words: Sequence[int], stream: int) -> None:
            for operand in vectored:
                if words[operand] % VECTOR_BYTES:
                    return unaligned()(words, stream)
            aligned()(words, stream)

        return Launch(run, size)

    def _bind(self, variant: Variant, geometry: Geometry) -> Run:
        routine = build_routine(variant, self._runtime.dialect)
        runs = []
        if routine.scratch and routine.zeroed:
            runs.append(self._runtime.zeroing(routine.scratch.size(geometry)))
        for kernel, count in routine.stages:
            programs = count(geometry)
            if programs > _MOST_PROGRAMS:
                raise ValueError("the array has too many elements for one GPU call; split it")
            if programs:
                parameters = [measure(geometry) for measure in kernel.measures]
                runs.append(self._runtime.bind(kernel, programs, parameters))
        if len(runs) == 1:
            return runs[0]

        def run_all(words: Sequence[int], stream: int) -> None:
            for run in runs:
                run(words, stream)

        return run_all
