"""Asks for memory before it is needed.

A scan's arithmetic fills the processor's queues, so its own loads start too late, and tiles move
in bursts. Each step of a schedule therefore prefetches as much memory as a step uses.
"""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.windows import Window
from scanforge._layout import Dim, ceil_div

T = TypeVar("T", int, Word)


class Lookahead(NamedTuple, Generic[T]):
    """The step at a position and lane prefetches `offset + position * pitch + lane * spacing`."""

    # The offsets while a block is being totalled, and while it is being scanned.
    totalling: T
    scanning: T
    pitch: T
    spacing: T


def plan(
    operand: int,
    itemsize: int,
    dims: tuple[Dim, Dim, Dim],
    width: int,
    reverse: bool,
    next_block: int,
    band_rows: int,
) -> Lookahead[int]:
    """`dims` are the axis, the lanes of one group, and the loop that leads to the next group.

    Unless `next_block` is 0, the block being scanned is cached, and the next is that far along.
    """
    axis, lanes, groups = dims
    pitch, spacing = axis.strides[operand], lanes.strides[operand]
    step_bytes = lanes.size * itemsize
    group_bytes = axis.size * step_bytes
    next_group = groups.strides[operand] * ceil_div(tuning.PREFETCH_BYTES, group_bytes)
    if lanes.size > 1 and abs(pitch) < abs(spacing):
        # Lines that are transposed into lanes: sweep through the next group's memory in order.
        return Lookahead(next_group, next_group, pitch * width, spacing)
    first = (axis.size - 1) * pitch if reverse else 0
    pitch = -pitch if reverse else pitch
    if groups.size > 1 and group_bytes <= tuning.FARTHEST_PREFETCH_BYTES:
        return Lookahead(first + next_group, first + next_group, pitch, spacing)
    steps = max(ceil_div(tuning.PREFETCH_BYTES, step_bytes), band_rows)
    return Lookahead(first + pitch * steps, first + pitch * (next_block or steps), pitch, spacing)


def write(
    window: Window,
    lookahead: Lookahead[Word],
    is_scanning: bool,
    position: Word,
    lane: Integer,
    count: int,
) -> None:
    offset = lookahead.scanning if is_scanning else lookahead.totalling
    address = window.corner + offset + lookahead.pitch * position + lookahead.spacing * lane
    window.code.prefetch(address, count * window.storage.itemsize)
