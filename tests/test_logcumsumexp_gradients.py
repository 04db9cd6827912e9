"""Derivatives of logcumsumexp where the textbook formula exp(x - y) fails."""

from functools import partial
from math import inf, nan

import numpy as np
import pytest
import torch
from reference import assert_close, assert_identical, sample
from targets import LENGTH, LONG, emulated

import scanforge as sf

DTYPES = [emulated("float32"), "float64", "complex128"]


def hessian_product(target, x, v):
    """The Hessian of the sum of the results, times v."""
    leaf = target.variable(x)
    y = sf.logcumsumexp(leaf)
    (gradient,) = torch.autograd.grad(y, leaf, torch.ones_like(y), create_graph=True)
    return target.numpy(torch.autograd.grad(gradient, leaf, target.array(v))[0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("x", "expected"),
    [
        pytest.param([-inf, -inf, 0, 0], [0, 0, 1.5, 0.5], id="masked start"),
        pytest.param([0, -inf, 0, -inf], [3, 0, 1, 0], id="masked gaps"),
        pytest.param([-inf] * 4, [0] * 4, id="all masked"),
        pytest.param([-1e9] * 4, [25 / 12, 13 / 12, 7 / 12, 1 / 4], id="outputs that round alike"),
        pytest.param([-900, 0, 900, 0], [1, 1, 2, 0], id="far apart"),
    ],
)
def test_the_gradient_of_the_sum(torch_target, x, expected, dtype):
    assert_close(torch_target.gradient(sf.logcumsumexp, np.array(x, dtype)), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("x", "expected"),
    [
        pytest.param([-900, 0, 900], [2, 3, 5], id="far apart"),
        pytest.param([-inf, 0, -inf], [0, 3, 3], id="masked"),
        pytest.param([-1e9] * 3, [2, 5 / 2, 10 / 3], id="outputs that round alike"),
    ],
)
def test_the_tangent_along_2_3_5(torch_target, x, expected, dtype):
    tangent = torch_target.tangent(sf.logcumsumexp, np.array(x, dtype), np.array([2, 3, 5], dtype))
    assert_close(tangent, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spoiler", [inf, nan])
def test_unused_outputs_spoil_no_gradient(torch_target, spoiler, dtype):
    x, used = np.array([0, 0, spoiler, 1], dtype), np.array([1, 1, 0, 0], dtype)
    assert_close(torch_target.gradient(sf.logcumsumexp, x, used), [1.5, 0.5, 0, 0])


@pytest.mark.cpu_only
def test_an_unused_inf_spoils_no_gradient_of_a_sum(torch_target):
    x, used = np.array([0, 0, inf, 1], "float32"), np.array([1, 1, 0, 0], "float32")
    assert torch_target.gradient(sf.cumsum, x, used).tolist() == [2, 1, 0, 0]


@pytest.mark.cpu_only
def test_the_identity_of_an_exclusive_scan_spoils_no_gradient(torch_target):
    gradient = torch_target.gradient(partial(sf.logcumsumexp, exclusive=True), np.zeros(3))
    assert_close(gradient, [1.5, 0.5, 0])


@pytest.mark.cpu_only
def test_an_initial_of_minus_inf_gets_gradient_zero(torch_target):
    x = torch_target.array(np.array([-inf, 0, 0]))
    gradient = torch_target.gradient(lambda s: sf.logcumsumexp(x, initial=s), np.array(-inf))
    assert gradient == 0


def test_a_steep_long_line_keeps_every_term(torch_target):
    x = (128 * np.arange(LONG)).astype("float32")
    v = 1 + np.abs(sample(LONG))
    assert_close(torch_target.gradient(sf.logcumsumexp, x, v), v)
    assert_close(torch_target.tangent(sf.logcumsumexp, x, v), v)


def test_a_long_masked_start_gets_gradient_zero(torch_target):
    x = np.full(LONG, -inf, "float32")
    x[-2:] = 0
    assert_close(torch_target.gradient(sf.logcumsumexp, x), [*[0] * (LONG - 2), 1.5, 0.5])


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        pytest.param([-inf, 0, 0, -inf], [0, -1, 1, 0], id="masked"),
        pytest.param([-900, -900, 0, 900], [-0.25, 0.25, 0, 0], id="far apart"),
    ],
)
def test_second_derivatives(torch_target, x, expected):
    product = hessian_product(torch_target, np.array(x, "float64"), np.array([2.0, 3, 5, 7]))
    np.testing.assert_allclose(product, expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize(("dtype", "shift"), [("float32", 2.0**19), ("float64", -(2.0**48))])
def test_adding_a_constant_changes_no_derivative(torch_target, dtype, shift):
    x = np.round(8 * sample(LENGTH, dtype)) / 8  # so that the addition is exact
    v = sample(LENGTH, dtype, seed=1)
    for derivative in (
        partial(torch_target.gradient, sf.logcumsumexp),
        partial(torch_target.tangent, sf.logcumsumexp),
        partial(hessian_product, torch_target),
    ):
        assert_identical(derivative(x + shift, v), derivative(x, v))
