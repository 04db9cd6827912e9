"""The core of Mamba's scan, to be changed at will. `sf.selective_scan` is the finished function."""

import scanforge as sf


def mamba(inputs, delta, A, B, C, state=0.0):
    """The last state [batch, channels, N] and the outputs, which are shaped like the inputs.

    `inputs` and `delta` are [batch, time, channels], `A` is [channels, N], and `B` and `C` are
    [batch, time, N].
    """

    def step(h, x):
        u, dt, b, c = x
        h = sf.math.exp(dt[..., None] * A) * h + (dt * u)[..., None] * b[:, None]
        return h, sf.math.astype((h * c[:, None]).sum(-1), inputs.dtype)

    return sf.scan(step, state, (inputs, delta, B, C), axis=1)
