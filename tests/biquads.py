"""A second-order filter as a scan of 2x2 matrices, which is hard on their products."""

import numpy as np

import scanforge as sf


def compose(earlier, later):
    a, b, c, d, u, v = earlier
    e, f, g, h, p, q = later
    matrix = e * a + f * c, e * b + f * d, g * a + h * c, g * b + h * d
    return *matrix, e * u + f * v + p, g * u + h * v + q


def biquad(numerator, denominator, x):
    """Equals scipy.signal.lfilter(numerator, denominator, x), for denominator[0] == 1."""
    (b0, b1, b2), (_, a1, a2) = numerator, denominator
    matrix = np.array([[-a1], [1], [-a2], [0]], x.dtype)
    maps = (*matrix, (b1 - a1 * b0) * x, (b2 - a2 * b0) * x)
    states = sf.associative_scan(compose, maps, -1, identity=(1, 0, 0, 1, 0, 0), exclusive=True)
    return b0 * x + states[4]
