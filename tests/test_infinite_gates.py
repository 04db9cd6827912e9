"""An infinite gate gives what the plain loop gives, wherever in a line it stands."""

from math import inf, nan

import dask.array as da
import numpy as np
import pytest
from loops import LINES, loop, state_type, with_infinite_gates
from reference import assert_equal
from targets import cpu_only, emulated

import scanforge as sf


def looped(a, b, initial=0):
    wide = state_type(b.dtype)
    return loop(a.astype(wide), b.astype(wide), initial).astype(b.dtype)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("dtype", [cpu_only("bfloat16"), emulated("float32"), "float64"])
def test_at_many_positions(kernel_target, dtype, layout):
    a, b = with_infinite_gates(dtype, 9001)
    expected = looped(a, b)
    assert {"inf", "-inf", "nan"} <= {str(float(x)) for x in expected[-1]}
    if layout == "rows":
        result, final = kernel_target.run(
            sf.linear_recurrence, a.T.copy(), b.T.copy(), 1, return_final=True
        )
        result = result.T
    else:
        result, final = kernel_target.run(sf.linear_recurrence, a, b, 0, return_final=True)
    assert_equal(result, expected)
    assert_equal(final.astype(dtype), expected[-1])


@pytest.mark.parametrize("place", [1, 4096, 150_000, 299_998])
def test_in_a_line_that_threads_share(kernel_target, place, set_threads):
    set_threads(2)
    a, b = np.ones((2, 300_000), "float32")
    a[place], a[-1], b[1:] = inf, -1, -1e-6
    expected = np.append(np.full(len(a) - place - 1, inf), -inf)
    result = kernel_target.run(sf.linear_recurrence, a, b)
    assert np.isfinite(result[:place]).all()
    assert_equal(result[place:], expected)


@pytest.mark.parametrize("dtype", ["float32", cpu_only("float64")])
def test_a_log_gate_that_overflows(kernel_target, dtype):
    a, b = with_infinite_gates(dtype, 700)
    a = np.abs(a)
    logarithms = np.select(
        [a == 0, a == 1, a == inf], [-800, 0, 800 if dtype == "float64" else 90], nan
    )
    result = kernel_target.run(
        sf.linear_recurrence, logarithms.astype(dtype).T.copy(), b.T.copy(), 1, log_a=True
    )
    assert_equal(result.T, looped(a, b))


def test_a_state_that_has_underflowed_counts_as_zero(kernel_target):
    a, b = np.array([[1, 1e-30, 1e-30, inf], [1, 0, 0, 0]], "float32")
    assert_equal(kernel_target.run(sf.linear_recurrence, a, b), looped(a, b))


@pytest.mark.cpu_only
def test_the_parts_of_complex_terms_under_real_gates(kernel_target):
    a, b = with_infinite_gates("float32", 700)
    terms = np.stack([b, b[:, ::-1]], -1).view("complex64")[..., 0]
    result = kernel_target.run(sf.linear_recurrence, a.T.copy(), terms.T.copy(), 1).T
    assert_equal(result.real, looped(a, terms.real))
    assert_equal(result.imag, looped(a, terms.imag))


def test_in_reversed_segments_with_a_mask(kernel_target):
    a, b = with_infinite_gates("float32", 700)
    mask = np.random.default_rng(1).random(a.shape) < 0.9
    expected = looped(np.where(mask, a, 1), np.where(mask, b, 0), initial=2)
    a, b, mask, expected = (x.T.ravel()[::-1].copy() for x in (a, b, mask, expected))
    options = {"offsets": np.arange(LINES + 1) * 700, "initial": 2, "where": mask, "reverse": True}
    assert_equal(kernel_target.run(sf.linear_recurrence, a, b, **options), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_across_chunks(dtype):
    a, b = with_infinite_gates(dtype, 700)
    chunks = ((1, 1, 1, 30, 0, 167, 250, 249, 1), LINES)
    lazy = sf.linear_recurrence(da.from_array(a, chunks), da.from_array(b, chunks), 0)
    assert_equal(lazy.compute(), looped(a, b))
