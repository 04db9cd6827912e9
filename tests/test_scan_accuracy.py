"""The error bounds of the scans on long lines, for the inputs that make rounding pile up."""

import numpy as np
import pytest
from reference import COMPLEXES, SCANS, assert_close, sample
from targets import LONG, describe

import scanforge as sf

PATTERNS = {
    "random": lambda n: 3 * sample(n, "float64"),
    "constant": lambda n: np.full(n, 0.7),
    "slow ramp": lambda n: np.linspace(0, 3, n),
    "rising": lambda n: np.sort(3 * sample(n, "float64")),
    "falling": lambda n: -np.sort(3 * sample(n, "float64")),
}


def long_line(scan, pattern, length, dtype):
    values = PATTERNS[pattern](length)
    if dtype in COMPLEXES:
        values = values + 1j * (sample(length, seed=1) if pattern == "random" else values / 4)
    if scan == "cumsum":
        values = values / 128  # the sums fit float16
    return values.astype(dtype)


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize(
    ("dtype", "length"),
    [
        ("float16", 2**20),
        ("bfloat16", 2**20),
        ("float32", 2**22),
        ("float64", 2**20),
        ("complex64", 2**20),
        ("complex128", 2**18),
    ],
)
def test_a_long_row_is_within_the_bound(kernel_target, scan, pattern, dtype, length):
    kernel_target.check_scan(scan, long_line(scan, pattern, length, dtype))


@pytest.mark.parametrize(
    ("scan", "dtype"),
    [
        ("cumsum", "float16"),
        ("cumsum", "float32"),
        ("cumsum", "float64"),
        ("logcumsumexp", "float32"),
        ("logcumsumexp", "float64"),
        ("logcumsumexp", "complex64"),
    ],
)
def test_long_columns_are_within_the_bound(kernel_target, scan, dtype):
    columns = [long_line(scan, pattern, LONG, dtype) for pattern in PATTERNS]
    kernel_target.check_scan(scan, np.stack(columns, axis=1), 0)


@pytest.mark.parametrize(("scan", "dtype"), [("cumsum", "bfloat16"), ("logcumsumexp", "float32")])
def test_wide_columns_are_within_the_bound(kernel_target, scan, dtype):
    columns = [long_line(scan, pattern, 2**13, dtype) for pattern in PATTERNS]
    kernel_target.check_scan(scan, np.tile(np.stack(columns, axis=1), 64), 0)


@pytest.mark.parametrize(
    ("scan", "source", "options"),
    [
        ("cumsum", "float32", {"dtype": "float64", "reverse": True}),
        ("cumsum", "float32", {"dtype": "bfloat16", "exclusive": True}),
        ("logcumsumexp", "bfloat16", {"dtype": "float32", "reverse": True}),
        ("logcumsumexp", "float32", {"initial": 9.0, "return_final": True}),
    ],
    ids=describe,
)
@pytest.mark.parametrize("pattern", ["constant", "falling"])
def test_options_keep_the_bound(kernel_target, scan, source, options, pattern):
    kernel_target.check_scan(scan, long_line(scan, pattern, 2**20, source), **options)


@pytest.mark.parametrize(
    ("scan", "dtype", "eps"),
    [
        ("cumsum", "float32", 1 + 2**-13),
        ("cumsum", "float64", 2**12),
        ("logcumsumexp", "float32", 16),
        ("logcumsumexp", "float64", 16),
    ],
)
def test_a_very_long_constant_line_does_not_drift(kernel_target, scan, dtype, eps):
    x = np.full(2**24 + 2**22, 1.1, dtype)
    result = kernel_target.numpy(getattr(sf, scan)(kernel_target.array(x)))
    places = np.arange(len(x) - 1, 0, -1009)
    count, value = (places + 1).astype(np.longdouble), np.longdouble(x[0])
    assert_close(result[places], count * value if scan == "cumsum" else np.log(count) + value, eps)


@pytest.mark.parametrize(("shape", "axis"), [((6000,), 0), ((6000, 5), 0)], ids=describe)
def test_a_float16_sum_does_not_stall(target, shape, axis):
    assert (target.run(sf.cumsum, np.ones(shape, "float16"), axis)[-1] == 6000).all()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_logcumsumexp_spans_magnitudes_whose_exponentials_overflow(kernel_target, dtype):
    walk = np.linspace(-5000, 5000, 2**18) + 300 * sample(2**18, "float64")
    kernel_target.check_scan("logcumsumexp", walk.astype(dtype))


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_a_turning_phase_keeps_the_bound(kernel_target, dtype):
    time = np.arange(2**18)
    kernel_target.check_scan("logcumsumexp", (time * (0.01 + 0.17j)).astype(dtype))
