"""The kernels' own exp, log1p, sine, cosine and atan2, seen through lines of two elements."""

import mpmath
import numpy as np
import pytest
from reference import COMPLEXES, sample
from targets import emulated

import scanforge as sf

COUNT = 512


def gaps(dtype):
    """From 0 down to where exp is about to leave the normal numbers."""
    return -np.geomspace(1e-6, -np.log(np.finfo(dtype).smallest_normal) - 4, COUNT)


def assert_second_result_is_log1p_exp(target, terms):
    """Relative to exp(term), so a small result has no absolute error to hide behind."""
    result = target.run(sf.logcumsumexp, np.stack([np.zeros_like(terms), terms]), 0)[1]
    with mpmath.workprec(120):
        errors = [
            float(abs(y - mpmath.log1p(mpmath.exp(x))) / abs(mpmath.exp(x)))
            for x, y in zip(terms.tolist(), result.tolist(), strict=True)
        ]
    np.testing.assert_array_less(errors / np.finfo(terms.dtype).eps, 16 + np.abs(terms))


@pytest.mark.parametrize("dtype", [emulated("float32"), emulated("float64")])
def test_a_small_real_term_keeps_its_relative_accuracy(kernel_target, dtype):
    assert_second_result_is_log1p_exp(kernel_target, gaps(dtype).astype(dtype))


@pytest.mark.parametrize("dtype", [emulated("complex64"), "complex128"])
def test_a_small_complex_term_keeps_its_relative_accuracy(kernel_target, dtype):
    terms = gaps(dtype) - 0.5 + 3j * sample(COUNT, "float64")
    assert_second_result_is_log1p_exp(kernel_target, terms.astype(dtype))


@pytest.mark.parametrize("dtype", COMPLEXES)
@pytest.mark.parametrize("largest_phase", [np.pi, 100, 1e4, 1e6])
def test_pairs_at_every_angle_are_within_the_bound(kernel_target, dtype, largest_phase):
    phases = np.random.default_rng(0).uniform(-largest_phase, largest_phase, (2, 64 * COUNT))
    x = sample(phases.shape, "float64") + 1j * phases
    kernel_target.check_scan("logcumsumexp", x.astype(dtype), 0)


@pytest.mark.parametrize("dtype", COMPLEXES)
def test_pairs_that_nearly_cancel_are_within_the_bound(kernel_target, dtype):
    miss = np.geomspace(1e-4, 1, COUNT) * np.exp(1j * np.arange(COUNT))
    x = np.stack([np.zeros(COUNT), 1j * np.pi + miss])
    kernel_target.check_scan("logcumsumexp", x.astype(dtype), 0)
