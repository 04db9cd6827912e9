"""Comparing a result with its reference, on the device where both are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from scanforge._bench.cases import Array
from scanforge._bench.devices.base import Device

_SAMPLE_STEP = 101
_ROUGH_AGREEMENT = 0.05


@dataclass(frozen=True)
class Expectation:
    device: Device
    values: Array
    # The error allowed in each element; None asks for equality.
    tolerance: Array | None = None
    # Brings a result to the form of `values`, where widening it does not.
    decode: Callable[[Array], Array] | None = None
    is_logarithm: bool = False
    phase_wraps: bool = False

    def mismatch(self, result: Array) -> str | None:
        """What is wrong with `result`, if any element is out of tolerance."""
        if tuple(result.shape) != tuple(self.values.shape):
            return f"shape {tuple(result.shape)}, expected {tuple(self.values.shape)}"
        got, expected = self._sample(result, 1)
        if self.tolerance is None:
            wrong = got != expected
        else:
            wrong = ~(self._error(got, expected) <= self.tolerance.reshape(-1))
        if not wrong.any():
            return None
        first = int((wrong * 1).argmax())
        return (
            f"{int(wrong.sum())} of {len(wrong)} elements are wrong; element {first} "
            f"is {got[first].item()}, expected {expected[first].item()}"
        )

    def is_roughly(self, result: Array) -> bool:
        """The test for peers, which promise no accuracy: is this the same function at all?"""
        got, expected = self._sample(result, _SAMPLE_STEP)
        if self.tolerance is None:
            return bool((got == expected).all())
        largest = self.device.wide_xp.where(abs(expected) < math.inf, abs(expected), 0.0).max()
        return bool(self._error(got, expected).max() <= _ROUGH_AGREEMENT * largest)

    def _sample(self, result: Array, step: int) -> tuple[Array, Array]:
        decode = self.decode or self.device.widen
        return decode(result.reshape(-1)[::step]), self.values.reshape(-1)[::step]

    def _error(self, got: Array, expected: Array) -> Array:
        xp = self.device.wide_xp
        with np.errstate(invalid="ignore"):
            difference = got - expected
            if self.phase_wraps:
                turns = xp.round(difference.imag / math.tau)
                error = xp.hypot(difference.real, difference.imag - math.tau * turns)
            else:
                error = abs(difference)
        if not self.is_logarithm:
            return error
        # The logarithm of an empty sum is -inf, with any phase.
        both_empty = (got.real == -math.inf) & (expected.real == -math.inf)
        return xp.where(both_empty, 0.0, error)


@dataclass(frozen=True)
class Several:
    """The expectations for a tuple of results, by what each one is."""

    parts: dict[str, Expectation]

    def mismatch(self, results: Array) -> str | None:
        for (name, part), result in zip(self.parts.items(), results, strict=True):
            if mismatch := part.mismatch(result):
                return f"{name}: {mismatch}"
        return None

    def is_roughly(self, results: Array) -> bool:
        return all(map(Expectation.is_roughly, self.parts.values(), results))


Check = Expectation | Several
