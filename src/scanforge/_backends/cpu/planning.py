"""What the plans of all kernels share: scratch memory, and how threads share the items."""

from __future__ import annotations

import math
from collections.abc import Sequence

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.runtime.pool_code import SPACING, Job, Premap
from scanforge._expr.program import Operands
from scanforge._layout import Dim, ceil_div

NO_PREMAP = Premap(0, 0, 0, 0, 0)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


class Scratch:
    """Lays out one thread's scratch. The first bytes are for the kernel's own bookkeeping."""

    def __init__(self, bookkeeping: int = SPACING):
        self.size = bookkeeping

    def reserve(self, size: int) -> int:
        offset = self.size
        self.size += round_up(size, SPACING)
        return offset


def element_bytes(operands: Operands) -> int:
    return sum(storage.itemsize for storage in operands.inputs + operands.outputs) or 1


def innermost_of(dims: Sequence[Dim], size: int) -> int:
    """The index of the last dimension that is at least `size` long, or else of the longest."""
    return max(reversed(range(len(dims))), key=lambda index: min(dims[index].size, size))


def useful_threads(cost: int) -> int:
    """For work that takes as long as moving `cost` bytes."""
    return max(cost // tuning.BYTES_PER_THREAD, 1)


def plan_job(
    kernel: int, loops: Sequence[Dim], cost: int, threads: int, scratch: Scratch
) -> Job[int]:
    """A job whose items, the iterations of `loops`, are independent."""
    items = math.prod(loop.size for loop in loops)
    items_per_turn = items if threads == 1 else ceil_div(items * tuning.BYTES_PER_TURN, cost)
    threads = min(threads, items)
    return Job(kernel, items, items_per_turn, threads, threads, scratch.size, 0, 0, 0)


def plan_premap(operands: Operands, dims: Sequence[Dim]) -> Premap[int]:
    """All of the first output, at once. Only a dense one can be fresh, or is all ours to touch."""
    if not operands.outputs:
        return NO_PREMAP
    word, size = len(operands.inputs), operands.outputs[0].itemsize
    for stride, count in sorted((dim.strides[word], dim.size) for dim in dims if dim.size > 1):
        if stride != size:
            return NO_PREMAP
        size *= count
    pages = size // tuning.HUGE_PAGE_BYTES
    return Premap(word, 0, tuning.HUGE_PAGE_BYTES, pages, pages) if pages > 1 else NO_PREMAP
