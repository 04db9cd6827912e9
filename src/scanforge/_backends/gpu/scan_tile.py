"""One tile of a scan: from memory to the threads' runs, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

from scanforge._backends.gpu.geometry import AXIS, LANE, STACK, Access
from scanforge._backends.gpu.runs import PlainPrefixes, Prefixes
from scanforge._backends.gpu.source import Source, triton_type
from scanforge._backends.gpu.teams import Carry, Teams
from scanforge._backends.gpu.tuning import Tile
from scanforge._backends.gpu.window import Window, to_parts, to_words
from scanforge._dtypes import BOOL, INT32
from scanforge._expr.graph import Value, const, leaf
from scanforge._expr.numbers import choose
from scanforge._expr.plain_products import has_products
from scanforge._expr.program import Element, Operands, ScanProgram, State

# For each element of a thread's run, in memory order: its inputs.
Run = list[list[Element]]


class ScanVariant(NamedTuple):
    """Everything that a scan's kernels depend on."""

    program: ScanProgram
    # The opposite scan whose outputs are the first inputs of `program`, in a round trip.
    outward: ScanProgram | None
    tile: Tile
    batch_rank: int
    accesses: tuple[Access, ...]

    @property
    def operands(self) -> Operands:
        return stored_operands(self.program, self.outward)

    def new_source(self, *, scratch: bool) -> tuple[Source, Teams]:
        source = Source(len(self.operands.arrays), self.operands.scalars, scratch=scratch)
        return source, Teams(source, self.tile.teams, self.tile.members)


def stored_operands(program: ScanProgram, outward: ScanProgram | None) -> Operands:
    unstored = len(outward.operands.outputs) if outward else 0
    return program.operands._replace(inputs=program.operands.inputs[unstored:])


class Lines:
    """The lines that some teams work on, for the operands that have one element for each."""

    def __init__(self, variant: ScanVariant, teams: Teams, window: Window):
        self._operands, self._teams, self._window = variant.operands, teams, window
        columns = variant.tile.columns
        offsets = {STACK: teams.team >> columns.bit_length() - 1, LANE: teams.team & columns - 1}
        self._offsets = {dim: offset for dim, offset in offsets.items() if dim in window.inside}
        self.exists = const(True, BOOL)
        for dim, offset in self._offsets.items():
            self.exists = self.exists & (offset < leaf(window.inside[dim], INT32))

    def start(self, program: ScanProgram) -> State:
        return program.start(self._inputs(program))

    def end(self, program: ScanProgram, state: State, holder: Value) -> None:
        """Stores the line outputs from the threads where `holder` is true."""
        source, shape = self._teams.source, self._teams.shape
        first = len(self._operands.arrays) - len(self._operands.line_outputs)
        mask = source.spread(holder & self.exists, shape)
        for operand, element in enumerate(program.end(state, self._inputs(program)), first):
            for pointers, part in zip(self._pointers(operand), element, strict=True):
                source.line(f"tl.store({pointers}, {source.spread(part, shape)}, mask={mask})")

    def load_steady(self, operand: int) -> list[Value]:
        """A tile that lies outside the array has no lines to read."""
        return self._load(operand, self.exists & (leaf(self._window.inside[AXIS], INT32) > 0))

    def _load(self, operand: int, wanted: Value) -> list[Value]:
        source, type = self._teams.source, self._operands.arrays[operand].type
        mask = source.spread(wanted, self._teams.shape)
        return [source.value(f"tl.load({p}, mask={mask})", type) for p in self._pointers(operand)]

    def _inputs(self, program: ScanProgram) -> list[Element]:
        first = len(self._operands.inputs + self._operands.outputs)
        operands = range(first, first + len(program.operands.line_inputs))
        return [tuple(self._load(operand, self.exists)) for operand in operands]

    def _pointers(self, operand: int) -> list[str]:
        source, (type, parts) = self._teams.source, self._operands.arrays[operand]
        offsets = {dim: source.name(offset) for dim, offset in self._offsets.items()}
        address = f"tl.broadcast_to({self._window.address(operand, offsets)}, {self._teams.shape})"
        pointers = source.let(f"{address}.to(tl.pointer_type({triton_type(type)}))")
        return [f"{pointers} + {part}" for part in range(parts)]


class ScanTile:
    """A tile at `origin`. Team number `s * columns + c` has column c of layer s of the stack."""

    def __init__(
        self, variant: ScanVariant, teams: Teams, origin: Mapping[str, str], exists: str = ""
    ):
        self._variant, self._teams, self._source = variant, teams, teams.source
        tile = self._tile = variant.tile
        self._window = Window(self._source, tile.extents, origin)
        if exists:
            inside = self._window.inside
            inside[AXIS] = self._source.let(f"tl.where({exists}, {inside[AXIS]}, 0)", "inside")
        self.lines = Lines(variant, teams, self._window)
        self._first = teams.member * tile.run
        if tile.chained:
            self._first += (teams.team >> tile.columns.bit_length() - 1) * tile.piece
        # How many elements of the line lie at or after the start of each thread's run.
        self._left = leaf(self._window.inside[AXIS], INT32) - self._first

    def load(self, program: ScanProgram, hint: str = "") -> list[list[Value]]:
        """Starts to read the stored inputs of `program`: the main scan or the outward one."""
        variant = self._variant
        inputs = (variant if program is variant.program else program).operands.inputs
        return [
            self.lines.load_steady(operand)
            if access.steady
            else self._window.load(operand, storage, access, hint=hint)
            for operand, (storage, access) in enumerate(zip(inputs, variant.accesses, strict=False))
        ]

    def deal(self, loaded: list[list[Value]], outward_carry: Carry | None) -> Run:
        """Each thread's inputs. With a carry, the first ones come from the outward scan."""
        run: Run = [[] for _ in range(self._tile.run)]
        operands = zip(loaded, self._variant.operands.inputs, self._variant.accesses, strict=False)
        for words, storage, access in operands:
            if access.steady:
                elements = [tuple(words)] * len(run)
            else:
                places = zip(*map(self._to_runs, words), strict=True)
                elements = [to_parts(place, storage) for place in places]
            for inputs, element in zip(run, elements, strict=True):
                inputs.append(element)
        outward = self._variant.outward
        if outward and outward_carry:
            own = [inputs[: len(outward.operands.inputs)] for inputs in run]
            passed, _ = self._scan(outward, own, outward_carry)
            run = [first + rest for first, rest in zip(passed, run, strict=True)]
        return run

    def total(self, program: ScanProgram, run: Run) -> State:
        """Each team's total, in its last member."""
        return self._teams.total(program, self._prefixes(program, run).total(), program.reverse)

    def write(self, run: Run, carry: Carry, is_last_tile: str, hint: str = "") -> State:
        """Scans and stores. In a walk, returns the state after each thread's run."""
        program, operands = self._variant.program, self._variant.operands
        outputs, (*end, last) = self._scan(program, run, carry)
        for index, storage in enumerate(operands.outputs):
            operand = len(operands.inputs) + index
            words = zip(*(to_words(element[index], storage) for element in outputs), strict=True)
            tensors = [self._from_runs(word) for word in words]
            self._window.store(
                operand, storage, self._variant.accesses[operand], tensors, hint=hint
            )
        if end:
            self._end(program, end[0], is_last_tile)
        return last

    def _end(self, program: ScanProgram, state: State, is_last_tile: str) -> None:
        holder = (self._left > 0) & (self._left <= self._tile.run)
        state = tuple(leaf(self._source.name(part), part.type) for part in state)
        with self._source.block(f"if {is_last_tile}"):
            self.lines.end(program, state, self._first.equals(0) if program.reverse else holder)

    def _at_end(self, program: ScanProgram, states: list[State]) -> State:
        """Of the states after each element, the one after the last that lies inside the line."""
        if program.reverse:
            return states[-1]
        state = states[0]
        for k in range(1, self._tile.run):
            state = choose(self._left > k, states[k], state)
        return state

    def _prefixes(self, program: ScanProgram, run: Run) -> Prefixes:
        """What lies beyond the end of the line matters only if it comes first."""
        states = [program.lift(inputs) for inputs in run]
        if program.reverse:
            identity = program.identity()
            states = [choose(self._left > k, x, identity) for k, x in enumerate(states)][::-1]
        if not (self._tile.multiplies_plainly and has_products(program)):
            return Prefixes(program, states)
        idle = (self._left <= 0) | ~self.lines.exists
        return PlainPrefixes(program, states, self._teams, self._left >= len(run), idle)

    def _scan(self, program: ScanProgram, run: Run, carry: Carry) -> tuple[Run, list[State]]:
        """The outputs in memory order; the state at the line's end, if wanted, and at the run's."""
        order = slice(None, None, -1 if program.reverse else 1)
        count = len(program.operands.outputs)

        def results(states: list[State]) -> list[Element]:
            steps = zip(states, states[1:], run[order], strict=False)
            outputs = [program.emit(*step) for step in steps][order]
            ends = [self._at_end(program, states[1:])] if program.operands.line_outputs else []
            return [*chain(*outputs), *ends, () if self._tile.chained else states[-1]]

        prefixes = self._prefixes(program, run)
        before = self._teams.before(program, prefixes.total(), program.reverse, carry)
        flat = iter(prefixes.after(before, results))
        return [list(islice(flat, count)) for _ in run], list(flat)

    def _to_runs(self, loaded: Value) -> list[Value]:
        """One tensor for each place in a run.

        With that place as the slowest dimension, Triton makes one pass through shared memory and
        the halving is only a renaming of registers.
        """
        tile, source = self._tile, self._source
        shape = [tile.stack, tile.members, tile.run, tile.columns]
        box = f"tl.reshape({source.name(loaded)}, {shape})"
        rows = tile.run * tile.teams
        names = [source.let(f"tl.reshape(tl.permute({box}, (2, 0, 3, 1)), {[rows, tile.members]})")]
        while rows > tile.teams:
            rows //= 2
            wholes, names = names, []
            for whole in wholes:
                names += [source.fresh(), source.fresh()]
                halves = f"tl.permute(tl.reshape({whole}, {[2, rows, tile.members]}), (1, 2, 0))"
                source.line(f"{names[-2]}, {names[-1]} = tl.split({halves})")
        return [leaf(name, loaded.type) for name in names]

    def _from_runs(self, values: Sequence[Value]) -> Value:
        tile, source = self._tile, self._source
        names = [source.spread(value, self._teams.shape) for value in values]
        rows = tile.teams
        while len(names) > 1:
            rows *= 2
            names = [
                source.let(
                    f"tl.reshape(tl.permute(tl.join({a}, {b}), (2, 0, 1)), {[rows, tile.members]})"
                )
                for a, b in zip(names[::2], names[1::2], strict=True)
            ]
        box = f"tl.reshape({names[0]}, {[tile.run, tile.stack, tile.columns, tile.members]})"
        tensor = f"tl.reshape(tl.permute({box}, (1, 3, 0, 2)), {self._window.shape})"
        return source.value(tensor, values[0].type)
