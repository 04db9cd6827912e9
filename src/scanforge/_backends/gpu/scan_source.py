"""Renders a scan's kernel: its operands, its operators and its schedule in `scan.cuh`."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from scanforge._backends.gpu.arguments import Constants, with_constants
from scanforge._backends.gpu.images import Access, argument_fields
from scanforge._backends.gpu.operator_source import OperatorSource
from scanforge._backends.gpu.render import state_struct, struct_of
from scanforge._backends.gpu.runtime import Kernel
from scanforge._backends.gpu.source import arrays, assemble, elements, traits
from scanforge._expr.graph import leaf, ordered
from scanforge._expr.program import Element, Operands, ScanProgram

_REGISTER_FILE = 65536
_TEAMWORK = "team", "carry", "mailbox", "look_back"


class ScanVariant(NamedTuple):
    """Everything that a scan's kernel depends on."""

    program: ScanProgram
    # The opposite scan whose outputs are the first inputs of `program`, in a round trip.
    outward: ScanProgram | None
    schedule: str
    # Whether a short line is a single run.
    is_alone: bool
    rank: int
    accesses: tuple[Access, ...]
    constants: Constants
    chain: tuple[int, int, bool]
    # Whether it is the first kernel of a chained round trip.
    saves: bool
    # The most that a run writes.
    checkpoints: int
    chunk: int
    longest_run: int
    registers: int


def stored_operands(program: ScanProgram, outward: ScanProgram | None) -> Operands:
    unstored = len(outward.operands.outputs) if outward else 0
    return program.operands._replace(inputs=program.operands.inputs[unstored:])


def launch_bounds(registers: int) -> tuple[int, int]:
    """The most threads of a block, and how many such blocks fill a multiprocessor's registers."""
    threads = _REGISTER_FILE // registers // 128 * 128
    return (threads, 1) if threads <= 1024 else (threads // 2, 2)


@functools.cache
def scan_kernel(variant: ScanVariant) -> Kernel:
    program, outward = variant.program, variant.outward
    operands = stored_operands(program, outward)
    numbers = iter(range(len(operands.arrays)))
    names = "Inputs", "Outputs", "LineInputs", "LineOutputs", "Checkpoints"
    groups = {
        name: arrays(itertools.islice(numbers, len(storages)))
        for name, storages in zip(names, (*operands[:4], operands.checkpoints), strict=True)
    }
    count = len(operands.arrays) + operands.scalars
    is_chained = variant.schedule == "CHAINED"
    passed = _passed(outward)
    source = functools.partial(OperatorSource, is_chained=is_chained)
    operators = [source(program, operands, passed).struct("Operator")]
    if outward:
        operators.append(source(outward, operands, [], is_outward=True).struct("Outward"))
    scan = traits(
        Arguments="::Arguments",
        **{name: f"::{name}" for name in (*groups, "Passed", "Operator")},
        Outward="::Outward" if outward else "void",
        Fetched=arrays(lifted_inputs(outward)) if outward and variant.saves else "::Inputs",
        Chained="::Outward" if variant.saves else "::Operator",
        ALONE=variant.is_alone,
        SAVES=variant.saves,
        CHECKPOINTS=variant.checkpoints,
        LOOKS=variant.chain[0],
        BATCH=variant.chain[1],
        APART=variant.chain[2],
        IS_HEAVY=program.heavy and not program.loop,
        ROUND_TRIP=outward is not None,
        CHUNK=variant.chunk,
        LONGEST_RUN=variant.longest_run,
        SCRATCH=count,
    )
    rendered = [
        f"struct Arguments {{ u64 words[{count + is_chained}]; Grid grid; Teams teams;",
        f"  Chain chain; u32 interval; {argument_fields(variant.accesses)} }};",
        with_constants(variant.constants),
        *map(Access.declaration, variant.accesses, itertools.count(), operands.arrays),
        *(f"typedef {group} {name};" for name, group in groups.items()),
        state_struct("Passed", tuple(itertools.chain(*passed))),
        *operators,
        struct_of("Scan", [f"static constexpr Schedule SCHEDULE = {variant.schedule};", *scan]),
    ]
    return assemble(
        ("movers", "tile", *_TEAMWORK, "checkpoints", "run", "handover", "scan"),
        {"RANK": variant.rank, "FIRST_SCALAR": len(operands.arrays)},
        rendered,
        "scan<Scan>",
        *launch_bounds(variant.registers),
    )


@functools.cache
def lifted_inputs(program: ScanProgram) -> tuple[int, ...]:
    """Those that its totals depend on."""
    inputs = elements("inputs", program.operands.inputs)
    used = set(ordered(program.lift(inputs)))
    return tuple(index for index, element in enumerate(inputs) if used.intersection(element))


def _passed(outward: ScanProgram | None) -> list[Element]:
    places = itertools.count()
    return [
        tuple(leaf(f"passed.p{next(places)}", type) for _ in range(parts))
        for type, parts in (outward.operands.outputs if outward else ())
    ]
