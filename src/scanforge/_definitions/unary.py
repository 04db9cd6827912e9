"""The scans of one array."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

from scanforge._adapters.base import Adapter
from scanforge._calls import scan_options
from scanforge._calls.arguments import Placement
from scanforge._calls.call import Call, Definition, Given
from scanforge._calls.scan_options import EVERY_KIND, INEXACT_KINDS, REAL_KINDS
from scanforge._derivatives.extremes import ExtremeRule
from scanforge._derivatives.logcumsumexp import LogSumExpRule
from scanforge._derivatives.recurrence import RecurrenceRule
from scanforge._derivatives.scan import ScanRule, SumRule
from scanforge._dtypes import INT32, INT64, DType, Kind
from scanforge._engine.arrays import Array, Spec
from scanforge._engine.scalars import to_scalar
from scanforge._operators.cumprod import product
from scanforge._operators.cumsum import Sum
from scanforge._operators.extremes import Extreme, IndexedExtreme
from scanforge._operators.logcumsumexp import log_sum_exp
from scanforge._operators.scan import ScanOperator


class _OfOneArray(Definition):
    operands = ("x",)
    # Of its results.
    kinds: Collection[Kind]

    def for_integers(self, adapter: Adapter, dtype: DType) -> DType:
        """The result's type for a bool or integer input."""
        return adapter.integer_sum_type(dtype) if "int" in self.kinds else adapter.default_float()

    def operand(self, placement: Placement, given: Given) -> tuple[Array, Spec, DType]:
        """With the result's type."""
        wanted = given["dtype"]
        x, spec = placement.array(given["x"], "x", exact=wanted is not None, maskable=True)
        dtype = spec.dtype
        if wanted is not None:
            dtype = scan_options.named_type(self.name, placement.adapter, wanted)
        elif not dtype.is_inexact:
            dtype = self.for_integers(placement.adapter, dtype)
        scan_options.check_types(self.name, self.kinds, "x", spec.dtype, dtype)
        return x, spec, dtype


class UnaryScan(_OfOneArray):
    def __init__(
        self,
        name: str,
        operator: Callable[[DType], ScanOperator],
        rule: type[ScanRule],
        kinds: Collection[Kind],
        identity: float,
    ):
        super().__init__(name, rule)
        self.operator, self.kinds, self.identity = operator, kinds, identity
        self.hides_identity = identity == 0

    def read(self, placement: Placement, given: Given, axis: int | None) -> Call:
        x, spec, dtype = self.operand(placement, given)
        operator = self.operator(dtype)
        return Call.of(
            self, placement, operator, (x,), spec.shape, axis, (dtype,), (self.identity,)
        )


class _ExtremeScan(_OfOneArray):
    flags = ("return_indices",)
    kinds = REAL_KINDS

    def __init__(self, name: str, highest: bool):
        super().__init__(name, ExtremeRule)
        self.highest = highest

    def for_integers(self, adapter: Adapter, dtype: DType) -> DType:
        return dtype

    def read(self, placement: Placement, given: Given, axis: int | None) -> Call:
        x, spec, dtype = self.operand(placement, given)
        operator = Extreme(dtype, self.highest)
        call = Call.of(
            self, placement, operator, (x,), spec.shape, axis, (dtype,), (operator.weakest,)
        )
        if given["return_indices"]:
            line, reverse = call.flattened, bool(given["reverse"])
            length = line.shape[line.axis or 0]
            index_type = INT32 if length < 2**31 else INT64
            call.inputs = (x, *[to_scalar(length - 1, index_type)] * reverse)
            call.request = call.request._replace(
                operator=IndexedExtreme(dtype, self.highest, index_type, reverse),
                outputs=(dtype, placement.adapter.available(INT64)),
            )
        return call


CUMSUM = UnaryScan("cumsum", Sum, SumRule, EVERY_KIND, identity=0)
CUMPROD = UnaryScan("cumprod", product, RecurrenceRule, EVERY_KIND, identity=1)
LOGCUMSUMEXP = UnaryScan(
    "logcumsumexp", log_sum_exp, LogSumExpRule, INEXACT_KINDS, identity=-math.inf
)
CUMMAX = _ExtremeScan("cummax", highest=True)
CUMMIN = _ExtremeScan("cummin", highest=False)
