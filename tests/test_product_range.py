"""Products of a block of gates that leave the range of their type while the state does not."""

from math import inf, nan

import numpy as np
import pytest
from reference import assert_equal
from targets import ROUTES, cpu_only, emulated

import scanforge as sf

HUGE = {"float32": 2.0**100, "float64": 2.0**800, "complex64": 2.0**100 * 1j}
CASES = [
    *(("float32", route) for route in ROUTES),
    cpu_only("float64", "long rows"),
    cpu_only("complex64", "long rows"),
]


@pytest.fixture(params=["cumprod", "linear_recurrence"])
def product(request, kernel_target):
    """The running product of a line, put in every line of a route, by either function."""

    def run(line, dtype, route):
        shape, axis = ROUTES[route]
        a = np.empty(shape, dtype)
        np.moveaxis(a, axis, -1)[...] = line
        if request.param == "cumprod":
            result = kernel_target.run(sf.cumprod, a, axis)
        else:
            b = np.zeros_like(a)
            np.moveaxis(b, axis, -1)[..., 0], np.moveaxis(a, axis, -1)[..., 0] = line[0], 1
            result = kernel_target.run(sf.linear_recurrence, a, b, axis)
        return np.moveaxis(result, axis, -1)[1]

    return run


def length_of(route):
    shape, axis = ROUTES[route]
    return shape[axis]


@pytest.mark.parametrize(("dtype", "route"), [emulated("float32", "rows"), *CASES[1:]])
def test_a_zero_stays_under_huge_factors(product, dtype, route):
    line = np.full(length_of(route), HUGE[dtype])
    line[0] = 0
    assert_equal(product(line, dtype, route), np.zeros(len(line)))


@pytest.mark.parametrize(("dtype", "route"), CASES)
def test_a_late_zero_stays_under_huge_factors(product, dtype, route):
    line, zero = np.full(length_of(route), HUGE[dtype]), length_of(route) // 2 + 1
    line[:zero], line[zero] = 1, 0
    assert_equal(product(line, dtype, route), np.arange(len(line)) < zero)


@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize(("dtype", "route"), CASES)
def test_a_zero_that_follows_huge_factors_on_a_tiny_state(product, dtype, route, shift):
    line, zero = np.ones(length_of(route), dtype), length_of(route) // 2 + shift
    line[0], line[zero - 2 : zero], line[zero] = 1 / HUGE[dtype], HUGE[dtype], 0
    assert_equal(product(line, dtype, route)[zero:], np.zeros(len(line) - zero))


@pytest.mark.parametrize("grows", [True, False], ids=["overflow", "underflow"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_state_that_swings_across_the_range_is_right_or_not_finite(product, route, grows):
    factor, n = HUGE["float32"] ** (1 if grows else -1), length_of(route)
    line = np.ones(n)
    line[0], line[n // 2], line[n // 2 + 1] = 1 / factor, factor, factor
    expected = np.repeat([1 / factor, 1, factor], [n // 2, 1, n - n // 2 - 1])
    result = product(line, "float32", route)
    assert_equal(np.where(np.isfinite(result), result, expected), expected)
    assert_equal(result[: n // 2], expected[: n // 2])


@pytest.mark.parametrize("route", ROUTES)
def test_a_product_that_underflows_stays_zero(product, route):
    line = np.full(length_of(route), 2.0**-40)
    expected = np.zeros(len(line))
    expected[:3] = 2.0**-40, 2.0**-80, 2.0**-120
    assert_equal(product(line, "float32", route), expected)


@pytest.mark.parametrize("spoiler", [inf, nan])
@pytest.mark.parametrize("route", ROUTES)
def test_a_factor_that_is_itself_not_finite_does_spoil_a_zero(product, route, spoiler):
    line, place = np.full(length_of(route), HUGE["float32"]), length_of(route) // 2
    line[0], line[place] = 0, spoiler
    assert_equal(product(line, "float32", route), np.where(np.arange(len(line)) < place, 0, nan))


@pytest.mark.parametrize(("gate", "log_a"), [(1e30, False), cpu_only(80.0, True)])
@pytest.mark.parametrize("route", ["rows", "long rows"])
def test_a_huge_constant_gate_on_zeros(kernel_target, route, gate, log_a):
    shape, axis = ROUTES[route]
    b = np.zeros(shape, "float32")
    b[:, -1] = 3
    assert_equal(kernel_target.run(sf.linear_recurrence, gate, b, axis, log_a=log_a), b)


@pytest.mark.cpu_only
@pytest.mark.parametrize("route", ["columns", "long rows"])
def test_an_initial_zero_stays_under_huge_factors(kernel_target, route):
    shape, axis = ROUTES[route]
    x = np.full(shape, 1e30, "float32")
    values, final = kernel_target.run(sf.cumprod, x, axis, initial=0, return_final=True)
    assert not values.any()
    assert not final.any()


@pytest.mark.parametrize("route", ["rows", "long rows"])
def test_segments_that_start_from_initial_and_swing_within_the_range(kernel_target, route):
    shape, axis = ROUTES[route]
    levels = np.random.default_rng(0).integers(-48, 49, shape)
    x = (2.0 ** np.diff(levels, axis=axis, prepend=0)).astype("float32")
    starts = np.arange(0, shape[axis], 1001)
    np.moveaxis(x, axis, 0)[starts] = 2.0 ** np.moveaxis(levels, axis, 0)[starts]
    offsets = np.append(starts, shape[axis])
    result = kernel_target.run(sf.cumprod, x, axis, offsets=offsets, initial=2.0)
    assert_equal(result, 2.0 ** (levels + 1))
