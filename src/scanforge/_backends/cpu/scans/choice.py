"""Chooses a scan's schedule. This alone fixes the order of combination, and so the bits."""

from __future__ import annotations

from typing import NamedTuple

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.states import state_bytes
from scanforge._backends.cpu.planning import element_bytes
from scanforge._backends.cpu.scans.columns import Columns
from scanforge._backends.cpu.scans.deep_columns import DeepColumns
from scanforge._backends.cpu.scans.following import applies_elements
from scanforge._backends.cpu.scans.log_sums import is_log_sum
from scanforge._backends.cpu.scans.packed import Packed
from scanforge._backends.cpu.scans.plain_products import has_products
from scanforge._backends.cpu.scans.runs import Runs
from scanforge._backends.cpu.scans.schedule import Schedule
from scanforge._backends.cpu.target import Target
from scanforge._expr.order import Order
from scanforge._expr.program import Operands, ScanProgram
from scanforge._layout import ceil_div


class Traits(NamedTuple):
    """What planning needs to know of a program."""

    operands: Operands
    reverse: bool
    heavy: bool
    has_products: bool
    is_log_sum: bool
    order: Order | None
    state_parts: int
    state_bytes: int
    # How many of the state's widest part a register holds.
    register_lanes: int
    register_bytes: int

    @property
    def has_16_bit_input(self) -> bool:
        return self.operands.inputs[0].itemsize == 2

    @classmethod
    def of(cls, program: ScanProgram, target: Target) -> Traits:
        state = program.identity()
        lanes = target.vector_bytes // max(part.type.itemsize for part in state)
        size = state_bytes(state, 1)
        multiplies = has_products(program)
        heavy = program.heavy and not multiplies
        return cls(
            program.operands,
            program.reverse,
            heavy,
            multiplies,
            heavy and is_log_sum(program),
            program.order,
            len(state),
            size,
            lanes,
            target.vector_bytes,
        )


def choose(traits: Traits, length: int, lanes: int) -> Schedule:
    width = traits.register_lanes
    if lanes == 1:
        is_short = length < (tuning.SHORT_HEAVY_ROW if traits.heavy else tuning.SHORT_ROW)
    else:
        is_short = length * lanes < tuning.SHORT_GROUP
    if is_short or lanes > min(width, tuning.MOST_PACKED_LANES):
        kind = DeepColumns if traits.is_log_sum and length >= tuning.SHORT_LOG_SUM else Columns
        return kind(_column_width(traits, lanes), lines=0)
    if traits.heavy and lanes == 1:
        return Runs(tuning.HEAVY_REGISTERS * width, lines=1)
    depth = _packed_depth(traits, length, lanes)
    if traits.has_products and traits.register_bytes <= 32 and lanes == 1:
        # Narrow elements come apart faster if they fill a register, unless much of it is padding.
        is_narrow = traits.state_bytes <= 28 and traits.operands.inputs[0].type.itemsize <= 4
        width *= 2 if is_narrow and -length % (2 * width * depth) <= length // 5 else 1
    elif traits.has_products and lanes == 1 and depth == 8 and traits.has_16_bit_input:
        width, depth = 2 * width, 4  # they convert faster in a whole register
    return Packed(width, lanes, depth)


def _column_width(traits: Traits, lanes: int) -> int:
    width = traits.register_lanes
    if traits.heavy:
        wide = tuning.HEAVY_REGISTERS * width
        return width if 1 < lanes < 2 * wide else wide
    most = max(width, tuning.COLUMN_PART_BYTES * min(traits.state_parts, 2) // traits.state_bytes)
    if applies_elements(traits.order):  # a second state is on its way through the registers
        most = 2 * width
    if traits.has_products and traits.state_parts <= 5:  # exponents stay out of the registers
        is_light = traits.state_bytes <= 24 and element_bytes(traits.operands) <= 12
        most = max(most, (4 if is_light and lanes >= 4 * width else 2) * width)
    widths = [w for w in (2, 4, 8, 16, 32, 64) if w <= most]
    if lanes <= min(width, tuning.MOST_PACKED_LANES // 2):  # they will come from the batch
        return widths[-1]
    # Wide steps spread the cost of the loops, which is like that of two more registers.
    return min(widths, key=lambda w: ceil_div(lanes, w) * (w + 2 * width))


def _packed_depth(traits: Traits, length: int, lanes: int) -> int:
    """Interleaving saves log steps, but costs shuffles, which are slow on small elements."""
    if traits.state_bytes < 4:
        return 1 if lanes == 1 else 2
    is_long = length * lanes > tuning.MEDIUM_ROW
    outputs = traits.operands.outputs
    is_complex = any(storage.parts > 1 for storage in outputs)
    if traits.has_products:
        # So many complex numbers would not fit the registers.
        spills = is_complex and traits.register_lanes >= 8
        return 8 if length * lanes >= 8 * traits.register_lanes and not spills else 4
    if applies_elements(traits.order) and lanes == 1 and is_long:  # pairs' log steps are dear
        return 8
    if (traits.state_parts > 1 and lanes > 1) or (is_complex and traits.register_lanes >= 8):
        return 2
    shuffles_well = all(4 <= storage.itemsize <= 8 for storage in outputs)
    return 8 if is_long and shuffles_well and traits.register_bytes <= 32 else 4
