"""Infinities, NaN, tiny terms and phases in logcumsumexp."""

from math import exp, inf, log, nan, pi

import ml_dtypes
import numpy as np
import pytest
from reference import INEXACT, assert_close, assert_scan, sample
from targets import emulated

import scanforge as sf

REAL_ROUTES = [
    ("float16", "row"),
    ("bfloat16", "row"),
    emulated("float32", "reversed row"),
    emulated("float64", "column"),
    ("float32", "spread column"),
    ("float64", "spread row"),
]
COMPLEX_ROUTES = [
    emulated("complex64", "row"),
    ("complex128", "reversed column"),
    ("complex64", "spread column"),
    ("complex128", "spread row"),
]
NAN = complex(nan, nan)

REAL_LINES = {
    "a masked start stays -inf": ([-inf, -inf, 2, 2], [-inf, -inf, 2, 2.6931471805599454]),
    "-inf adds nothing": ([1, -inf, -inf, 1], [1, 1, 1, 1 + log(2)]),
    "+inf stays": ([3, inf, -2, inf, 5], [3, inf, inf, inf, inf]),
    "+inf stays until a NaN": ([-inf, inf, -inf, nan, inf], [-inf, inf, inf, nan, nan]),
    "NaN outlasts larger terms": ([1, nan, 5, inf, -inf], [1, nan, nan, nan, nan]),
    "NaN after a masked start": ([-inf, nan, -inf, 1], [-inf, nan, nan, nan]),
}

COMPLEX_LINES = {
    "the phase does not jump by turns": ([7j, 1 + 7j], [7j, 1.3132616875182228 + 7j]),
    "the phase follows the largest term": (
        [1 + 20j, 200 - 9j, 1 + 3j],
        [1 + 20j, 200 - 9j, 200 - 9j],
    ),
    "a tie keeps the earlier phase": (
        [1 + 0.5j, complex(1, 0.5 + 2 * pi)],
        [1 + 0.5j, 1 + log(2) + 0.5j],
    ),
    "a NaN real part spoils both parts": ([1 + 1j, complex(nan, 0), 9 + 1j], [1 + 1j, NAN, NAN]),
    "a NaN phase spoils both parts": ([9 + 1j, complex(1, nan), inf], [9 + 1j, NAN, NAN]),
    "a NaN phase at -inf is a NaN": ([1 + 1j, complex(-inf, nan), 2], [1 + 1j, NAN, NAN]),
    "a NaN phase at +inf is a NaN": ([1 + 1j, complex(inf, nan), 2], [1 + 1j, NAN, NAN]),
    "an infinite phase counts as NaN": ([9 + 1j, complex(1, inf), 20], [9 + 1j, NAN, NAN]),
    "-inf adds nothing at any phase": (
        [1 + 2j, complex(-inf, inf), complex(-inf, 3)],
        [1 + 2j] * 3,
    ),
    "+inf stays with its phase until a NaN": (
        [1 + 1j, complex(inf, 0.5), 2 + 3j, nan, inf],
        [1 + 1j, complex(inf, 0.5), complex(inf, 0.5), NAN, NAN],
    ),
    "terms at +inf sum their infinite phasors": (
        [complex(inf, 0), complex(inf, 1), complex(inf, 3), 1, inf, nan],
        [complex(inf, 0), complex(inf, pi / 4), *[complex(inf, nan)] * 3, NAN],
    ),
}


@pytest.mark.parametrize(("dtype", "arrangement"), REAL_ROUTES)
@pytest.mark.parametrize("case", REAL_LINES)
def test_real_lines(kernel_target, case, dtype, arrangement):
    line, expected = REAL_LINES[case]
    result = kernel_target.scan_line("logcumsumexp", np.array(line, dtype), arrangement)
    assert_close(result, expected, eps=1 if result.itemsize == 2 else 16)


@pytest.mark.parametrize(("dtype", "arrangement"), COMPLEX_ROUTES)
@pytest.mark.parametrize("case", COMPLEX_LINES)
def test_complex_lines(kernel_target, case, dtype, arrangement):
    line, expected = COMPLEX_LINES[case]
    result = kernel_target.scan_line("logcumsumexp", np.array(line, dtype), arrangement)
    assert_close(result, expected, eps=32)


@pytest.mark.parametrize(("dtype", "arrangement"), COMPLEX_ROUTES)
def test_a_complex_masked_start_is_minus_inf_at_any_phase(kernel_target, dtype, arrangement):
    line = np.array([complex(-inf, inf), complex(-inf, 1), 2 + 0.5j], dtype)
    result = kernel_target.scan_line("logcumsumexp", line, arrangement)
    assert result.real.tolist() == [-inf, -inf, 2]
    assert result[2].imag == 0.5


@pytest.mark.parametrize(("dtype", "arrangement"), COMPLEX_ROUTES)
def test_huge_phases_give_no_nan(kernel_target, dtype, arrangement):
    line = np.array([1 + 1e20j, -1e20j, 3 + 1e10j, 1 + 3e15j, 5 + 1e7j], dtype)
    assert np.isfinite(kernel_target.scan_line("logcumsumexp", line, arrangement)).all()


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_terms_of_one_size_with_huge_phases_never_cancel_to_nothing(kernel_target, dtype):
    phases = np.geomspace(1e7, 1e30, 60)
    pairs = 1j * np.stack(np.meshgrid(phases, phases), -1).reshape(-1, 2)
    assert np.isfinite(kernel_target.run(sf.logcumsumexp, pairs.astype(dtype), 1)).all()


@pytest.mark.parametrize(("dtype", "arrangement"), REAL_ROUTES[1:] + COMPLEX_ROUTES)
@pytest.mark.parametrize("line", [[0, -30], [-30, 0]], ids=["after", "before"])
def test_a_tiny_term_is_not_lost_beside_a_large_one(kernel_target, line, dtype, arrangement):
    result = kernel_target.scan_line("logcumsumexp", np.array(line, dtype), arrangement)
    assert_close(result[1:], [exp(-30) - exp(-60) / 2], eps=1 if result.itemsize == 2 else 46)


@pytest.mark.parametrize(("dtype", "arrangement"), REAL_ROUTES)
def test_the_extremes_of_the_type_do_not_overflow(kernel_target, dtype, arrangement):
    big = float(ml_dtypes.finfo(dtype).max)
    line = np.array([-big, -big, big, big, -big], dtype)
    result = kernel_target.scan_line("logcumsumexp", line, arrangement)
    assert result.tolist() == [-big, -big, big, big, big]


@pytest.mark.parametrize("dtype", INEXACT)
def test_the_first_result_is_exactly_the_first_input(kernel_target, dtype):
    x = (sample((500, 37), "complex128" if "complex" in dtype else "float64") ** 5).astype(dtype)
    assert (kernel_target.run(sf.logcumsumexp, x, 1)[:, 0] == x[:, 0]).all()


def test_a_long_masked_stretch_is_within_the_bound(kernel_target):
    x = sample(2**18)
    x[:70_000] = x[100_000:200_000] = -inf
    kernel_target.check_scan("logcumsumexp", x)


def test_errstate_has_no_effect():
    x = np.array([-inf, -inf, -1e4, 1e4, inf, inf], "float32")
    with np.errstate(all="raise"):
        result = sf.logcumsumexp(x)
    assert_scan("logcumsumexp", result, x)
