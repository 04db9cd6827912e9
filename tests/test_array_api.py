"""`scanforge.array_api` follows the standard's signatures and rules."""

import inspect
from math import inf, nan

import numpy as np
import pytest
from reference import assert_identical

from scanforge import array_api

pytestmark = pytest.mark.cpu_only

SCAN = "(x, /, *, axis=None, dtype=None, include_initial=False)"
SIGNATURES = {
    **dict.fromkeys(["cumulative_sum", "cumulative_prod"], SCAN),
    **dict.fromkeys(["isnan", "isinf", "isfinite"], "(x, /)"),
    "nextafter": "(x1, x2, /)",
}


def test_the_names_and_signatures_are_the_standards():
    def bare(function):
        parameters = inspect.signature(function).parameters.values()
        return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))

    public = {name: x for name, x in vars(array_api).items() if not name.startswith("_")}
    assert {name: bare(function) for name, function in public.items()} == SIGNATURES
    assert sorted(array_api.__all__) == sorted(SIGNATURES)


@pytest.mark.parametrize(
    ("given", "result"), [("int8", "int64"), ("uint8", "uint64"), ("float32", "float32")]
)
def test_integers_widen_and_keep_their_sign(target, given, result):
    x = np.array([100, 100, 3], given)
    assert_identical(target.run(array_api.cumulative_sum, x), np.array([100, 200, 203], result))
    products = target.run(array_api.cumulative_prod, x, include_initial=True)
    assert_identical(products, np.array([1, 100, 10**4, 3 * 10**4], result))


def test_the_cast_comes_first(target):
    x = np.array([[0.75, 1.75], [1.75, 2.5]], "float32")
    sums = target.run(array_api.cumulative_sum, x, axis=-2, dtype="int32")
    assert_identical(sums, np.array([[0, 1], [1, 3]], "int32"))


@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
def test_a_matrix_needs_an_axis(target, name):
    with pytest.raises(ValueError, match=f"axis is None, but {name} does not flatten"):
        target.run(getattr(array_api, name), np.ones((2, 2)))


def test_the_predicates_on_complex_numbers(target):
    z = np.array([1, complex(inf, nan), complex(0, -inf), complex(nan, 0)])
    assert target.run(array_api.isnan, z).tolist() == [False, True, False, True]
    assert target.run(array_api.isinf, z).tolist() == [False, True, True, False]
    assert target.run(array_api.isfinite, z).tolist() == [True, False, False, False]


def test_either_argument_of_nextafter_may_be_a_number(target):
    x = np.array([1, 2], "float32")
    assert target.run(array_api.nextafter, x, 2).tolist() == [1 + 2**-23, 2]
    assert target.run(array_api.nextafter, 2.0, x).tolist() == [2 - 2**-23, 2]


def test_numpy_scalars_count_as_arrays():
    assert array_api.isnan(np.float32(nan))
    assert array_api.nextafter(np.float64(1), 2.0) == 1 + 2**-52
    assert array_api.cumulative_sum(np.uint8(7)).tolist() == [7]


@pytest.mark.parametrize(
    ("name", "arguments", "culprit"),
    [
        ("cumulative_sum", ([1, 2],), "x"),
        ("isinf", (1.0,), "x"),
        ("nextafter", (1.0, 2.0), "x2"),
        ("nextafter", ([1.0], np.ones(1)), "x1"),
    ],
)
def test_what_is_no_array_is_refused(name, arguments, culprit):
    with pytest.raises(TypeError, match=f"^{culprit} must be an array"):
        getattr(array_api, name)(*arguments)
