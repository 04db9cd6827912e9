"""For one line or a few: a vector holds consecutive positions, and is scanned in log steps."""

from __future__ import annotations

from dataclasses import dataclass

from scanforge._backends.cpu import tuning, windows
from scanforge._backends.cpu.codegen.memory import UNUSED, Extent, store_state
from scanforge._backends.cpu.codegen.vectors import StateVariable, VectorFunction
from scanforge._backends.cpu.planning import Scratch
from scanforge._backends.cpu.scans.schedule import Chunk, Finals, Group, Schedule, scan_lanes
from scanforge._expr.program import State, Storage


@dataclass(frozen=True)
class Packed(Schedule):
    """A vector keeps the order of memory; a reversed scan runs through it from the top."""

    lines: int

    @property
    def positions(self) -> int:
        return self.width // self.lines

    @property
    def chunk_size(self) -> int:
        return self.positions * tuning.CHAIN_LENGTH

    def plan_access(
        self,
        storage: Storage,
        is_input: bool,
        strides: tuple[int, int],
        shape: tuple[int, int],
        scratch: Scratch,
    ) -> windows.Access[int]:
        if self.lines == 1:  # a window of one long row
            strides, shape = strides[::-1], shape[::-1]
        return windows.plan_access(storage, is_input, strides, shape, scratch, gapless=True)

    def spread(self, code: VectorFunction, state: State) -> State:
        return code.permute(state, [lane % self.lines for lane in range(self.width)])

    def write_chunk(self, group: Group, chunk: Chunk) -> Finals:
        code, program, lines, width = group.code, group.program, self.lines, self.width
        lanes = [range(row * lines, (row + 1) * lines) for row in range(self.positions)]
        if program.reverse:
            lanes.reverse()
        ranks, previous = [UNUSED] * width, list(range(width, 2 * width))
        for position, here in enumerate(lanes):
            for line, lane in enumerate(here):
                ranks[lane] = position
                if position:
                    previous[lane] = lanes[position - 1][line]
        last = [lanes[-1][lane % lines] for lane in range(width)]

        lowest = chunk.lowest_index(group)
        corner, shape = (
            ((0, lowest), (1, chunk.size)) if lines == 1 else ((lowest, 0), (chunk.size, lines))
        )
        inputs = [window.shifted(*corner) for window in group.inputs]
        outputs = [window.shifted(*corner) for window in group.outputs if chunk.carry is not None]
        carry = program.identity() if chunk.carry is None else group.load(chunk.carry)
        total, latest = (StateVariable(code, program.identity()) for _ in range(2))
        with (
            windows.opened(inputs, outputs, *shape),
            code.loop(0, chunk.size, self.positions) as done,
        ):
            extent = Extent(chunk.size - done, ranks)
            offset = (extent.limit - self.positions if program.reverse else done) * lines
            elements = windows.load_all(inputs, 0, offset, extent)
            own, earlier = scan_lanes(group, program.lift(elements), lanes), total.get()
            prefix = program.combine(earlier, own)
            if program.heavy:
                total.set(code.permute(prefix, last))
            else:  # the same value, without a shuffle in the chain that each vector waits for
                total.set(program.combine(earlier, code.permute(own, last)))
            if chunk.carry is not None:
                before = program.combine(carry, code.permute(prefix, previous, earlier))
                after = program.combine(carry, prefix)
                windows.store_all(outputs, 0, offset, extent, program.emit(before, after, elements))
                latest.set(after)
        store_state(code, chunk.total, total.get())

        row = (chunk.size - 1) % self.positions
        if program.reverse:
            row = -row + (self.positions - 1)
        return lambda _: group.from_lane(latest.get(), row * lines)
