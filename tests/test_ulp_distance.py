"""`ulp_distance`."""

from math import inf, nan

import numpy as np
import pytest
import reference
from reference import FLOAT8, FLOATS, INT64_MAX, assert_identical, sample, telling_pairs
from targets import LENGTH, describe

import scanforge as sf


@pytest.mark.parametrize("dtype", FLOAT8 + FLOATS)
def test_it_counts_the_values_in_between(target, dtype):
    x, y = telling_pairs(dtype)
    assert_identical(target.run(sf.ulp_distance, x, y), reference.ulp_distance(x, y))


@pytest.mark.emulated
def test_known_float64_distances(target):
    x, y, expected = zip(
        (0.0, -0.0, 0),
        (-5e-324, 5e-324, 2),
        (2.0, 1.0, 2**52),
        (np.finfo("float64").max, inf, 1),
        (inf, inf, 0),
        (-2.0, 2 - 2.0**-51, INT64_MAX - 1),
        (-2.0, 2.0, INT64_MAX),
        (-inf, inf, INT64_MAX),
        (1.0, nan, INT64_MAX),
        (nan, nan, INT64_MAX),
        strict=True,
    )
    assert_identical(target.run(sf.ulp_distance, np.array(x), np.array(y)), np.array(expected))


@pytest.mark.emulated
def test_a_python_scalar_takes_the_type_of_the_array(target):
    x = np.array([0.1, 0.2, nan], "bfloat16")
    assert target.run(sf.ulp_distance, 0.1, x).tolist() == [0, 128, INT64_MAX]


def test_steps_are_counted_in_the_promoted_type(target):
    result = target.run(sf.ulp_distance, np.ones(2, "float16"), np.array([1, 2], "float32"))
    assert result.tolist() == [0, 2**23]


@pytest.mark.parametrize(
    ("x_shape", "y_shape"), [((3, 1), (LENGTH,)), ((), ()), ((0, 1), (4,))], ids=describe
)
def test_broadcasting(target, x_shape, y_shape):
    x, y = sample(x_shape), sample(y_shape, seed=1)
    assert_identical(target.run(sf.ulp_distance, x, y), reference.ulp_distance(x, y))
