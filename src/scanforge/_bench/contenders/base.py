"""The interface of whatever is timed."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from scanforge._bench.cases import Array, Case
from scanforge._bench.devices.base import Call, Device, Stopwatch
from scanforge._dtypes import BY_NAME

Implementation = Callable[..., Array]


class Contender(ABC):
    def __init__(self, device: Device):
        self.device = device
        self._implementations: dict[Case, Implementation] = {}

    @abstractmethod
    def implement(self, case: Case) -> Implementation:
        """The call as a user would write it. Raises `NotImplementedError` if there is none."""

    def adopt(self, array: Array) -> Array:
        """One of the device's arrays, as this library's."""
        return array

    def hand_back(self, result: Array) -> Array:
        """One of this library's arrays, as the device's."""
        return result

    def finish(self, result: Array) -> None:
        """Returns when the call that gave `result` is done."""
        self.device.wait()

    def stopwatch(self, call: Call) -> Stopwatch:
        return self.device.stopwatch(call)

    def peak_bytes(self, call: Call) -> int | None:
        return self.device.peak_bytes(call)

    def prepare(self, case: Case, inputs: Sequence[Array]) -> None:
        """Compiles whatever the case needs."""
        self.bind(case, inputs)()

    def implementation(self, case: Case) -> Implementation:
        if case not in self._implementations:
            self._implementations[case] = self.implement(case)
        return self._implementations[case]

    def bind(self, case: Case, inputs: Sequence[Array]) -> Call:
        return functools.partial(self.implementation(case), *map(self.adopt, inputs))


class Precompiled(Contender):
    def prepare(self, case: Case, inputs: Sequence[Array]) -> None:
        """Its kernels come compiled, and some are too slow to run for nothing."""


def sum_type(case: Case) -> str:
    """The result type that makes a peer's sum or product move the same bytes as scanforge's."""
    default = case.dtype if BY_NAME[case.dtype].is_inexact else "int64"
    return str(case.keywords.get("dtype", default))
