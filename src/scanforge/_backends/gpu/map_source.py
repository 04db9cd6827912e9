"""Renders an elementwise program as the struct that its kernels work with."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from scanforge._backends.gpu.arguments import Constants, with_constants
from scanforge._backends.gpu.images import Access, argument_fields
from scanforge._backends.gpu.render import function, item_name, literal, struct_of, type_name
from scanforge._backends.gpu.runtime import Kernel
from scanforge._backends.gpu.source import arrays, assemble, elements, traits
from scanforge._backends.gpu.tuning import MapSetting
from scanforge._expr.graph import leaf
from scanforge._expr.program import MapProgram, Operands


def stored_operands(program: MapProgram) -> Operands:
    """Without an output that all positions share."""
    is_shared = program.reduces or program.scatters
    return program.operands._replace(outputs=()) if is_shared else program.operands


@functools.cache
def tiled_kernel(
    program: MapProgram,
    setting: MapSetting,
    rank: int,
    accesses: tuple[Access, ...],
    constants: Constants,
) -> Kernel:
    effect = "REDUCES" if program.reduces else "SCATTERS" if program.scatters else "STORES"
    rendered = [
        _arguments(program, f"Grid grid; Divisor lanes; {argument_fields(accesses)}"),
        with_constants(constants),
        *map(Access.declaration, accesses, itertools.count(), program.operands.arrays),
        _map(program, [f"static constexpr Effect EFFECT = {effect};"]),
    ]
    sizes = {"RANK": rank, "FIRST_SCALAR": len(program.operands.arrays)}
    return assemble(("movers", "tile", "map"), sizes, rendered, "map_tiled<Map>", setting.threads)


@functools.cache
def dense_kernel(
    program: MapProgram, setting: MapSetting, vector: int, dense: tuple[bool, ...]
) -> Kernel:
    own = traits(
        THREADS=setting.threads,
        DEPTH=setting.depth,
        VECTOR=vector,
        REDUCES=program.reduces,
        VERDICT=len(program.operands.inputs),
    )
    rendered = [
        _arguments(program, "i64 size;"),
        *_dense_arrays(program, dense),
        _map(program, own),
    ]
    constants = {"FIRST_SCALAR": len(program.operands.arrays)}
    return assemble(("dense",), constants, rendered, "map_dense<Map>", setting.threads)


@functools.cache
def many_kernel(program: MapProgram, setting: MapSetting, count: int, blocks: int) -> Kernel:
    own = traits(THREADS=setting.threads, ARRAYS=count, BLOCKS=blocks, Only="A0")
    rendered = [
        f"struct Arguments {{ u64 words[{2 * count + 1}]; }};",
        *_dense_arrays(program, [True]),
        _map(program, own),
    ]
    return assemble(("dense",), {}, rendered, "reduce_many<Map>", setting.threads)


@functools.cache
def stencil_kernel(program: MapProgram, setting: MapSetting, is_adjacent: bool) -> Kernel:
    names = ("below", "own", "above", "ends")
    types = [storage.type for storage in program.operands.inputs]
    ((byte,),) = program.apply([(leaf(*pair),) for pair in zip(names, types, strict=True)])
    members = [
        *traits(Arguments="::Arguments", Integer=type_name(types[0]), ADJACENT=is_adjacent),
        *traits(THREADS=setting.threads, DEPTH=setting.depth),
        "const Arguments& args;",
        function("u8 apply(Integer below, Integer own, Integer above, u8 ends)", byte),
    ]
    rendered = [
        "struct Arguments { u64 words[2]; i64 size, period, step, advance; };",
        struct_of("Map", members),
    ]
    return assemble(("stencil",), {}, rendered, "stencil<Map>", setting.threads)


def _arguments(program: MapProgram, fields: str) -> str:
    count = len(program.operands.arrays) + program.operands.scalars
    return f"struct Arguments {{ u64 words[{count}]; {fields} }};"


def _dense_arrays(program: MapProgram, dense: Sequence[bool]) -> list[str]:
    return [
        f"typedef Array<{item_name(storage)}, {operand}, {literal(is_dense)}> A{operand};"
        for operand, (storage, is_dense) in enumerate(
            zip(program.operands.arrays, dense, strict=False)
        )
    ]


def _map(program: MapProgram, own: Sequence[str]) -> str:
    inputs, outputs, *_ = stored_operands(program)
    results = program.apply(elements("inputs", inputs))
    declaration = "typedef Outputs::Items Results;"
    if program.reduces:
        declaration = "struct Results { u8 holds; };"
    elif program.scatters:
        declaration = (
            f"struct Results {{ struct {{ i64 index; u8 byte; }} writes[{len(results)}]; }};"
        )
    members = [
        *traits(Arguments="::Arguments", Inputs=arrays(range(len(inputs)))),
        *traits(Outputs=arrays(range(len(inputs), len(inputs + outputs)))),
        *own,
        "const Arguments& args;",
        declaration,
        function("Results apply(const Inputs::Items& inputs)", itertools.chain(*results)),
    ]
    return struct_of("Map", members)
