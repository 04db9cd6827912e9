"""A Kalman filter, in order and in parallel over time, for a few states.

x[t] = F x[t-1] + noise of covariance Q, and y[t] = H x[t] + noise of covariance R. Vectors are
columns: `observations` is [batch, time, outputs, 1]. `mean` [batch, states, 1] and `covariance`
[batch, states, states] describe the state one step before the first observation.
"""

import functools
import math

import numpy as np

import scanforge as sf


def kalman(observations, F, Q, H, R, mean, covariance):
    """The filtered means and covariances, and each observation's log-likelihood."""

    def step(belief, y):
        m, P = F @ belief[0], F @ belief[1] @ F.mT + Q
        error = y - H @ m
        precision, determinant = invert(H @ P @ H.mT + R)
        gain = P @ H.mT @ precision
        m, P = m + gain @ error, P - gain @ (H @ P)
        P = (P + P.mT) / 2
        misfit = (error.mT @ precision @ error)[..., 0, 0] + sf.math.log(determinant)
        return (m, P), (m, P, -(misfit + len(H) * math.log(math.tau)) / 2)

    return sf.scan(step, (mean, covariance), observations, axis=1)[1]


def parallel_kalman(observations, F, Q, H, R, mean, covariance):
    """The filtered means and covariances, by the scan of Särkkä and García-Fernández.

    An element stands for a stretch of time. Given the state x before it, the state after it has
    mean A x + b and covariance C, and its observations say J x = h, with precision J.
    """

    def combine(earlier, later):
        (A, b, C, h, J), (A2, b2, C2, h2, J2) = earlier, later
        shrink, _ = invert(C @ J2, plus=1)
        ahead, back = A2 @ shrink, (shrink @ A).mT
        after = ahead @ A, ahead @ (b + C @ h2) + b2, ahead @ C @ A2.mT + C2
        return *after, back @ (h2 - J2 @ b) + h, back @ J2 @ A + J

    weight = H.mT @ invert(H @ Q @ H.mT + R)[0]
    gain, evidence = Q @ weight, F.mT @ weight
    A, C, J = F - gain @ H @ F, Q - gain @ H @ Q, evidence @ H @ F
    _, means, covariances, _, _ = sf.associative_scan(
        combine,
        (A, gain @ observations, C, evidence @ observations, J),
        1,
        identity=(np.eye(len(F)), 0.0, 0.0, 0.0, 0.0),
        initial=(0.0, mean, covariance, 0.0, 0.0),
        core_ndim=2,
        assume_associative=True,  # it is so only where C and J are symmetric
    )
    return means, covariances


def invert(matrix, plus=None):
    """The inverse and the determinant of a small matrix + plus * I, by minors: no pivots."""
    every = tuple(range(matrix.shape[-1]))

    def without(indices, place):
        return indices[:place] + indices[place + 1 :]

    @functools.cache
    def minor(rows, columns):
        if len(rows) <= 1:
            entry = matrix[..., rows[0], columns[0]] if rows else 1
            return entry + plus if plus and rows and rows == columns else entry
        terms = [
            minor(rows[:1], (column,)) * minor(rows[1:], without(columns, place))
            for place, column in enumerate(columns)
        ]
        return functools.reduce(lambda rest, term: term - rest, reversed(terms))  # signs alternate

    determinant = minor(every, every)
    scale = 1 / determinant

    def entry(i, j):
        share = minor(without(every, j), without(every, i)) * scale
        return -share if (i + j) % 2 else share

    rows = [sf.math.stack([entry(i, j) for j in every], -1) for i in every]
    return sf.math.stack(rows, -2), determinant
