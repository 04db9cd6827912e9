"""The accuracy page's reference, and its measure of error."""

import mpmath
import numpy as np
import pytest
import render_accuracy as tool


@pytest.mark.parametrize("function", ["cumsum", "logcumsumexp", "linear_recurrence"])
def test_the_reference_is_far_better_than_float64(function):
    x = 1 + np.random.default_rng(0).random(203)
    with mpmath.workprec(200):
        state = mpmath.mpf(0)
        for term, found in zip(x.tolist(), tool.reference(function, x), strict=True):
            state *= tool.GATE if function == "linear_recurrence" else 1
            state += mpmath.exp(term) if function == "logcumsumexp" else term
            exact = mpmath.log(state) if function == "logcumsumexp" else state
            assert abs(mpmath.fdiv(*found.as_integer_ratio()) / exact - 1) < 2.0**-59


def test_a_sum_that_stalls_shows_in_the_table():
    """In bfloat16 a running count stays at 256: half of 512, or 64 eps."""
    ones = tool.Case("cumsum", "ones", lambda rng, n: np.ones(n))
    errors = tool.measure(ones, "bfloat16", [512])
    assert errors["NumPy"] == [64]
    assert errors["scanforge"] == [pytest.approx(128 / 257)]  # 257 rounds to 256
    assert "| `cumsum`, ones | bfloat16 | 0.5 | 64 |" in tool.page({(ones, "bfloat16"): errors}, 9)


@pytest.mark.slow
def test_the_page_and_its_chart_are_written(tmp_path):
    tool.main(["--longest", "4", str(tmp_path)])
    assert (tmp_path / "accuracy.md").read_text().count("| float32 |") == len(tool.CASES)
    assert (tmp_path / tool.CHART).read_bytes().startswith(b"\x89PNG")
