"""The random choices of one case."""

import math

import numpy as np

# So many cases in a row differ only in sizes and values, and so share most of their kernels.
ROUNDS = 4


class Dice:
    """`form` decides what a kernel depends on, and `fill` the rest."""

    def __init__(self, seed, case, most_elements):
        self.form = np.random.default_rng([seed, case // ROUNDS, 0])
        self.fill = np.random.default_rng([seed, case, 1])
        self._is_first_round = case % ROUNDS == 0
        self._most_elements = most_elements

    def chance(self, probability=0.5):
        return bool(self.form.random() < probability)

    def pick(self, choices):
        return choices[self.form.integers(len(choices))]

    def vary(self, choices):
        """Like `pick`, but anew in each round."""
        return choices[self.fill.integers(len(choices))]

    def seed(self):
        return int(self.fill.integers(2**32))

    def shape(self):
        """Of any rank. Sizes are spread evenly in their logarithm, or lie at a power of two."""
        rank = self.pick([0, *[1] * 8, *[2] * 12, *[3] * 8, 4, 4, 4, 5])
        bits = self.form.uniform(0.15, 0.97) * math.log2(self._most_elements)
        shares = self.form.dirichlet([0.8] * rank) if rank else []
        return tuple(self._size(share * bits) for share in shares)

    def shrunk(self, shape):
        """A shape of the same rank that broadcasts to `shape`."""
        return tuple(1 if self.chance(0.3) else size for size in shape)

    def _size(self, bits):
        size = round(2**bits)
        if self.chance(0.015):
            return 0
        if self.chance(0.3):
            size = max(2 ** int(bits) + self.pick([-1, 0, 0, 1]), 1)
        if self._is_first_round or size < 5:
            return size
        step = math.gcd(size, 16)
        return size + step * int(self.fill.integers(-(size // step // 4), size // step // 4 + 1))
