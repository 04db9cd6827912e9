"""Loads and stores of states in scratch memory: a whole vector of one part, then of the next."""

from __future__ import annotations

from scanforge._backends.cpu.codegen.ir import Integer, Word
from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._dtypes import BOOL, UINT8
from scanforge._expr.graph import leaf
from scanforge._expr.program import State


def state_bytes(like: State, width: int) -> int:
    return width * sum(part.type.itemsize for part in like)


def load_state(code: VectorFunction, like: State, address: Word, lane: Word | int = 0) -> State:
    """The state at `address`. Starting at a later `lane` leaves the last lanes meaningless."""
    parts = []
    for part in like:
        stored = UINT8 if part.type is BOOL else part.type
        name = code.read_memory(
            code.vector(stored), address + code.constant(lane) * stored.itemsize
        )
        parts.append(leaf(name, stored).cast(part.type))
        address += code.width * stored.itemsize
    return tuple(parts)


def store_state(code: VectorFunction, address: Word, state: State) -> None:
    for part in state:
        stored = part.cast(UINT8) if part.type is BOOL else part
        code.write_memory(code.vector(stored.type), address, code.name(stored))
        address += code.width * stored.type.itemsize


class StateList:
    """Room on the stack for `count` states."""

    def __init__(self, code: VectorFunction, like: State, count: int):
        self._code = code
        self._like = like
        self._size = code.constant(state_bytes(like, code.width))
        self._address = code.stack_memory(count * state_bytes(like, code.width))

    def get(self, index: Integer) -> State:
        return load_state(self._code, self._like, self._address + self._size * index)

    def set(self, index: Integer, state: State) -> None:
        store_state(self._code, self._address + self._size * index, state)
