"""The cell of the simple recurrent unit. Its gate sees the state, so it is no linear recurrence."""

import scanforge as sf


def sru(gate, candidate, feedback, state=0.0):
    """The last state and all states, from two arrays of [batch, time, width].

    `feedback` [width] is the weight of the state in the gate.
    """

    def step(c, x):
        gate, value = x
        c = value + sf.math.sigmoid(gate + feedback * c) * (c - value)
        return c, sf.math.astype(c, candidate.dtype)

    return sf.scan(step, state, (gate, candidate), axis=1)
