"""Segment ids across ranks. They travel with the totals, so they cost no collective of their own.

A rank totals its block as if the first segment began earlier. Whoever then sees that the ids differ
across the edge puts a restart in front of that total.
"""

from __future__ import annotations

from typing import NamedTuple

import torch

from scanforge._calls import split_segments
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.blocks import Block
from scanforge._layout import without_item


def edge_ids(ids: Array, axis: int) -> Array:
    """The lowest and the highest of each line. An empty block's mean nothing."""
    if not ids.shape[axis]:
        return ids.new_zeros((2, *without_item(tuple(ids.shape), axis)), dtype=torch.int64)
    return torch.stack([ids.select(axis, end).to(torch.int64) for end in (0, -1)])


class Boundaries(NamedTuple):
    """For each rank and line: whether a segment ends at the block's lowest and highest element."""

    lowest: Array
    highest: Array

    @classmethod
    def between(cls, edges: Array, lengths: Array) -> Boundaries:
        """From every rank's `edge_ids` and length. It waits for no GPU."""
        size, is_filled = len(lengths), lengths > 0
        ranks = torch.arange(size, device=lengths.device)
        others = torch.where(is_filled, ranks, -1), torch.where(is_filled, ranks, size)
        # The nearest ranks that have elements, or a number beyond the ranks.
        below = torch.where(ranks < ranks[:, None], others[0], -1).amax(1)
        above = torch.where(ranks > ranks[:, None], others[1], size).amin(1)

        def ends(side: int, neighbours: Array) -> Array:
            existing = neighbours.clamp(0, size - 1)
            by_rank = (size, *[1] * (edges.ndim - 2))
            differs = edges[:, side] != edges[existing, 1 - side]
            return is_filled.view(by_rank) & (differs | (existing != neighbours).view(by_rank))

        return cls(ends(0, below), ends(1, above))

    def close(self, marks: Array, axis: int, rank: int) -> None:
        for highest in (False, True):
            split_segments.close(marks, axis, highest, self[highest][rank].unsqueeze(axis))

    def restarted(self, block: Block, messages: Array) -> Array:
        """Every rank's total, as it is with the segments that begin at its edge."""
        totals = messages[:, 0].transpose(0, 1)
        restart = _restart(block).unsqueeze(1).expand(totals.shape)
        joined = block.monoid.join(block.library, restart, totals)
        return torch.where(self[block.request.reverse], joined, totals).transpose(0, 1)[:, None]


def _restart(block: Block) -> Array:
    """The state with which a segment begins: that of an unsegmented line, and a raised flag."""
    request, library = block.request._replace(segmented=False), block.library
    initial = [x if isinstance(x, Scalar) else x.squeeze(request.axis) for x, _ in block.initial]
    start = Block(request, block.inputs[:-1], list(map(library.argument, initial))).start()
    return torch.cat([start, torch.ones_like(start[:1])])
