"""Keeps what a block's results overwrite, so that a scan in place can go over a chunk again."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import movers, target
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans.schedule import Chunk, Group

T = TypeVar("T", int, Word)


class Backup(NamedTuple, Generic[T]):
    """Of the first output. An element is a bundle of lanes."""

    save: T
    restore: T
    # An offset in a block's memo, and the bytes there for each position of a block.
    place: T
    pitch: T
    row_stride: T
    lane_stride: T
    bundle: T
    # Whether a chunk is moved as one long row, which is faster than many short ones.
    is_one_row: T


NO_BACKUP = Backup(0, 0, 0, 0, 0, 0, 0, 0)


def plan(
    itemsize: int,
    strides: tuple[int, int],
    shape: tuple[int, int],
    is_whole: bool,
    bundle: int,
    memo: Scratch,
) -> Backup[int]:
    """`strides` and a block's `shape` are along the axis, then along the lanes of a group.

    A group `is_whole` if no other has fewer lanes.
    """
    (row_stride, lane_stride), (rows, lanes) = strides, shape
    itemsize, lane_stride, lanes = itemsize * bundle, lane_stride * bundle, lanes // bundle
    lane_stride = row_stride if lanes == 1 else lane_stride
    is_one_row = lanes == 1 or (row_stride == lanes * lane_stride and is_whole)
    save, restore = (
        movers.address(
            movers.choose(itemsize, to_tile, row_stride, lane_stride, 1 if is_one_row else rows),
            target.host(),
        )
        for to_tile in (True, False)
    )
    pitch = lanes * itemsize
    place = memo.reserve(rows * pitch)
    return Backup(save, restore, place, pitch, row_stride, lane_stride, bundle, is_one_row)


def move(backup: Backup[Word], mover: Word, group: Group, chunk: Chunk, kept: Word) -> None:
    """Saves a chunk at `kept`, or restores it."""
    output, lanes = group.outputs[0], group.lanes // backup.bundle
    array = output.corner + backup.row_stride * chunk.lowest_index(group)
    is_one_row = backup.is_one_row.differs(0)
    shape = is_one_row.choose(1, chunk.size), is_one_row.choose(chunk.size * lanes, lanes)
    group.code.call(mover, array, backup.row_stride, backup.lane_stride, kept, backup.pitch, *shape)
