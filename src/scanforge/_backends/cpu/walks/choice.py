"""Which lanes a walk's vectors run along, how wide they are, and how many make a strip."""

from __future__ import annotations

import math

from scanforge._backends.cpu import planning, target, tuning
from scanforge._backends.cpu.walks.frame import Frame, Variant
from scanforge._backends.cpu.walks.graphs import Graph, graph_of
from scanforge._expr.walk import INTERVAL, WalkProgram
from scanforge._layout import Dim, WalkLayout, ceil_div


def arranged(program: WalkProgram, layout: WalkLayout) -> WalkLayout:
    """With the lanes that vectors run along last. Their size is 1 if vectors have no lanes."""
    graph, lanes = graph_of(program), list(layout.lanes)
    along = planning.innermost_of(lanes, _register_lanes(graph))
    wide = (i for i, dim in enumerate(lanes) if dim.size >= _register_lanes(graph) * _chains(graph))
    along = min((along, *wide), key=lambda i: _scattered(program, layout.time, lanes[i]))
    if 2 * lanes[along].size <= _core_width(graph):
        lanes.append(Dim(1, (0,) * len(layout.cores)))
    else:
        lanes.append(lanes.pop(along))
    return layout._replace(lanes=tuple(lanes))


def variant(
    program: WalkProgram, layout: WalkLayout, shared: tuple[bool, ...], threads: int
) -> Variant:
    graph, (*outer, lanes) = graph_of(program), layout.lanes
    chains, width = _chains(graph), _register_lanes(graph)
    if lanes.size == 1:
        return Variant(program, 1, _core_width(graph), chains, shared)
    # More registers hide more latency, until threads or lanes of a register would stand idle.
    vectors, others = ceil_div(lanes.size, width), math.prod(dim.size for dim in outer)
    while chains > 1 and (vectors * others < chains * threads or -vectors % chains > vectors // 3):
        chains //= 2
    return Variant(program, width * chains, 1, _chains(graph) // chains, shared)


def summing_strip(program: WalkProgram, layout: WalkLayout) -> int:
    """The lanes of a strip that sums them: a multiple of any width, for any number of threads."""
    graph, (*outer, lanes) = graph_of(program), layout.lanes
    strips = ceil_div(tuning.SUMMING_THREADS, math.prod(dim.size for dim in outer))
    size = max(ceil_div(lanes.size, strips), tuning.NARROW_STRIP)
    # Both the states of a strip and the shares of all strips take memory.
    fitting = tuning.WALK_STRIP_BYTES // max(_entries(graph) * graph.itemsize, 1)
    size = min(size, max(fitting, math.isqrt(lanes.size)), tuning.WIDEST_SUMMING_STRIP, lanes.size)
    return planning.round_up(size, _register_lanes(graph) * _chains(graph))


def free_strip(frame: Frame, layout: WalkLayout, threads: int) -> int:
    """The lanes of any other strip: as many as the cache and an even share of the work allow."""
    (*outer, lanes), width = layout.lanes, frame.variant.width
    widest = tuning.NARROW_STRIP if _is_turned(layout) else tuning.WIDEST_STRIP
    most = min(tuning.WALK_STRIP_BYTES // frame.record.size * width, widest)
    count = ceil_div(lanes.size, max(most, width))
    count = planning.round_up(count, threads // math.gcd(threads, math.prod(x.size for x in outer)))
    return planning.round_up(ceil_div(lanes.size, count), width)


def tile_steps(frame: Frame, layout: WalkLayout, strip: int) -> int:
    """Memory is read in long runs: of lanes in a short tile, or of steps in a long one."""
    is_short = strip > frame.variant.width and not _is_turned(layout)
    return min(frame.most_steps, INTERVAL * frame.variant.blocks) if is_short else frame.most_steps


def _scattered(program: WalkProgram, time: Dim, lanes: Dim) -> int:
    """How many arrays would be moved an element at a time, with vectors along these lanes."""
    sizes = (encoding.storage.itemsize for _, encoding in program.arrays)
    strides = zip(sizes, time.strides, lanes.strides, strict=True)
    return sum(0 not in pair and size not in map(abs, pair) for size, *pair in strides)


def _is_turned(layout: WalkLayout) -> bool:
    """Whether some array's steps lie closer together than its lanes."""
    strides = zip(layout.time.strides, layout.lanes[-1].strides, strict=True)
    return any(0 < abs(time) < abs(lane) for time, lane in strides)


def _register_lanes(graph: Graph) -> int:
    return target.host().vector_bytes // graph.itemsize


def _core_width(graph: Graph) -> int:
    """Of vectors that would run along core dimensions."""
    if graph.step.is_unrolled:
        return 1
    longest = max(size for node in graph.nodes for size in (1, *node.shape))
    return min(_register_lanes(graph), 1 << longest.bit_length() >> 1)


def _chains(graph: Graph) -> int:
    """How many independent walks it takes to keep a core busy."""
    room = 2 * tuning.STATE_REGISTERS // max(_entries(graph), 1)
    limits = tuning.CHAINS_BY_OPERATIONS.items()
    return max((n for most, n in limits if graph.step.operations <= most and n <= room), default=1)


def _entries(graph: Graph) -> int:
    """Of a lane's state."""
    return sum(math.prod(node.shape) for node in graph.nexts.values())
