"""Plain loops that are fast enough for 10^7 steps, and the promise that scans are held to."""

import ml_dtypes
import numpy as np
import scipy.signal
from reference import quietly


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


def assert_near_the_loop(result, looped, exact):
    """For one line: 4 times the loop's largest error, or 8 ulp of the largest value."""

    def error(values):
        values = values.astype(result.dtype).astype(state_type(result.dtype))
        return np.abs(values - exact).max()

    ulp = 2.0 ** np.floor(np.log2(np.abs(exact).max())) * float(ml_dtypes.finfo(result.dtype).eps)
    assert error(result) <= max(4 * error(looped), 8 * ulp), (
        f"off by {error(result) / ulp:.1f} ulp, and the loop by {error(looped) / ulp:.1f}"
    )
