"""Reducing shapes and strides to a kernel's loops."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from targets import describe

from scanforge import _layout
from scanforge._layout import Dim

quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)


@st.composite
def operands(draw):
    """A shape, and the strides of two views of that shape."""
    shape = tuple(draw(st.lists(st.integers(1, 3), min_size=1, max_size=4)))

    def strides():
        dense = _layout.dense_strides(shape, draw(st.permutations(range(len(shape)))), 4)
        return tuple(stride * draw(st.sampled_from([1, 1, 1, 2, -1, 0])) for stride in dense)

    return shape, [strides(), strides()]


def offsets(dims):
    """Both operands' byte offsets at each turn of a nest of loops."""
    return [
        tuple(sum(i * dim.strides[k] for i, dim in zip(index, dims, strict=True)) for k in (0, 1))
        for index in itertools.product(*(range(dim.size) for dim in dims))
    ]


def one_loop_for_each_dimension(shape, strides):
    return [Dim(size, steps) for size, steps in zip(shape, zip(*strides, strict=True), strict=True)]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=describe)
def test_the_order_of_a_dense_array_gives_back_its_strides(order):
    x = np.empty((2, 3, 4), "float32").transpose(order)
    found = _layout.memory_order(x.shape, x.strides)
    assert _layout.dense_strides(x.shape, found, x.itemsize) == x.strides


@pytest.mark.parametrize(
    ("shape", "strides", "order"),
    [
        pytest.param((2, 3), (4, -8), (1, 0), id="the sign of a stride does not count"),
        pytest.param((2, 1, 3), (4, 999, 8), (2, 1, 0), id="size 1 keeps its place"),
        pytest.param((2, 3), (0, 4), (0, 1), id="stride 0 keeps its place"),
    ],
)
def test_memory_order(shape, strides, order):
    assert _layout.memory_order(shape, strides) == order


def test_broadcast_strides_equal_those_of_numpy():
    x, shape = np.empty((3, 1, 4)), (2, 3, 5, 4)
    assert _layout.broadcast_strides(x.shape, x.strides, shape) == np.broadcast_to(x, shape).strides


def test_dense_operands_need_one_loop():
    assert _layout.map_layout((2, 1, 3), [(12, 12, 4), (3, 3, 1)], (0, 1, 2)) == (Dim(6, (4, 1)),)


def test_a_0d_array_still_has_a_loop():
    assert _layout.map_layout((), [(), ()], ()) == (Dim(1, (0, 0)),)


@pytest.mark.parametrize(
    ("axis", "batch", "along", "lanes"), [(0, [], 2, 60), (1, [2], 3, 20), (3, [24], 5, 1)]
)
def test_a_c_ordered_scan_is_batch_axis_and_lanes(axis, batch, along, lanes):
    x = np.empty((2, 3, 4, 5))
    layout = _layout.scan_layout(x.shape, [x.strides], (0, 1, 2, 3), axis)
    assert [dim.size for dim in layout.batch] == batch
    assert (layout.axis.size, layout.lanes.size) == (along, lanes)


@quick
@given(operands())
def test_elementwise_loops_visit_each_element_once(operands):
    shape, strides = operands
    loops = _layout.map_layout(shape, strides, _layout.memory_order(shape, strides[0]))
    assert sorted(offsets(loops)) == sorted(offsets(one_loop_for_each_dimension(shape, strides)))


@quick
@given(operands(), st.integers(0, 3))
def test_scan_loops_visit_each_line_once(operands, axis):
    shape, strides = operands
    axis %= len(shape)
    layout = _layout.scan_layout(shape, strides, _layout.memory_order(shape, strides[0]), axis)
    lines = one_loop_for_each_dimension(shape, strides)
    assert layout.axis == lines.pop(axis)
    assert sorted(offsets([*layout.batch, layout.lanes])) == sorted(offsets(lines))
