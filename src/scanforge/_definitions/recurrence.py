"""The linear recurrence."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from scanforge._adapters import NUMPY, adapter_of
from scanforge._adapters.base import Adapter
from scanforge._calls import scan_options
from scanforge._calls.arguments import PYTHON_NUMBERS, Placement, common_shape
from scanforge._calls.call import Call, Definition, Given
from scanforge._calls.scan_options import INEXACT_KINDS
from scanforge._derivatives.recurrence import RecurrenceRule
from scanforge._dtypes import COMPLEX64, COMPLEX128, FLOAT64, DType, at_least_float32
from scanforge._engine.arrays import CACHE_SIZE, Spec
from scanforge._engine.scalars import python_number, to_scalar
from scanforge._operators.recurrence import Recurrence

_NAME = "linear_recurrence"


class _LinearRecurrence(Definition):
    rule = RecurrenceRule
    operands = ("a", "b")
    flags = ("log_a",)
    hides_identity = True

    def read(self, placement: Placement, given: Given, axis: int | None) -> Call:
        numbers = {
            n: python_number(given[n]) for n in self.operands if _is_number(placement, given[n])
        }
        if len(numbers) == 2:
            del numbers["b"]
        arrays = [name for name in self.operands if name not in numbers]
        specs = {name: placement.array(given[name], name, maskable=True)[1] for name in arrays}
        types = {n: COMPLEX128 if isinstance(x, complex) else FLOAT64 for n, x in numbers.items()}
        result = _result_type(
            placement.adapter, specs, given["dtype"], COMPLEX128 in types.values()
        )
        types |= {name: spec.dtype for name, spec in specs.items()}
        for name, source in types.items():
            scan_options.check_types(_NAME, INEXACT_KINDS, name, source, result)
        shape = common_shape({name: spec.shape for name, spec in specs.items()})
        scan_options.require_axis(_NAME, axis, shape)

        state_type = at_least_float32(result)
        gate_type = state_type if types["a"].kind == "complex" else state_type.part
        operator = Recurrence(result, gate_type, bool(given["log_a"]))
        inputs = []
        for name, input_type in zip(self.operands, operator.input_types, strict=True):
            x = given[name]
            if name in numbers:
                x = to_scalar(numbers[name], input_type)
            elif not adapter_of(x):
                # A list counts as the library's default type, but is not rounded to it.
                x = placement.array(x, name, exact=True, maskable=True)[0]
            inputs.append(x)
        call = Call.of(self, placement, operator, inputs, shape, axis, (result,), (0,))
        if not (given["segments"] is given["offsets"] is None):
            call.starts = call.identities  # a bare restart would drop the first gate, even a NaN
        return call


LINEAR_RECURRENCE = _LinearRecurrence(_NAME)


def _is_number(placement: Placement, value: object) -> bool:
    """Whether it has no type of its own. NumPy's scalars have one only among NumPy's arrays."""
    if isinstance(value, np.generic):
        return placement.adapter is not NUMPY and isinstance(python_number(value), PYTHON_NUMBERS)
    return isinstance(value, PYTHON_NUMBERS)


def _result_type(
    adapter: Adapter, specs: Mapping[str, Spec], dtype: Any, has_complex_number: bool
) -> DType:
    if dtype is not None:
        return scan_options.named_type(_NAME, adapter, dtype)
    common = _promoted(adapter, *specs.values())
    if not common.is_inexact:
        common = adapter.default_float()
    if has_complex_number:
        return COMPLEX128 if common.part is FLOAT64 else COMPLEX64
    return common


@functools.lru_cache(CACHE_SIZE)
def _promoted(adapter: Adapter, *specs: Spec) -> DType:
    a, b = specs[0], specs[-1]
    if a.dtype is b.dtype or not (a.dtype.is_ordinary and b.dtype.is_ordinary):
        return a.dtype  # a narrow type is refused by name later
    common = adapter.promote(a, b) if a.dtype.is_inexact or b.dtype.is_inexact else a.dtype
    if common is None:
        raise TypeError(
            f"a has dtype {a.dtype} and b has dtype {b.dtype}, which have no common type here; "
            "pass dtype"
        )
    return common
