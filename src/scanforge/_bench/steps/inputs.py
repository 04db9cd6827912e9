"""The arguments of each example."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from scanforge._bench.cases import Array, Case, Shape
from scanforge._bench.devices.base import Device
from scanforge._dtypes import BY_NAME, FLOAT32

_STATES = 16
_HEAD_SIZE = 64
_ORDER = 16
# Where packed sequences begin, in tenths of the whole.
_PACKED_TENTHS = (0, 1, 3, 4, 7, 8, 10)


class Draw:
    """Makes a case's arrays. Each call has noise of its own."""

    def __init__(self, device: Device, case: Case):
        self._device, self._dtype, self._seed = device, BY_NAME[case.dtype], 0
        self.xp, self.shape, self.from_host = device.xp, case.shape, device.from_host

    def parameter(self, shape: Shape, mean: float = 0, spread: float = 1) -> Array:
        """In float32, as under mixed precision."""
        self._seed += 1
        return mean + spread * self._device.normal(math.prod(shape), self._seed).reshape(shape)

    def sequence(self, shape: Shape = (), mean: float = 0, spread: float = 1) -> Array:
        return self.narrowed(self.parameter(shape or self.shape, mean, spread))

    def narrowed(self, array: Array) -> Array:
        return self._device.cast(array, self._dtype)

    def constant(self, values: Array) -> Array:
        return self._device.cast(self.from_host(np.array(values, order="C")), FLOAT32)


def min_gru(draw: Draw) -> list[Array]:
    return [draw.sequence(mean=-2), draw.sequence()]


def rg_lru(draw: Draw) -> list[Array]:
    return [*(draw.sequence() for _ in range(3)), draw.parameter(draw.shape[-1:], -5)]


def sru(draw: Draw) -> list[Array]:
    return [draw.sequence(mean=2), draw.sequence(), draw.parameter(draw.shape[-1:], 0, 0.2)]


def mamba(draw: Draw) -> list[Array]:
    batch, time, channels = draw.shape
    delta = draw.narrowed(draw.xp.exp(draw.parameter(draw.shape, -4)))
    A = -draw.xp.exp(draw.parameter((channels, _STATES), 1))
    return [draw.sequence(), delta, A, *(draw.sequence((batch, time, _STATES)) for _ in "BC")]


def selective_scan(draw: Draw) -> list[Array]:
    u, _, *matrices = mamba(draw)
    D, bias = (draw.parameter(draw.shape[-1:], mean) for mean in (1, -4))
    return [u, draw.sequence(), *matrices, D, draw.sequence(), bias]


def time_last(draw: Draw) -> list[Array]:
    return [
        x.mT.reshape(-1).reshape(x.mT.shape) if x.ndim == 3 else x for x in selective_scan(draw)
    ]


def rwkv4(draw: Draw) -> list[Array]:
    decay, bonus = (draw.parameter(draw.shape[-1:], mean) for mean in (-2, 0))
    return [draw.sequence(), draw.sequence(), decay, bonus]


def in_heads(shape: Shape) -> Shape:
    return (*shape[:2], max(1, shape[2] // _HEAD_SIZE), _HEAD_SIZE)


def delta_rule(draw: Draw) -> list[Array]:
    shape = in_heads(draw.shape)
    queries, keys = (draw.sequence(shape, 0, _HEAD_SIZE**-0.5) for _ in range(2))
    return [queries, keys, draw.sequence(shape), draw.sequence(shape[:3], 0.5, 0.1)]


def spiking_neuron(draw: Draw) -> list[Array]:
    return [draw.sequence(mean=0.2, spread=0.5), draw.parameter(draw.shape[-1:], 0.85, 0.02)]


def envelope(draw: Draw) -> list[Array]:
    rates = (draw.parameter(draw.shape[:1], mean, mean / 10) for mean in (0.2, 0.01))
    return [draw.sequence(), *rates]


def all_pole(draw: Draw) -> list[Array]:
    coefficients = draw.sequence((*draw.shape, _ORDER), 0, 0.1)
    return [draw.sequence(), coefficients, draw.parameter((draw.shape[0], _ORDER))]


def hidden_markov(draw: Draw) -> list[Array]:
    # On a grid, so that Viterbi's sums are exact in any order, and ties break alike. The means
    # keep the likelihood near 1.
    shapes = (_STATES,), (_STATES, _STATES), (*draw.shape, _STATES)
    arrays = map(draw.parameter, shapes, (-3.25, -3.25, -0.5))
    return [draw.xp.round(64 * array) / 64 for array in arrays]


def kalman(draw: Draw) -> list[Array]:
    """A damped motion in the plane, of which the position is observed."""
    batch = draw.shape[0]
    F, Q, H, R = 0.95 * np.eye(4) + 0.1 * np.eye(4, k=2), 0.1 * np.eye(4), np.eye(2, 4), np.eye(2)
    prior = draw.parameter((batch, 4, 1)), draw.constant(np.tile(np.eye(4), (batch, 1, 1)))
    return [draw.sequence((*draw.shape, 2, 1)), *map(draw.constant, (F, Q, H, R)), *prior]


def packed(inputs: Callable[[Draw], list[Array]]) -> Callable[[Draw], list[Array]]:
    """The same, and then offsets."""
    return lambda draw: [
        *inputs(draw),
        draw.from_host(np.array(_PACKED_TENTHS) * draw.shape[0] // 10),
    ]
