"""Exact programs that drive the CPU back end directly."""

from dataclasses import dataclass

import numpy as np

from scanforge import _layout
from scanforge._backends.cpu import CpuBackend
from scanforge._dtypes import BOOL, BY_NAME, UINT8
from scanforge._expr.graph import const, where
from scanforge._expr.program import MapProgram, Operands, ScanProgram, Storage


@dataclass(frozen=True)
class Affine(ScanProgram):
    """h = a * h + b in wrapping integers: exact, and wrong for any slip in the order.

    The outputs are h before and after each element. An `a` of 3 restarts from 0, through a flag,
    so that the state mixes widths.
    """

    type_name: str
    reverse: bool = False
    heavy: bool = False

    @property
    def type(self):
        return BY_NAME[self.type_name]

    @property
    def operands(self):
        one = (Storage(self.type),)
        return Operands(one * 2, one * 2, one, one)

    def identity(self):
        return const(1, self.type), const(0, self.type), const(False, BOOL)

    def start(self, line_inputs):
        return const(1, self.type), line_inputs[0][0], const(False, BOOL)

    def lift(self, inputs):
        (a,), (b,) = inputs
        return a, b, a.equals(3)

    def combine(self, earlier, later):
        a, b, restarts = later
        return earlier[0] * a, where(restarts, b, earlier[1] * a + b), earlier[2] | restarts

    def emit(self, before, after, inputs):
        return (before[1],), (after[1],)

    def end(self, state, line_inputs):
        return ((state[1] ^ line_inputs[0][0],),)


@dataclass(frozen=True)
class Count(ScanProgram):
    """Has no element operand at all; its line output is the length."""

    reverse = heavy = False
    operands = Operands((), (), (), (Storage(BY_NAME["int64"]),))

    def identity(self):
        return (const(0, BY_NAME["int64"]),)

    def start(self, line_inputs):
        return self.identity()

    def lift(self, inputs):
        return (const(1, BY_NAME["int64"]),)

    def combine(self, earlier, later):
        return (earlier[0] + later[0],)

    def emit(self, before, after, inputs):
        return ()

    def end(self, state, line_inputs):
        return (state,)


@dataclass(frozen=True)
class Copy(MapProgram):
    itemsize: int

    @property
    def operands(self):
        parts = max(self.itemsize // 8, 1)
        storage = Storage(BY_NAME[f"uint{UINT8.bits * self.itemsize // parts}"], parts)
        return Operands((storage,), (storage,))

    def apply(self, inputs):
        return inputs


def run_scan(program, shape, axis, elements, lines):
    """Line operands keep the axis, with size 1. The loops follow C order."""
    strides = [_layout.broadcast_strides(x.shape, x.strides, shape) for x in elements + lines]
    layout = _layout.scan_layout(shape, strides, range(len(shape)), axis)
    CpuBackend().scan(program, layout).run([x.ctypes.data for x in elements + lines], 0)


def run_copy(source, target):
    dims = _layout.map_layout(target.shape, [source.strides, target.strides], range(target.ndim))
    CpuBackend().map(Copy(source.itemsize), dims).run([source.ctypes.data, target.ctypes.data], 0)


def check_affine(program, shape, axis, place=np.empty):
    """Holds `Affine` to its recurrence at every position. `place` makes each operand's array."""
    dtype, rng = np.dtype(program.type_name), np.random.default_rng(0)
    line_shape = (*shape[:axis], 1, *shape[axis + 1 :])
    a, b, before, after = (place(shape, dtype) for _ in range(4))
    initial, final = (place(line_shape, dtype) for _ in range(2))
    for array in a, b, before, after, initial, final:
        array[...] = rng.integers(0, np.iinfo(dtype).max, array.shape, dtype, endpoint=True) | 1
    a[rng.random(shape) < 1 / (4 * shape[axis])] = 3

    run_scan(program, shape, axis, [a, b, before, after], [initial, final])

    step = -1 if program.reverse else 1
    a, b, before, after, initial, final = (
        np.moveaxis(array, axis, 0)[::step] for array in (a, b, before, after, initial, final)
    )
    context = f"{shape}, axis {axis}"
    assert np.array_equal(before, np.concatenate([initial, after[:-1]])), context
    assert np.array_equal(after, np.where(a == 3, b, a * before + b)), context
    assert np.array_equal(final, after[-1:] ^ initial), context
