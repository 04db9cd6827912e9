"""The minGRU: h[t] = (1 - z[t]) h[t-1] + z[t] c[t], where z is the sigmoid of a gate.

The sigmoid is inside the step. It is never rounded to bfloat16 there, so a gate of 0.999 still
forgets.
"""

import scanforge as sf


def min_gru(gate, candidate, state=0.0, offsets=None):
    """The last state and all states, from two arrays of [batch, time, width].

    Packed sequences are [tokens, width], and `offsets` says where each begins.
    """

    def step(h, x):
        gate, candidate = x
        h = h + sf.math.sigmoid(gate) * (candidate - h)
        return h, h

    return sf.scan(step, state, (gate, candidate), axis=gate.ndim - 2, offsets=offsets)
