"""The RG-LRU of Griffin and RecurrentGemma, with both gates inside the step."""

import scanforge as sf


def rg_lru(inputs, input_gate, recurrence_gate, rate, state=0.0, offsets=None):
    """The last state and all states, from three arrays of [batch, time, width] and `rate` [width].

    Packed sequences are [tokens, width], and `offsets` says where each begins.
    """
    fastest = -8 * sf.math.softplus(rate)

    def step(h, x):
        value, input_gate, recurrence_gate = x
        log_a = fastest * sf.math.sigmoid(recurrence_gate)
        scale = sf.math.sqrt(-sf.math.expm1(2 * log_a))  # sqrt(1 - a^2), also where a is near 1
        h = sf.math.exp(log_a) * h + scale * sf.math.sigmoid(input_gate) * value
        return h, sf.math.astype(h, inputs.dtype)

    xs = inputs, input_gate, recurrence_gate
    return sf.scan(step, state, xs, axis=inputs.ndim - 2, offsets=offsets)
