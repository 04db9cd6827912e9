"""Random combinations of shape, layout, special values and options, against the plain loop.

Types are few and lines are short, because each new combination compiles a kernel.
"""

from math import inf, nan

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays, broadcastable_shapes

FLOATS = st.floats(-60, 60, width=32) | st.sampled_from([-inf, -inf, inf, nan])


@st.composite
def calls(draw, dtype, elements):
    shape = draw(array_shapes(max_dims=4, min_side=1, max_side=6))
    x = draw(arrays(dtype, shape, elements=elements))
    x = x.transpose(draw(st.permutations(range(x.ndim))))
    x = x[tuple(slice(None, None, draw(st.sampled_from([1, 1, 2]))) for _ in shape)]
    axis = draw(st.none() | st.integers(-x.ndim, x.ndim - 1))
    options = {
        "reverse": draw(st.booleans()),
        "return_final": draw(st.booleans()),
        **draw(st.sampled_from([{}, {"exclusive": True}, {"include_initial": True}])),
    }
    if draw(st.booleans()):
        lines = () if axis is None else tuple(np.delete(x.shape, axis).tolist())
        ends = draw(broadcastable_shapes(lines, max_dims=len(lines)))
        ends = tuple(map(min, ends, lines[len(lines) - len(ends) :]))
        options["initial"] = draw(arrays(dtype, ends, elements=elements))
    return x, axis, options


@pytest.mark.parametrize(
    ("scan", "dtype", "elements"),
    [("cumsum", "int64", None), ("cumsum", "float32", FLOATS), ("logcumsumexp", "float32", FLOATS)],
    ids=["cumsum-int64", "cumsum-float32", "logcumsumexp-float32"],
)
def test_any_call_agrees_with_the_plain_loop(target, scan, dtype, elements):
    @settings(
        max_examples=4 if target.name == "cuda" else 30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(calls(dtype, elements))
    def check(call):
        x, axis, options = call
        target.check_scan(scan, x, axis, **options)

    check()
