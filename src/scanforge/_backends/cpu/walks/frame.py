"""What a kernel is compiled for, and how it lays out its scratch memory."""

from __future__ import annotations

from typing import Generic, NamedTuple, TypeVar

from scanforge._backends.cpu import planning, tuning
from scanforge._backends.cpu.codegen.ir import Word
from scanforge._backends.cpu.walks.graphs import graph_of
from scanforge._backends.cpu.walks.places import Form
from scanforge._expr.encoding import Encoding
from scanforge._expr.graph import Value
from scanforge._expr.walk import INTERVAL, Port, WalkProgram
from scanforge._layout import Shape

T = TypeVar("T", int, Word)


class Variant(NamedTuple):
    program: WalkProgram
    # The lanes of a group.
    width: int
    # Where a group is one lane, vectors may run along core dimensions instead.
    core_width: int
    # How many blocks the backward pass redoes side by side.
    blocks: int
    # For each array, whether a group's lanes share one element. Such an output is their sum.
    shared: tuple[bool, ...]


class Tiling(NamedTuple, Generic[T]):
    """The head of a kernel's plan. An `Access` and a transfer follow for each array."""

    transfer: T
    length: T
    tile_steps: T
    lanes: T
    strip_lanes: T


class Access(NamedTuple, Generic[T]):
    # From the array's address to its element of the first step.
    offset: T
    time_stride: T
    lane_stride: T
    # Whether a whole group's rows lie in the array as they would in the tile.
    is_direct: T


class Operand(NamedTuple):
    """An array of the program."""

    port: Port
    # Of one step's row in the tile.
    form: Form
    is_input: bool
    is_save: bool


class Slot(NamedTuple):
    form: Form
    offset: int


def operands_of(variant: Variant) -> list[Operand]:
    program = variant.program
    walk, shapes = program.walk, input_shapes(program)
    cores = [shapes.get(i) for i, source in enumerate(program.sources) if not source.by_value]
    inputs = len(cores)
    cores += [output.value.shape for output in walk.outputs]
    first_save = len(cores)
    cores += [walk.starts[number].shape for number, _ in walk.saved]
    operands = []
    for place, ((port, encoding), core) in enumerate(zip(program.arrays, cores, strict=True)):
        shape = (0,) * (len(port.core) or 1) if core is None else core
        form = Form(encoding, shape, 1 if variant.shared[place] else variant.width)
        is_save = place >= first_save
        is_input = place - first_save < len(walk.restored) if is_save else place < inputs
        operands.append(Operand(port, form, is_input, is_save))
    return operands


def input_shapes(program: WalkProgram) -> dict[int, Shape]:
    """Of the inputs that are read."""
    walk = program.walk
    controls = walk.only, *(output.port.entry for output in walk.outputs)
    shapes = {x.attr: x.shape for x in graph_of(program).nodes if x.op == "argument"}
    return {number: () for number in controls if number is not None} | shapes


class Frame:
    """A thread's scratch: the tiles, what a step needs briefly, then a record for each group."""

    def __init__(self, variant: Variant):
        self.variant = variant
        self.graph = graph = graph_of(variant.program)
        self.operands = operands_of(variant)
        walk, width = variant.program.walk, variant.width
        self.core_width = variant.core_width
        self.is_unrolled = graph.operations <= tuning.MOST_UNROLLED_OPERATIONS
        numbers = [i for i, source in enumerate(variant.program.sources) if not source.by_value]
        # The places among the operands, by the numbers of inputs, outputs and parts of the state.
        self.inputs = {number: place for place, number in enumerate(numbers)}
        self.outputs = range(len(numbers), len(numbers) + len(walk.outputs))
        self.saves = {n: place for place, (n, _) in enumerate(walk.saved, self.outputs.stop)}

        # Each lane adds up its share of a shared output, and the vector is summed once for a tile.
        tallied = {
            place: self.form(value)
            for place, value in zip(self.outputs, graph.outputs, strict=True)
            if variant.shared[place] and width > 1
        }
        timed = [i for i, x in enumerate(self.operands) if x.port.time is not None]
        row = sum(tallied.get(i, self.operands[i].form).size for i in timed)
        steps = min(tuning.WALK_TILE_BYTES // max(row, 1), tuning.MOST_TILE_STEPS)
        self.most_steps = max(1 << steps.bit_length() >> 1, INTERVAL if walk.saves else 1)

        self._scratch = planning.Scratch()
        self.tiles = [self.reserve(x.form, self._rows(x)) for x in self.operands]
        self.tallies = {
            i: self.reserve(x, self._rows(self.operands[i])) for i, x in tallied.items()
        }
        self.bytes_to_clear = self._scratch.size

        # A record's first word says whether the group is wanted.
        self.record_bytes = tuning.CACHE_LINE_BYTES
        self.states = {n: self._in_record(x) for n, x in graph.starts.items()}
        shared = self._shared_nodes()
        self.common = {x: self.reserve(self.form(x, 1)) for x in graph.hoisted if x in shared}
        self.own = {x: self._in_record(x) for x in graph.hoisted if x not in shared}

    @property
    def records(self) -> int:
        """Where the groups' records begin, once the code is written."""
        return self._scratch.size

    def form(self, node: Value, lanes: int = 0) -> Form:
        return Form(Encoding(node.type), node.shape, lanes or self.variant.width)

    def reserve(self, form: Form, rows: int = 1) -> Slot:
        return Slot(form, self._scratch.reserve(form.size * rows))

    def _rows(self, operand: Operand) -> int:
        if operand.port.time is None:
            return 1
        return self.most_steps // INTERVAL if operand.is_save else self.most_steps

    def _in_record(self, node: Value) -> Slot:
        slot = Slot(self.form(node), self.record_bytes)
        self.record_bytes += planning.round_up(slot.form.size, tuning.CACHE_LINE_BYTES)
        return slot

    def _shared_nodes(self) -> set[Value]:
        shared: set[Value] = set()
        for node in self.graph.nodes:
            if node.op == "argument" and node.attr in self.inputs:
                if self.variant.shared[self.inputs[node.attr]]:
                    shared.add(node)
            elif node.op != "state" and shared.issuperset(node.args):
                shared.add(node)
        return shared
