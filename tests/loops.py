"""Plain loops that are fast enough for 10^7 steps, and the promise that scans are held to."""

from math import inf, nan

import ml_dtypes
import numpy as np
import scipy.signal
from reference import quietly

LINES = 150


def state_type(dtype):
    return np.dtype("float32" if np.dtype(dtype).itemsize == 2 else dtype)


def exact_type(dtype):
    """It has at least 11 more bits, so that a loop in it errs 2,000 times less."""
    return np.dtype(np.clongdouble if np.dtype(dtype).kind == "c" else np.longdouble)


def constant_gate_loop(gate, terms, dtype):
    """h[t] = gate * h[t-1] + terms[t], with every product and sum rounded to `dtype`."""
    return scipy.signal.lfilter(np.ones(1, dtype), np.array([1, -gate], dtype), terms.astype(dtype))


@quietly
def loop(a, b, initial=0):
    """The same with a gate for each step, along the first axis, in the type of `b`."""
    result, h = np.empty_like(b), b.dtype.type(initial)
    for t in range(len(b)):
        result[t] = h = a[t] * h + b[t]
    return result


def with_infinite_gates(dtype, steps):
    """Gates and terms, with a line in each column. Finite states are small whole numbers."""
    rng = np.random.default_rng(0)
    shape = steps, LINES
    a = rng.choice([1.0, -1.0], shape)
    b = rng.choice([0.0, 1.0, -1.0], shape, p=[0.98, 0.01, 0.01])
    for line in range(LINES):
        first = line if line < 40 else rng.integers(steps)
        a[rng.integers(first + 1), line] = 0
        a[first, line] = rng.choice([inf, -inf])
        for _ in range(line % 4):
            place = min(first + rng.integers(rng.choice([3, 50, steps])), steps - 1)
            if rng.random() < 0.6:
                a[place, line] = rng.choice([inf, -inf, inf, -inf, 0, nan])
            else:
                b[place, line] = rng.choice([inf, -inf])
    return a.astype(dtype), b.astype(dtype)


def assert_near_the_loop(result, looped, exact):
    """For one line: 4 times the loop's largest error, or 8 ulp of the largest value."""

    def error(values):
        values = values.astype(result.dtype).astype(state_type(result.dtype))
        return np.abs(values - exact).max()

    ulp = 2.0 ** np.floor(np.log2(np.abs(exact).max())) * float(ml_dtypes.finfo(result.dtype).eps)
    assert error(result) <= max(4 * error(looped), 8 * ulp), (
        f"off by {error(result) / ulp:.1f} ulp, and the loop by {error(looped) / ulp:.1f}"
    )
