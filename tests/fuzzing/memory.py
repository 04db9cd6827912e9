"""Arrays in random layouts, in memory where a stray access shows.

On the host an array lies flush against pages that cannot be read or written. On a GPU it lies
between margins. Everywhere, each byte that a call has no business writing is compared afterwards,
and all memory starts as garbage, which spoils a result that depends on it.
"""

import contextlib
import ctypes
import math
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from guard_pages import guarded_pages
from reference import COMPLEXES, FLOATS, assert_identical, garbage
from targets import NumPyTarget, TorchTarget

import scanforge as sf
from scanforge._adapters.numpy_arrays import NumPy
from scanforge._backends.cpu.runtime import pool, system
from scanforge._libraries.torch.adapter import Torch

_MARGIN_BYTES = 4096


class Layout(NamedTuple):
    """In bytes. `stored` says how the bytes differ from the values."""

    shape: tuple
    dtype: np.dtype
    strides: tuple
    offset: int
    stored: str = "plain"

    @property
    def end(self):
        if 0 in self.shape:
            return self.offset
        spans = (max((n - 1) * step, 0) for n, step in zip(self.shape, self.strides, strict=True))
        return self.offset + sum(spans) + self.dtype.itemsize

    def within(self, buffer, start):
        return np.ndarray(self.shape, self.dtype, buffer, start + self.offset, self.strides)

    def encode(self, values):
        change = {"swapped": np.ndarray.byteswap, "conjugated": np.conj, "negated": np.negative}
        return change.get(self.stored, np.asarray)(values)


class Placed(NamedTuple):
    """An array of the library under test, and what it held at first."""

    array: Any
    values: np.ndarray
    layout: Layout

    def __repr__(self):
        shape, dtype, strides, offset, stored = self.layout
        return f"<{dtype} {shape}, byte strides {strides} from {offset}, {stored}>"


def _unwrap(value, field):
    if isinstance(value, Placed):
        return getattr(value, field)
    if isinstance(value, dict):
        return {name: _unwrap(member, field) for name, member in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(member, field) for member in value)
    return value


def arrays_of(arguments):
    return _unwrap(arguments, "array")


def values_of(arguments):
    return _unwrap(arguments, "values")


class _Region(NamedTuple):
    """`expected` is a copy of the buffer's bytes, and the layouts count from `start`."""

    buffer: Any
    expected: np.ndarray
    start: int
    writable: list


class Memory:
    """The arrays of one case."""

    takes_any_address = runs_backwards = False

    def __init__(self, dice):
        self.dice, self.calls, self._regions = dice, [], []

    def place(self, values, *, may_repeat=True):
        """An input. If it `may_repeat`, a stride may be 0, and the values change to match."""
        values = np.asarray(values)
        layout = self._layout(values.shape, values.dtype, may_repeat)
        firsts = tuple(slice(None if stride else 1) for stride in layout.strides)
        values = np.broadcast_to(values[firsts], values.shape).copy()
        return Placed(self._lay_out([(layout, values)], [])[0], values, layout)

    def place_with_output(self, values, shape, dtype):
        """An input, and an `out` that is apart from it, the same array, or overlaps it."""
        values, dtype = np.asarray(values), np.dtype(dtype)
        relation = self.dice.pick(["apart", "apart", "same", "same", "shifted", "overlapping"])
        if relation == "apart":
            return self.place(values, may_repeat=False), self.output(shape, dtype)
        own, other = self._layout(values.shape, values.dtype), self._layout(shape, dtype)
        if relation != "overlapping" and (values.shape, values.dtype) == (shape, dtype):
            shift = self.dice.pick([1, 2, 40]) * dtype.itemsize * (relation == "shifted")
            own, other = [own, own._replace(offset=own.offset + shift)][:: self.dice.pick([1, -1])]
        x, out = self._lay_out([(own, values)], [other])
        return Placed(x, values, own), Placed(out, None, other)

    def output(self, shape, dtype):
        layout = self._layout(shape, np.dtype(dtype))
        return Placed(self._lay_out([], [layout])[0], None, layout)

    def allocate(self, shape, order, dtype):
        """What the library's own allocator would return."""
        dtype, order = np.dtype(dtype), list(order)
        strides = tuple(
            dtype.itemsize * math.prod(max(shape[e], 1) for e in order[order.index(d) + 1 :])
            for d in range(len(shape))
        )
        return self._lay_out([], [Layout(tuple(shape), dtype, strides, 0)])[0]

    def call(self, function, *arguments, **options):
        """The results in NumPy, checked to be the same with another number of threads."""
        self.describe(function, arguments, options)
        arguments, options, runs = arrays_of(arguments), arrays_of(options), []
        for _ in range(1 if "out" in options else 2):
            sf.set_num_threads(self.dice.vary([1, 2, 3, 4, 7, 16]))
            result = function(*arguments, **options)
            runs.append([self.numpy(array) for array in _leaves(result)])
        for out, returned in zip(_leaves(options.get("out", ())), _leaves(result), strict=False):
            assert out is returned
        self.verify()
        for first, last in zip(runs[0], runs[-1], strict=True):
            assert_identical(last, first)
        return runs[0]

    def describe(self, function, arguments, options):
        named = (f"{name}={value!r:.300}" for name, value in options.items())
        listed = ",\n    ".join([*map(repr, arguments), *named])
        self.calls.append(f"{self.target.name}: {function.__name__}(\n    {listed})")

    def verify(self):
        for buffer, expected, start, writable in self._regions:
            actual = self._read(buffer)
            for layout in writable:
                layout.within(expected, start)[...] = layout.within(actual, start)
            if not np.array_equal(actual, expected):
                changed = np.flatnonzero(actual != expected) - start
                raise AssertionError(f"bytes {changed} were written, outside {writable}")

    def numpy(self, array):
        values = self.target.numpy(array)
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())

    def _layout(self, shape, dtype, may_repeat=False):
        dice, rank = self.dice, len(shape)
        is_dense = dice.chance(0.55)
        order = dice.form.permutation(rank) if dice.chance(0.35) else range(rank)
        strides, offset, stride = [0] * rank, 0, dtype.itemsize
        if self.takes_any_address and not is_dense and dice.chance(0.1):
            stride += dice.pick([1, 3])  # a field of a packed record
        for d in reversed(order):
            step = 1 if is_dense else dice.pick([1, 1, 1, 2, 3, *[0] * may_repeat])
            strides[d] = stride * step
            if step:
                stride *= step * max(shape[d], 1) + (0 if is_dense else dice.pick([0, 0, 1, 3]))
            if self.runs_backwards and not is_dense and dice.chance(0.25):
                offset += strides[d] * max(shape[d] - 1, 0)
                strides[d] *= -1
        if dice.chance(0.1):
            offset += 1 if self.takes_any_address else dtype.itemsize
        stored = dice.pick(self._encodings(dtype)) if dice.chance(0.1) else "plain"
        return Layout(tuple(shape), dtype, tuple(strides), offset, stored)

    def _lay_out(self, inputs, outputs):
        """Arrays that share one buffer."""
        layouts = [*(layout for layout, _ in inputs), *outputs]
        size = max(layout.end for layout in layouts)
        if not self.takes_any_address:
            size += -size % max(layout.dtype.itemsize for layout in layouts)
        host, start = self._host_bytes(size)
        for layout, values in inputs:
            layout.within(host, start)[...] = layout.encode(values)
        buffer = self._buffer(host)
        self._regions.append(_Region(buffer, host.copy(), start, outputs))
        return [self._view(buffer, start, layout) for layout in layouts]

    def _host_bytes(self, size):
        pages = guarded_pages(max(size, 1))
        return pages, self.dice.vary([0, pages.size - size, pages.size - size])


class NumPyMemory(Memory):
    target = NumPyTarget()
    takes_any_address = runs_backwards = True
    default_float = "float64"

    def _encodings(self, dtype):
        return ["swapped" if dtype.isbuiltin == 1 and dtype.itemsize > 1 else "plain"]

    def _buffer(self, host):
        return host

    _read = _buffer

    def _view(self, buffer, start, layout):
        array = layout.within(buffer, start)
        return array.view(array.dtype.newbyteorder()) if layout.stored == "swapped" else array


class AlignedMemory(NumPyMemory):
    """What CuPy can hand to a GPU kernel."""

    takes_any_address = False


class TorchMemory(Memory):
    target = TorchTarget("torch")
    default_float = "float32"

    def _encodings(self, dtype):
        if dtype.name in COMPLEXES:
            return ["conjugated", "negated"]
        return ["negated" if dtype.name in FLOATS else "plain"]

    def _buffer(self, host):
        return torch.from_numpy(host).to(self.target.device)

    def _read(self, buffer):
        return buffer.cpu().numpy()

    def _view(self, buffer, start, layout):
        shape, dtype, strides, offset, stored = layout
        tensor = buffer.new_empty(0, dtype=getattr(torch, dtype.name))
        steps = [stride // dtype.itemsize for stride in strides]
        tensor.set_(buffer.untyped_storage(), (start + offset) // dtype.itemsize, shape, steps)
        lazily = {"conjugated": torch.conj, "negated": torch._neg_view}.get(stored)
        return lazily(tensor).detach() if lazily else tensor


class CudaMemory(TorchMemory):
    target = TorchTarget("cuda")

    def _host_bytes(self, size):
        return garbage(size + 2 * _MARGIN_BYTES, np.uint8), _MARGIN_BYTES


def _leaves(result):
    if not isinstance(result, tuple):
        return [result]
    return [leaf for member in result for leaf in _leaves(member)]


@contextlib.contextmanager
def allocating_from(current_memory):
    """Results, temporary arrays and the CPU kernels' working space are guarded too."""

    def allocator(library, shape, order, dtype, device):
        return lambda: current_memory().allocate(shape, order, dtype.name)

    blocks = {}

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
    def malloc(size):
        pages = guarded_pages(size)
        address = pages.ctypes.data + (pages.size - size & -16)
        blocks[address] = pages
        return address

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def free(address):
        del blocks[address]

    assert not pool.shared.cache_info().currsize, "the pool has already been given its allocator"
    services = pool._SERVICES._replace(
        malloc=system.address_of(malloc), free=system.address_of(free)
    )
    with (
        mock.patch.object(NumPy, "allocator", allocator),
        mock.patch.object(Torch, "allocator", allocator),
        mock.patch.object(pool, "_SERVICES", services),
    ):
        yield
