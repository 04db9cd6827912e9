"""Chooses a scan's schedule. This alone fixes the order of combination, and so the bits."""

from __future__ import annotations

from typing import NamedTuple

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.memory import state_bytes
from scanforge._backends.cpu.scans.columns import Columns
from scanforge._backends.cpu.scans.packed import Packed
from scanforge._backends.cpu.scans.runs import Runs
from scanforge._backends.cpu.scans.schedule import Schedule
from scanforge._backends.cpu.target import Target
from scanforge._expr.program import Operands, ScanProgram


class Traits(NamedTuple):
    """What planning needs to know of a program."""

    operands: Operands
    reverse: bool
    heavy: bool
    state_parts: int
    state_bytes: int
    # How many of the state's widest part a register holds.
    register_lanes: int

    @classmethod
    def of(cls, program: ScanProgram, target: Target) -> Traits:
        state = program.identity()
        lanes = target.vector_bytes // max(part.type.itemsize for part in state)
        size = state_bytes(state, 1)
        return cls(program.operands, program.reverse, program.heavy, len(state), size, lanes)


def choose(traits: Traits, length: int, lanes: int) -> Schedule:
    width, is_lone = traits.register_lanes, traits.state_parts == 1
    if lanes == 1:
        is_short = length < (tuning.SHORT_HEAVY_ROW if traits.heavy else tuning.SHORT_ROW)
    else:
        is_short = length * lanes < tuning.SHORT_GROUP
    if is_short or lanes > min(width, tuning.MOST_PACKED_LANES):
        # A lone 64-bit state takes two registers, so that 32-bit elements fill one.
        return Columns(2 * width if is_lone and traits.state_bytes == 8 else width, lines=0)
    if traits.heavy and lanes == 1:
        return Runs(width, lines=1)
    depth = min(max(tuning.PACKED_STEP // width, 1), 4) if is_lone else 2
    return Packed(width, lanes, depth)
