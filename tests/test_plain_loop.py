"""The loop that judges the whole family, against figures worked by hand and exact arithmetic."""

from math import inf, nan

import mpmath
import numpy as np
import plain_loop
import pytest
from inputs import exact_operands_for, operands_for, options_for
from plain_loop import Walk, assert_follows, derivatives, exact_scan
from reference import FAMILY, sample

X = np.array([1.0, 2, 4, 8, 16])


@pytest.mark.parametrize(
    ("scan", "operands", "options", "result"),
    [
        ("cumsum", [X], {"where": [1, 0, 1, 1, 0], "reverse": True}, [[13, 12, 12, 8, 0]]),
        ("cumsum", [X], {"segments": [7, 7, 0, 7, 7], "initial": 1}, [[2, 4, 5, 9, 25]]),
        (
            "cumprod",
            [X],
            {"include_initial": True, "reverse": True},
            [[1024, 1024, 512, 128, 16, 1]],
        ),
        (
            "cumsum",
            [X],
            {"offsets": [0, 2, 2, 5], "initial": [10, 20, 30], "return_final": True}
            | {"reverse": True, "exclusive": True},
            [[12, 10, 54, 46, 30], [13, 20, 58]],
        ),
        ("linear_recurrence", [X, -1.0], {"initial": 3}, [[2, 3, 11, 87, 1391]]),
    ],
)
def test_it_accepts_a_worked_result_and_no_other(scan, operands, options, result):
    def judge(parts):
        parts = parts if len(parts) > 1 else parts[0]
        assert_follows(scan, parts, *operands, **options)

    result = tuple(np.array(part, float) for part in result)
    judge(result)
    result[-1][1] += 1e-6
    with pytest.raises(AssertionError, match="1 of"):
        judge(result)


def test_it_knows_the_indices_of_ties_and_nan():
    x, values = np.array([4, 4, nan, -inf, nan]), np.array([4, 4, nan, nan, nan])
    assert_follows("cummin", (values, np.array([0, 1, 2, 2, 4])), x, return_indices=True)
    with pytest.raises(AssertionError, match="1 of 5"):
        assert_follows("cummin", (values, np.array([0, 0, 2, 2, 4])), x, return_indices=True)


def test_an_infinite_factor_stays_infinite_on_a_long_line():
    x = np.ones(1000)
    x[500] = inf
    assert_follows("cumprod", np.repeat([1, inf], 500), x)
    with pytest.raises(AssertionError, match="499 of 1000"):
        assert_follows("cumprod", np.repeat([1, inf, nan], [500, 1, 499]), x)


def test_the_product_bound_is_that_of_a_recurrence_with_one_term():
    (x,), walk = operands_for("cumprod", 400), Walk((400,), 0)
    product = exact_scan("cumprod", walk, [x], x.dtype)
    recurrence = exact_scan("linear_recurrence", walk, [x, 0 * x], x.dtype, initial=1)
    np.testing.assert_allclose(product.drift, recurrence.drift, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_the_recurrence_bound_is_the_promised_sum(dtype):
    a, b = operands_for("linear_recurrence", 400, dtype)
    with mpmath.workprec(150):
        h, exact = mpmath.mpf(0), []
        for gate, term in zip(a.tolist(), b.tolist(), strict=True):
            h = gate * h + term
            exact.append(type(term)(h))
    exact = np.array(exact, dtype)
    assert_follows("linear_recurrence", exact, a, b)

    weighted = sum((399 - s + 17) * abs(b[s] * a[s + 1 :].prod()) for s in range(400))
    bound = 2 * np.finfo(dtype).eps * weighted * (2 if dtype == "complex128" else 1)
    exact[-1] += 0.99 * bound
    assert_follows("linear_recurrence", exact, a, b)
    exact[-1] += 0.02 * bound
    with pytest.raises(AssertionError, match="1 of 400"):
        assert_follows("linear_recurrence", exact, a, b)


@pytest.mark.parametrize("names", ["initial", "where segments", "where offsets initial reverse"])
@pytest.mark.parametrize("scan", FAMILY)
def test_its_shortcut_for_long_lines_changes_nothing(monkeypatch, scan, names):
    shape = (2, 700)
    options = options_for(scan, names, shape, 1)
    initial = options.pop("initial", None)
    arguments = Walk(shape, **options), exact_operands_for(scan, shape), np.dtype("float32")
    in_blocks = vars(exact_scan(scan, *arguments, initial))
    monkeypatch.setattr(plain_loop, "LONGEST_LOOP", inf)
    for name, one_by_one in vars(exact_scan(scan, *arguments, initial)).items():
        if name != "dtype":
            np.testing.assert_allclose(in_blocks[name], one_by_one, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize("names", ["where offsets exclusive reverse", "segments", "log_a"])
@pytest.mark.parametrize("scan", FAMILY)
def test_its_derivatives_equal_finite_differences(scan, names):
    shape = (2, 12)
    options = options_for(scan, names, shape, 1)
    walk = Walk(shape, **{k: v for k, v in options.items() if k not in ("exclusive", "log_a")})
    point = [*operands_for(scan, shape, "float64"), sample(walk.ends_shape, "float64", 5)]
    directions = [sample(x.shape, "float64", 6 + i) for i, x in enumerate(point)]
    cotangents = [sample(shape, "float64", 9), sample(walk.ends_shape, "float64", 10)]

    def results(step):
        *operands, initial = (x + step * d for x, d in zip(point, directions, strict=True))
        states = exact_scan(scan, walk, operands, point[0].dtype, initial, "log_a" in names).values
        values = walk.restored(states[walk.before if "exclusive" in names else walk.after])
        return values, walk.restored(states[walk.finals]).reshape(walk.ends_shape)

    tangents, gradients = derivatives(
        scan, point[:-1], directions, cotangents, initial=point[-1], **options
    )
    for tangent, above, below in zip(tangents, results(1e-6), results(-1e-6), strict=True):
        np.testing.assert_allclose(tangent, (above - below) / 2e-6, rtol=1e-7, atol=1e-7)
    assert sum(map(np.vdot, gradients, directions)) == pytest.approx(
        sum(map(np.vdot, cotangents, tangents)), rel=1e-12
    )
