"""What a walk's code is compiled for, and how it lays out its scratch memory."""

from __future__ import annotations

from typing import NamedTuple

from scanforge._backends.cpu import planning, tuning
from scanforge._backends.cpu.codegen.ir import WORD
from scanforge._backends.cpu.walks.driver import Role, cursor_offset
from scanforge._backends.cpu.walks.graphs import Graph, graph_of
from scanforge._backends.cpu.walks.places import Form
from scanforge._expr.encoding import Encoding
from scanforge._expr.graph import Value
from scanforge._expr.walk import INTERVAL, Port, WalkProgram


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


class Operand(NamedTuple):
    """An input that is read, an output or a save."""

    kind: str
    # Of the input, the output or the part of the state.
    number: int
    # Its first among the launch's words. For an array, that is also its place in a layout.
    word: int
    port: Port
    # Of one row.
    form: Form
    role: Role
    is_input: bool


class Slot(NamedTuple):
    form: Form
    offset: int


class Packing:
    """Lays out arrays one after another."""

    def __init__(self, size: int = 0):
        self._end = size

    @property
    def size(self) -> int:
        return planning.round_up(self._end, tuning.CACHE_LINE_BYTES)

    def add(self, form: Form, rows: int = 1) -> Slot:
        return Slot(form, self.reserve(form.size * rows))

    def reserve(self, size: int) -> int:
        offset = planning.round_up(
            self._end, min(1 << (size - 1).bit_length(), tuning.CACHE_LINE_BYTES)
        )
        self._end = offset + size
        return offset


class Frame:
    """A thread's scratch: cursors, tiles, what steps need briefly, and a record for each group."""

    def __init__(self, variant: Variant):
        self.variant = variant
        self.graph = graph = graph_of(variant.program, variant.core_width > 1)
        self.operands = sorted(_operands(variant, graph), key=lambda operand: operand.role)
        self.places = {(x.kind, x.number): place for place, x in enumerate(self.operands)}

        # Each lane adds up its share of a shared output, and the vector is summed once for a tile.
        tallied = {
            place: self.form(graph.outputs[operand.number])
            for place, operand in enumerate(self.operands)
            if operand.role in (Role.STEPPED_TALLY, Role.FINAL_TALLY)
        }
        forms = [tallied.get(place, x.form) for place, x in enumerate(self.operands)]
        timed = zip(forms, self.operands, strict=True)
        row = sum(form.size for form, x in timed if x.port.time is not None and x.kind != "save")
        steps = min(tuning.WALK_TILE_BYTES // max(row, 1), tuning.MOST_TILE_STEPS)
        least = INTERVAL * variant.blocks if variant.program.walk.saves else 1
        self.most_steps = max(1 << steps.bit_length() >> 1, least)

        # It grows while the code is written.
        self.scratch = Packing(cursor_offset(len(self.operands)))
        rows = [rows_of(operand, self.most_steps) for operand in self.operands]
        self.tiles = [self.scratch.add(x.form, n) for x, n in zip(self.operands, rows, strict=True)]
        self.tallies = {place: self.scratch.add(x, rows[place]) for place, x in tallied.items()}
        self.bytes_to_clear = self.scratch.size

        # A record's first word says whether the group is wanted.
        self.record, shared = Packing(WORD), self._shared_nodes()
        self.states = {n: self.record.add(self.form(x)) for n, x in graph.starts.items()}
        self.own = {x: self.record.add(self.form(x)) for x in graph.hoisted if x not in shared}
        self.common = {x: self.scratch.add(self.form(x, 1)) for x in graph.hoisted if x in shared}

    def form(self, node: Value, lanes: int = 0) -> Form:
        return Form(Encoding(node.type), node.shape, lanes or self.variant.width)

    def _shared_nodes(self) -> set[Value]:
        shared: set[Value] = set()
        for node in self.graph.nodes:
            if node.op == "argument":
                if self.operands[self.places["input", node.attr]].form.lanes == 1:
                    shared.add(node)
            elif node.op != "state" and shared.issuperset(node.args):
                shared.add(node)
        return shared


def rows_of(operand: Operand, steps: int) -> int:
    if operand.port.time is None:
        return 1
    return steps // INTERVAL if operand.kind == "save" else steps


def _operands(variant: Variant, graph: Graph) -> list[Operand]:
    program, walk = variant.program, variant.program.walk
    controls = walk.only, *(output.port.entry for output in walk.outputs)
    shapes = {number: () for number in controls if number is not None}
    shapes |= {node.attr: node.shape for node in graph.nodes if node.op == "argument"}
    sources = list(enumerate(program.sources))
    arrays = [
        *(("input", n, shapes.get(n)) for n, source in sources if not source.by_value),
        *(("output", n, output.value.shape) for n, output in enumerate(walk.outputs)),
        *(("save", n, walk.starts[n].shape) for n, _ in walk.saved),
    ]
    operands, restored = [], set(walk.restored)
    described = zip(arrays, program.arrays, variant.shared, strict=True)
    for word, ((kind, number, shape), (port, encoding), is_shared) in enumerate(described):
        if shape is not None:
            form = Form(encoding, shape, 1 if is_shared else variant.width)
            role = _role(kind, port, is_shared, variant.width)
            is_input = kind == "input" or (kind == "save" and number in restored)
            operands.append(Operand(kind, number, word, port, form, role, is_input))
    word = len(arrays)
    for number, source in sources:
        if source.by_value and number in shapes:
            port, form = walk.inputs[number], Form(source.encoding, (), 1)
            role = _role("input", port, True, variant.width)
            operands.append(Operand("input", number, word, port, form, role, True))
        word += source.scalars
    return operands


def _role(kind: str, port: Port, is_shared: bool, width: int) -> Role:
    is_tallied = kind == "output" and is_shared and width > 1
    if port.time is None:
        return Role.FIRST if kind == "input" else Role.FINAL_TALLY if is_tallied else Role.FINAL
    if kind == "input" and is_shared and port.entry is None:
        return Role.COMMON
    return Role.STEPPED_TALLY if is_tallied else Role.STEPPED
