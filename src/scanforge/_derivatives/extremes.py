"""The derivatives of cummax and cummin: a recurrence whose gate is 0 at each new extreme."""

from __future__ import annotations

from scanforge._derivatives.recurrence import RecurrenceRule
from scanforge._derivatives.rule import ArrayOps, Arrays
from scanforge._derivatives.scan import Extended, NoRule, Point, ScanRule
from scanforge._dtypes import BOOL, at_least_float32
from scanforge._engine.arrays import Array
from scanforge._engine.scan_plan import ScanRequest
from scanforge._operators.extremes import Extreme, Holds
from scanforge._operators.recurrence import Recurrence


class ExtremeRule(ScanRule):
    @property
    def neutral(self) -> tuple[float, ...]:
        return (self._extreme.weakest,)

    @property
    def _extreme(self) -> Extreme:
        assert isinstance(self.request.operator, Extreme)
        return self.request.operator

    def push(self, ops: ArrayOps, core: ScanRequest, at: Point, tangents: Arrays) -> Extended:
        rule, holds = self._recurrence(core), self._holds(ops, core, at)
        dx = None if tangents[0] is None else ops.where(~holds, tangents[0], 0)
        at = Point((holds, None), None, None, at.marks)
        return rule.push(ops, rule.request, at, (None, dx, tangents[-1]))

    def pull(self, ops: ArrayOps, core: ScanRequest, at: Point, cotangent: Extended) -> Arrays:
        rule, holds = self._recurrence(core), self._holds(ops, core, at)
        at = Point((holds, cotangent.values), None, None, at.marks)
        _, dx, initial = rule.pull(ops, rule.request, at, cotangent)
        return (ops.where(~holds, dx, 0), *[None] * (len(self.shapes) - 2), initial)

    def _recurrence(self, core: ScanRequest) -> RecurrenceRule:
        if not self._extreme.dtype.format.is_signed:
            raise TypeError(
                f"x has dtype {self._extreme.dtype}, which has no sign and so cannot hold a "
                "derivative; cast it to float32"
            )
        wide = at_least_float32(self._extreme.dtype)
        request = core._replace(operator=Recurrence(wide, wide), finals=(wide,) * len(core.finals))
        return RecurrenceRule(request, (None, self.shapes[0], self.shapes[-1]))

    def _holds(self, ops: ArrayOps, core: ScanRequest, at: Point) -> Array:
        """Where the extreme stays what it was."""
        operator = Holds(self._extreme.dtype, self._extreme.highest)
        request = core._replace(operator=operator, exclusive=True, outputs=(BOOL,), finals=())
        (holds,) = NoRule.apply(ops, request, at.values[0], at.initial, None, at.marks)
        return holds if at.mask is None else holds | ~at.mask
