"""Lets tables share scratch memory if no stage needs both."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from scanforge._layout import ceil_div

_ALIGNMENT = 256


def packed(sizes: Sequence[int], uses: Sequence[Collection[int]]) -> tuple[dict[int, int], int]:
    """Each table's offset, and the bytes of all. `uses` has the tables of each stage in turn."""
    first = {table: stage for stage, tables in reversed([*enumerate(uses)]) for table in tables}
    last = {table: stage for stage, tables in enumerate(uses) for table in tables}
    starts: dict[int, int] = {}
    ends: dict[int, int] = {}
    for table in sorted(last, key=lambda table: (-sizes[table], table)):
        start, size = 0, ceil_div(sizes[table], _ALIGNMENT) * _ALIGNMENT
        for other in sorted(starts, key=starts.__getitem__):
            is_live = first[other] <= last[table] and first[table] <= last[other]
            if is_live and starts[other] < start + size:
                start = max(start, ends[other])
        starts[table], ends[table] = start, start + size
    return starts, max(ends.values())
