"""A case's direction, mask and segments, applied to the scans of the references."""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._bench import prefixes
from scanforge._bench.cases import Array, Case
from scanforge._bench.devices.base import Device


class Lines:
    """Scans wide, finite arrays as the case asks. `marks` is its where, segments or offsets."""

    def __init__(self, device: Device, case: Case, marks: Array | None = None):
        assert case.axis is not None
        self._device, self._xp = device, device.wide_xp
        self._shape, self._axis = case.shape, case.axis
        self._reverse = case.keywords.get("reverse", False)
        self._exclusive = case.keywords.get("exclusive", False)
        self._kept = self._xp.asarray(marks) if case.variant == "where" else None
        # False at the first element of each segment.
        self._continues: Array | None = None
        if case.variant in ("segments", "offsets"):
            ids = self._xp.asarray(marks)
            if case.variant == "offsets":
                ids = self._along_axis(self._xp.searchsorted(ids, self._range(), side="right"))
            self._continues = ids == self._xp.roll(ids, -1 if self._reverse else 1, self._axis)

    def positions(self) -> Array:
        return self._along_axis(self._range())

    def sums(self, x: Array, *, backward: bool = False) -> Array:
        if self._continues is not None:
            return self.recurrence(self._xp.ones_like(x), x, backward=backward)
        return self._finish(self.scan(prefixes.add, [self._masked(x, 0)], backward)[0], 0)

    def products(self, x: Array) -> Array:
        return self._finish(self.scan(prefixes.multiply, [self._masked(x, 1)])[0], 1)

    def recurrence(self, a: Array, b: Array, *, backward: bool = False) -> Array:
        gates = self._masked(a, 1)
        if self._continues is not None:
            gates = gates * self._continues
        return self._finish(self.scan(prefixes.recur, [gates, self._masked(b, 0)], backward)[1], 0)

    def scan(
        self, absorb: prefixes.Absorb, arrays: Sequence[Array], backward: bool = False
    ) -> list[Array]:
        """Inclusive, and blind to the marks. `backward` runs against the case's direction."""
        xp = self._xp

        def oriented(array: Array) -> Array:
            return xp.flip(array, (self._axis,)) if self._reverse != backward else array

        # Adding to a broadcast array would not do: its elements share their memory.
        dense = [xp.broadcast_to(array, self._shape).reshape(-1) for array in arrays]
        dense = [oriented(array.reshape(self._shape)) for array in dense]
        return [oriented(result) for result in prefixes.scan(xp, absorb, dense, self._axis)]

    def previous(self, x: Array, first: float, *, backward: bool = False) -> Array:
        """Each element's predecessor in scan order."""
        by = -1 if self._reverse != backward else 1
        return prefixes.shifted(self._xp, x, self._axis, first, by)

    def _masked(self, x: Array, identity: int) -> Array:
        return x if self._kept is None else self._xp.where(self._kept, x, identity)

    def _finish(self, inclusive: Array, identity: int) -> Array:
        if not self._exclusive:
            return inclusive
        before = self.previous(inclusive, identity)
        if self._continues is None:
            return before
        return self._xp.where(self._continues, before, identity)

    def _range(self) -> Array:
        return self._xp.asarray(self._device.arange(self._shape[self._axis]))

    def _along_axis(self, line: Array) -> Array:
        return line.reshape([-1 if axis == self._axis else 1 for axis in range(len(self._shape))])
