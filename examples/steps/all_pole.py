"""An all-pole filter whose coefficients change with every sample, as in linear prediction.

y[t] = x[t] - a[t, 0] y[t-1] - a[t, 1] y[t-2] - ...
"""

import scanforge as sf


def all_pole(signal, coefficients, past):
    """The new `past` and the output, from [batch, time] and [batch, time, order].

    `past` [batch, order] holds the earlier outputs, the latest first. Start with zeros.
    """

    def step(past, x):
        sample, a = x
        y = sample - (a * past).sum(-1)
        return sf.math.concatenate([y[:, None], past[:, :-1]], -1), y

    return sf.scan(step, past, (signal, coefficients), axis=1)
