"""RWKV-4's weighted average of the values so far.

A value weighs exp(key), which fades by exp(-exp(decay)) with each step. The current one weighs
exp(key + bonus). Both sums are kept over exp(top), their largest weight, so no key overflows.
"""

import scanforge as sf

# The sum of weighted values, the sum of weights, and top.
EMPTY = (0.0, 0.0, -1e38)


def rwkv4(keys, values, decay, bonus, state=EMPTY):
    """The last state and the averages, from [batch, time, width] twice and [width] twice."""
    fade = sf.math.exp(decay)

    def add(sums, log_weight, value):
        total, weight, top = sums
        new_top = sf.math.maximum(top, log_weight)
        old, new = sf.math.exp(top - new_top), sf.math.exp(log_weight - new_top)
        return old * total + new * value, old * weight + new, new_top

    def step(sums, x):
        key, value = x
        total, weight, _ = add(sums, key + bonus, value)
        average = sf.math.astype(total / weight, values.dtype)
        return add((sums[0], sums[1], sums[2] - fade), key, value), average

    return sf.scan(step, state, (keys, values), axis=1)
