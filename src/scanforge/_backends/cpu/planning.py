"""What the plans of all kernels share: scratch memory, and how items are dealt to threads."""

from __future__ import annotations

import math
from collections.abc import Sequence

from scanforge._backends.cpu import tuning
from scanforge._backends.cpu.runtime.pool_code import SPACING, Job
from scanforge._expr.program import Operands
from scanforge._layout import Dim


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple


class Scratch:
    """Lays out one thread's scratch. The first bytes are for the kernel's own bookkeeping."""

    def __init__(self) -> None:
        self.size = SPACING

    def reserve(self, size: int) -> int:
        offset = self.size
        self.size += round_up(size, SPACING)
        return offset


def element_bytes(operands: Operands) -> int:
    return sum(storage.itemsize for storage in operands.inputs + operands.outputs) or 1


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
    return Job(kernel, items, items_per_turn, threads, threads, scratch.size, 0, 0, 0, 0)


def with_premapped_output(job: Job[int], operands: Operands, dims: Sequence[Dim]) -> Job[int]:
    """For a job whose threads write close to each other. Only a dense output can be fresh."""
    if job.threads == 1 or not operands.outputs:
        return job
    word, size = len(operands.inputs), operands.outputs[0].itemsize
    moving = [(dim.strides[word], dim.size) for dim in dims if dim.size > 1]
    for stride, count in sorted(moving):
        if stride != size:
            return job
        size *= count
    if size < 2 * tuning.HUGE_PAGE_BYTES:
        return job
    return job._replace(premap_word=word, premap_bytes=size)
