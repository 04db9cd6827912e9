"""The error of `linear_recurrence` and `cumprod` on long lines, with the gates that are hard."""

import mpmath
import numpy as np
import pytest
from inputs import gates
from reference import assert_close, assert_identical, sample
from targets import LONG, ROUTES, cpu_only

import scanforge as sf

SCAN = "linear_recurrence"
STEPS = 10**6

GATES = {
    "between 0 and 1": lambda uniform: uniform,
    "negative": lambda uniform: -uniform,
    "exactly 0 or 1": lambda uniform: np.ceil(uniform - 0.01),
    "just below 1": lambda uniform: 1 - 1e-5 * uniform,
    "just above -1": lambda uniform: 1e-3 * uniform - 1,
    "sorted": lambda uniform: np.sort(uniform, axis=None).reshape(uniform.shape),
}


def uniform(shape):
    return np.random.default_rng(1).random(shape, "float32")


@pytest.mark.parametrize("name", GATES)
def test_a_million_steps(kernel_target, name):
    kernel_target.check(SCAN, GATES[name](uniform(STEPS)), sample(STEPS))


@pytest.mark.parametrize("name", ["between 0 and 1", "just above -1"])
def test_long_columns(kernel_target, name):
    shape, axis = ROUTES["long columns"]
    kernel_target.check(SCAN, GATES[name](uniform(shape)), sample(shape), axis=axis)


@pytest.mark.parametrize("dtype", [cpu_only("bfloat16"), "float64", "complex64"])
def test_other_types(kernel_target, dtype):
    a = (gates(LONG, dtype) * 0.99).astype(dtype)
    kernel_target.check(SCAN, a, sample(LONG, dtype))


def test_gates_of_zero_return_the_terms(kernel_target):
    b = sample(STEPS)
    assert_identical(kernel_target.run(sf.linear_recurrence, np.zeros_like(b), b), b)


def test_gates_of_one_count_exactly(kernel_target):
    ones = np.ones(STEPS, "float32")
    result = kernel_target.run(sf.linear_recurrence, ones, ones)
    assert_identical(result, np.arange(1, STEPS + 1, dtype="float32"))


@pytest.mark.parametrize("gate", [0.999, 1 - 1e-6, 1 + 1e-6, -0.9999, np.exp(0.1j).item()])
def test_a_constant_gate_on_constant_terms_sums_the_geometric_series(kernel_target, gate):
    result = kernel_target.run(sf.linear_recurrence, gate, np.ones(STEPS, "float32"))
    stored = result.dtype.type(gate).item()
    ages = np.arange(STEPS)
    weights = (ages + 17) * abs(stored) ** ages
    for t in (1, 100, 4097, 65_535, STEPS - 1):
        with mpmath.workprec(150):
            exact = complex((1 - mpmath.mpmathify(stored) ** (t + 1)) / (1 - stored))
        bound = 2.0**-23 * (abs(exact) + 2 * weights[: t + 1].sum())
        assert abs(result[t] - exact) <= bound * (2 if isinstance(gate, complex) else 1)


def test_a_constant_gate_for_each_channel(kernel_target):
    shape, axis = ROUTES["long columns"]
    a = np.array([0, 1, -0.5, 0.999, 1 - 1e-6], "float32")
    kernel_target.check(SCAN, a, np.abs(sample(shape)), axis=axis)


@pytest.mark.parametrize("scale", [1e-7, 1e-3, 30])
def test_logarithms_of_gates(kernel_target, scale):
    kernel_target.check(SCAN, -scale * uniform(LONG), np.abs(sample(LONG)), log_a=True)


@pytest.mark.parametrize("factor", [1 - 1e-6, 1 + 2**-23, -1.00005])
def test_a_product_of_a_million_equal_factors(kernel_target, factor):
    kernel_target.check("cumprod", np.full(STEPS, factor, "float32"))


@pytest.mark.parametrize("dtype", ["float32", cpu_only("complex128")])
def test_a_long_product_of_random_factors(kernel_target, dtype):
    kernel_target.check("cumprod", gates(LONG, dtype))


@pytest.mark.cpu_only
def test_a_16_bit_product_is_rounded_once(kernel_target):
    x = np.full(3001, 1 + 2**-10, "float16")
    assert_close(kernel_target.run(sf.cumprod, x), (1 + 2**-10) ** np.arange(1, 3002), eps=1)
