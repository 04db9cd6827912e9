"""A compressor's envelope follower: it rises at one rate and falls at another."""

import scanforge as sf


def envelope(signal, attack, release, level=0.0):
    """The last level and all levels of `signal` [batch, time].

    `attack` and `release` are the shares of the gap that one sample closes: numbers or [batch].
    """

    def step(level, sample):
        gap = abs(sample) - level
        level = level + sf.math.where(gap > 0, attack * gap, release * gap)
        return level, level

    return sf.scan(step, level, signal, axis=1)
