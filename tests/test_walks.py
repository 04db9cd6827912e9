"""Walks on each back end, against their meaning in NumPy."""

import numpy as np
import pytest
import walks

from scanforge._engine.walk import Extent

USUAL = Extent(37, (3, 21), 5)


@pytest.mark.parametrize("name", walks.SAMPLES)
def test_sample(kernel_target, name):
    sample = walks.SAMPLES[name]()
    for length in 37, 0, 1, 16, 300:
        walks.check(kernel_target, sample, USUAL._replace(length=length))


@pytest.mark.parametrize("name", ["gated", "types", "selective, back", "entries"])
@pytest.mark.parametrize("lanes", [(1, 1), (2, 300), (70, 2), (0, 3)], ids=str)
def test_lanes(kernel_target, name, lanes):
    walks.check(kernel_target, walks.SAMPLES[name](), USUAL._replace(lanes=lanes))


@pytest.mark.parametrize("name", ["gated", "selective, back", "matrices"])
def test_strides_change_no_bit(kernel_target, name):
    sample = walks.SAMPLES[name]()
    arguments = sample.arguments(USUAL)
    expected = walks.run(kernel_target, sample.walk, USUAL, arguments)
    layouts = [np.asfortranarray, lambda x: np.repeat(x, 2, -1)[..., ::2]]
    if kernel_target.name == "numpy":
        layouts.append(lambda x: np.flip(np.flip(x).copy()))
    if kernel_target.name == "numpy" and not sample.walk.back:
        layouts.append(lambda x: x.astype(x.dtype.newbyteorder()))
    for layout in layouts:
        changed = [layout(x) if x.ndim else x for x in arguments]
        walks.assert_close(walks.run(kernel_target, sample.walk, USUAL, changed), expected, 0)


@pytest.mark.parametrize("name", walks.LARGE_SAMPLES)
@pytest.mark.parametrize("lanes", [(1, 1), (2, 11)], ids=str)
def test_large_core(kernel_target, name, lanes):
    walks.check(kernel_target, walks.LARGE_SAMPLES[name](), Extent(19, lanes))


def test_broadcast_input(kernel_target):
    sample = walks.SAMPLES["gated"]()
    x, *others = sample.arguments(USUAL)
    for part in x[:1], x[:, :1], x[..., :1]:
        walks.check(kernel_target, sample, USUAL, [np.broadcast_to(part, x.shape), *others])


def test_only_some_lanes(kernel_target):
    sample, extent = walks.only(), Extent(37, (3, 200))
    arguments = sample.arguments(extent)
    ys, final = walks.run(kernel_target, sample.walk, extent, arguments)
    expected = walks.interpret(sample.walk, extent, arguments)
    wanted = arguments[3]
    assert np.array_equal(ys.swapaxes(1, 2)[wanted], expected[0].swapaxes(1, 2)[wanted])
    assert np.array_equal(final[wanted], expected[1][wanted])
