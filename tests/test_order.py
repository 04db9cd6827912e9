"""A result never moves against the exact scan, and an identity repeats the one before it."""

import math

import numpy as np
import pytest
from inputs import mask
from ordering import (
    COURSES,
    ORDERED,
    assert_ordered,
    crossed,
    options_for,
    tied_lines,
    ties,
    weights,
)
from reference import FLOATS, IDENTITY, assert_identical, state_type
from targets import emulated

import scanforge as sf

slow = pytest.mark.slow
# A shape and an axis for each way through the kernels. All but the last have several blocks.
LAYOUTS = {
    "row": ((2, 70_001), 1),
    "columns": ((4_001, 37), 0),
    "few columns": ((40_001, 3), 0),
    "short rows": ((500, 45), 1),
}
OPTION_SETS = (
    "reverse exclusive where",
    "segments",
    "offsets initial reverse return_final",
    "include_initial initial where return_final",
    "segments exclusive initial reverse where",
)


def check(target, scan, x, axis, **options):
    result = target.run(getattr(sf, scan), x, axis, **options)
    assert assert_ordered(scan, result, x, axis, **options) > x.size // 3
    return result


@pytest.mark.emulated
def test_a_sum_of_weights_makes_bins(target):
    x = np.tile([0.1, 0, 0.7, 0, 0.2], 40)
    bins = check(target, "cumsum", x, 0)
    assert (x[np.digitize(bins[:-1], bins)] > 0).all()


@pytest.mark.emulated
def test_a_masked_element_leaves_the_sum(target):
    y = target.run(sf.cumsum, np.full(64, 0.1), where=np.arange(64) % 2 == 0)
    assert_identical(y[1::2], y[::2])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_survival_curve_never_rises(target, dtype):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(1000) < 0.5, 1, rng.uniform(0.99, 1, 1000)).astype(dtype)
    check(target, "cumprod", x, 0)


@pytest.mark.emulated
def test_a_log_cdf_never_falls(target):
    x = 8 * np.random.default_rng(0).normal(size=10**6).astype("float32")
    check(target, "logcumsumexp", x, 0)


def test_rows_of_bfloat16_weights_never_fall(kernel_target):
    rng, shape = np.random.default_rng(0), (512, 32_000)
    x = np.exp(rng.standard_normal(shape, "float32")) * (rng.random(shape, "float32") < 0.5)
    x = x.astype("bfloat16")
    # The bits of positive floats are in the order of their values.
    steps = np.diff(kernel_target.run(sf.cumsum, x, 1).view("int16"))
    assert steps.min() == 0
    assert not steps[x[:, 1:] == 0].any()


@pytest.mark.parametrize(("shape", "axis"), [emulated((1, 9_000), 1), ((3_000, 20), 0)])
def test_a_wide_state_on_a_tie(kernel_target, shape, axis):
    x = np.where(mask(shape), 2.0**-54, 0).astype("float32")
    np.moveaxis(x, axis, 0)[:2] = [[1], [2.0**-24]]
    check(kernel_target, "cumsum", x, axis)


@pytest.mark.parametrize(
    ("scan", "way", "dtype", "layout"), crossed(COURSES, FLOATS, LAYOUTS, every=4)
)
def test_weights_and_ties(kernel_target, scan, way, dtype, layout):
    shape, axis = LAYOUTS[layout]
    for x in weights(scan, shape, dtype, way, axis), tied_lines(scan, shape, axis, dtype, way):
        check(kernel_target, scan, x, axis)
        # Long stretches of identities, which cover whole blocks.
        is_idle = np.arange(shape[axis]) * 7 // shape[axis] % 3 > 0
        np.moveaxis(x, axis, 0)[is_idle] = IDENTITY[scan]
        check(kernel_target, scan, x, axis)


@pytest.mark.parametrize(
    ("scan", "dtype", "layout", "names"), crossed(ORDERED, FLOATS, LAYOUTS, OPTION_SETS, every=11)
)
def test_options(kernel_target, scan, dtype, layout, names):
    shape, axis = LAYOUTS[layout]
    options = options_for(names, shape, axis, dtype)
    tied = tied_lines(scan, shape, axis, dtype, 1)
    for x in weights(scan, shape, dtype, -1, axis), tied:
        x = np.flip(x, axis).copy() if "reverse" in options else x
        check(kernel_target, scan, x, axis, **options)


@pytest.mark.parametrize(
    ("scan", "dtype", "layout"), crossed(ORDERED[:2], FLOATS, [*LAYOUTS][:3], every=5)
)
def test_segments_keep_their_own_directions(kernel_target, scan, dtype, layout):
    shape, axis = LAYOUTS[layout]
    size = 333
    pieces = [
        ties(scan, size, dtype, (-1) ** seed, seed) for seed in range(shape[axis] // size + 1)
    ]
    for piece in pieces[2::5]:  # these go both ways
        piece[::2] = weights(scan, piece[::2].shape, dtype, -1)
        piece[1::2] = weights(scan, piece[1::2].shape, dtype, 1)
    x = np.stack([np.concatenate(pieces)[: shape[axis]]] * shape[1 - axis], 1 - axis)
    segments = np.arange(shape[axis]) // size
    y = kernel_target.check(scan, x, axis=axis, segments=segments)
    assert assert_ordered(scan, y, x, axis, segments=segments) > x.size // 2


@pytest.mark.parametrize(
    ("scan", "way", "dtype", "axis"), crossed(COURSES, FLOATS, (0, 1), every=5)
)
def test_streamed_pieces(kernel_target, scan, way, dtype, axis):
    shape = (3_000, 40) if axis == 0 else (40, 3_000)
    for x in weights(scan, shape, dtype, way, axis), tied_lines(scan, shape, axis, dtype, way):
        pieces, start = [], {"initial": np.full(40, IDENTITY[scan], state_type(scan, dtype))}
        for piece in np.split(x, [700, 700, 701, 1_500, 2_222], axis):
            y, start["initial"] = kernel_target.run(
                getattr(sf, scan), piece.copy(), axis, return_final=True, **start
            )
            pieces.append(y)
        assert assert_ordered(scan, np.concatenate(pieces, axis), x, axis) > x.size // 2


@pytest.mark.parametrize(
    ("scan", "dtype", "shape"),
    crossed(ORDERED, FLOATS, [[1_200_000, 1], [400_000, 3], [60_000, 20]], every=4),
)
def test_threads_that_share_a_line_change_no_bit(set_threads, scan, dtype, shape):
    function, shape = getattr(sf, scan), tuple(shape)
    tied = tied_lines(scan, shape, 0, dtype, 1)
    idle = np.where(np.arange(len(tied))[:, None] * 7 // len(tied) % 3, IDENTITY[scan], tied)
    for x in weights(scan, shape, dtype, 1, 0), tied, idle.astype(dtype):
        set_threads(1)
        expected = function(x, 0, return_final=True)
        assert_ordered(scan, expected, x, 0)
        for threads, in_place in (2, False), (7, False), (3, True):
            set_threads(threads)
            own = x.copy()
            found = function(own, 0, return_final=True, out=own if in_place else None)
            for actual, wanted in zip(found, expected, strict=True):
                assert_identical(actual, wanted)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("offsets", [None, [0, 300]])
def test_a_final_value_that_is_held_back_keeps_its_digits(kernel_target, dtype, offsets):
    x = tied_lines("cumsum", (200, 300), 1, dtype, 1)
    x[:, 200:] = 0
    y, final = kernel_target.run(sf.cumsum, x, 1, offsets=offsets, return_final=True)
    assert_identical(final.astype(dtype).reshape(-1), y[:, -1])
    exact = [math.fsum(line) for line in x.astype("float64")]
    np.testing.assert_allclose(final.reshape(-1), exact, rtol=16 * np.finfo(final.dtype).eps)


VIEWS = {
    "every other": lambda memory: memory.reshape(-1)[::2, None],
    "backwards": lambda memory: memory.reshape(-1)[::-1, None],
    "three of four": lambda memory: memory.reshape(-1, 4)[:, :3],
    "transposed": lambda memory: memory.reshape(3, -1).T,
    "strips": lambda memory: memory.reshape(-1, 300),
    "part of each row": lambda memory: memory.reshape(-1, 40)[:, 3:],
}


@pytest.mark.parametrize(
    ("scan", "view", "reverse"), crossed(ORDERED, VIEWS, (False, True), every=6)
)
def test_a_block_is_corrected_in_place(set_threads, scan, view, reverse):
    function, x = getattr(sf, scan), VIEWS[view](np.zeros(1_200_000, "float16"))
    x[:: -1 if reverse else 1] = tied_lines(scan, x.shape, 0, "float16", 1)
    set_threads(1)
    expected = function(x, 0, reverse=reverse, out=VIEWS[view](np.zeros(1_200_000, "float16")))
    set_threads(5)
    assert_identical(function(x, 0, reverse=reverse, out=x), expected)


@pytest.mark.parametrize(("scan", "dtype"), crossed(ORDERED, FLOATS, every=4))
def test_a_line_on_a_tie_changes_no_bit_of_its_neighbours(kernel_target, scan, dtype):
    x = tied_lines(scan, (500, 45), 1, dtype, 1)
    x[::3] = weights(scan, x[::3].shape, dtype)
    together = kernel_target.run(getattr(sf, scan), x, 1)
    assert_identical(kernel_target.run(getattr(sf, scan), x[::3].copy(), 1), together[::3])


@slow
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("scan", "way"), COURSES)
@pytest.mark.parametrize(("shape", "axis"), [((2**24,), 0), ((2**9, 2**15), 1), ((2**18, 64), 0)])
def test_many_weights(kernel_target, scan, way, dtype, shape, axis):
    x = weights(scan, shape, dtype, way, axis)
    check(kernel_target, scan, x, axis)
    segments = np.arange(shape[axis]) // (shape[axis] // 7)
    check(kernel_target, scan, x, axis, reverse=True, segments=segments)
