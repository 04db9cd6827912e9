"""For one line and a heavy operator: each lane walks its own run of a chunk.

That takes two combines for an element, where log steps take up to six.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.codegen.states import StateList, store_state
from scanforge._backends.cpu.codegen.stretches import Extent
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans.following import Clamp
from scanforge._backends.cpu.scans.log_sums import LogSumWalk, is_log_sum
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule, scan_lanes
from scanforge._backends.cpu.scans.walks import Walk
from scanforge._backends.cpu.windows import Spot, Window
from scanforge._expr.order import settled
from scanforge._expr.program import State, Storage


class Runs(Schedule):
    """A window's lanes are the runs and its rows the steps, so it always passes through a tile."""

    @property
    def chunk_size(self) -> int:
        return self.width * tuning.CHAIN_LENGTH

    def plan_access(
        self,
        storage: Storage,
        is_input: bool,
        strides: tuple[int, int],
        shape: tuple[int, int],
        scratch: Scratch,
    ) -> windows.Access[int]:
        steps, stride = tuning.CHAIN_LENGTH, strides[0]
        strides, shape = (stride, stride * steps), (steps, self.width)
        return windows.plan_access(storage, is_input, strides, shape, scratch)

    def spread(self, code: VectorFunction, state: State) -> State:
        return code.permute(state, [0] * self.width)

    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        code, program, width = group.code, group.program, self.width
        # A short last chunk has shorter runs. What lies past its end reaches no output.
        steps = (chunk.size + (width - 1)) // width
        everything = Extent(code.constant(width), width)
        inputs = [_as_runs(group, window, chunk, steps) for window in group.inputs]
        outputs = [_as_runs(group, window, chunk, steps) for window in group.outputs]

        def lifted(step: Word) -> State:
            group.prefetch(chunk, step * width, width)
            return program.lift(Spot(step, 0, everything).load(inputs))

        _move(inputs, chunk, steps)
        kind = LogSumWalk if is_log_sum(program) else Walk
        walk = kind(code, program, steps, has_results=chunk.carry is not None)
        lanes = [[lane] for lane in range(width)]
        totals = scan_lanes(group, program.combine, walk.total(lifted), lanes)
        store_state(code, chunk.total, code.permute(totals, [width - 1] * width))
        if chunk.carry is None:
            return lambda _: totals

        earlier_runs = code.permute(totals, [width, *range(width - 1)], program.identity())
        carries = program.combine(group.load(chunk.carry), earlier_runs)
        state_after: Callable[[Word], State] = walk.state_after
        if group.follower:
            state_after = _write_in_order(group, walk, carries, inputs, outputs)
        else:
            with walk.results(carries) as (step, before, after):
                spot = Spot(step, 0, everything)
                spot.store(outputs, program.emit(before, after, spot.load(inputs)))
        _move(outputs, chunk, steps)
        last = chunk.size - 1
        return lambda _: group.extract([state_after(last % steps)], 0, last // steps)


def _write_in_order(
    group: Group, walk: Walk, carries: State, inputs: Sequence[Window], outputs: Sequence[Window]
) -> Callable[[Word], State]:
    """Each run finds its clamps, and then learns the level before it. Gives the final states."""
    code, follower, width = group.code, group.follower, group.code.width
    assert follower
    everything, loose = Extent(code.constant(width), width), Clamp.loose(follower.blank)
    running, clamps = StateVariable(code, loose), StateList(code, loose, tuning.CHAIN_LENGTH)
    with walk.results(carries) as (step, _, after):
        level = follower.order.level(after)
        moves = follower.moves(Spot(step, 0, everything).load(inputs), level)
        clamp = Clamp(*running.get()).then(level, moves)
        running.set(clamp)
        clamps.set(step, clamp[:1] if clamp.highest.op == "const" else clamp)

    earlier, lanes = follower.load(follower.row), [[lane] for lane in range(width)]
    leaving = clamp.like(scan_lanes(group, Clamp.combine, running.get(), lanes, loose)).apply(
        earlier
    )
    follower.store(follower.row, *code.permute((leaving,), [width - 1] * width))
    (entering,) = code.permute((leaving,), [width, *range(width - 1)], (earlier,))
    previous = StateVariable(code, (entering,))
    with code.loop(0, walk.steps) as step:
        spot, level = Spot(step, 0, everything), clamp.like(clamps.get(step)).apply(entering)
        state, elements = walk.state_after(step), spot.load(inputs)
        spot.store(outputs, follower.emit(previous.get()[0], level, state, elements))
        previous.set((level,))
    return lambda step: settled(
        follower.order, walk.state_after(step), clamp.like(clamps.get(step)).apply(entering)
    )


def _as_runs(group: Group, window: Window, chunk: Chunk, steps: Word) -> Window:
    stride, first = window.access.row_stride, chunk.begin
    if group.program.reverse:
        stride, first = -stride, group.length - 1 - first
    access = window.access._replace(row_stride=stride, lane_stride=stride * steps)
    corner = window.shifted(first, 0).corner
    return Window(group.code, window.storage, access, window.scratch, corner)


def _move(operands: Sequence[Window], chunk: Chunk, steps: Word) -> None:
    whole_runs, rest = chunk.size // steps, chunk.size % steps
    for window in operands:
        window.move(steps, whole_runs)
        with window.code.when(rest > 0):
            window.move(rest, 1, first_lane=whole_runs)
