"""The scan with the user's own operator."""

from __future__ import annotations

from typing import Any

from scanforge import _first_use
from scanforge._adapters import adapter_of
from scanforge._calls import scan_options
from scanforge._calls.arguments import PYTHON_NUMBERS, Placement, common_shape, type_name
from scanforge._calls.call import Call, Definition, Given
from scanforge._calls.initial import checked_number
from scanforge._calls.scan_options import EVERY_KIND
from scanforge._derivatives.rule import Arrays
from scanforge._derivatives.scan import NoRule
from scanforge._dtypes import DType
from scanforge._engine.scalars import python_number

_NAME = "associative_scan"


class _AssociativeScan(Definition):
    leading, operands = ("combine",), ("xs",)
    flags = ("assume_associative",)

    def members(self, given: Given, name: str) -> dict[str, Any]:
        """Of any argument that mirrors `xs`."""
        value, xs = given[name], given["xs"]
        if not isinstance(xs, tuple):
            return {name: value}
        if not xs:
            raise ValueError("xs is an empty tuple; pass at least one array")
        if not isinstance(value, tuple | list):
            raise TypeError(
                f"{name} must be a tuple of {len(xs)}, as xs is, not {type_name(value)}"
            )
        if len(value) != len(xs):
            raise ValueError(f"{name} has {len(value)} entries, but xs has {len(xs)}")
        return {f"{name}[{index}]": member for index, member in enumerate(value)}

    def read(self, placement: Placement, given: Given, axis: int | None) -> Call:
        with _first_use.lock:
            from scanforge._tracing import custom_operator

        combine, xs = given["combine"], given["xs"]
        _check_operands(combine, xs, given["identity"])
        members = self.members(given, "xs")
        dtypes = [None] * len(members)
        if given["dtype"] is not None:
            dtypes = list(self.members(given, "dtype").values())
        arrays = {
            name: placement.array(x, name, exact=wanted is not None, maskable=True)
            for (name, x), wanted in zip(members.items(), dtypes, strict=True)
        }
        results = tuple(
            _result_type(placement, name, spec.dtype, wanted)
            for (name, (_, spec)), wanted in zip(arrays.items(), dtypes, strict=True)
        )
        shape = common_shape({name: spec.shape for name, (_, spec) in arrays.items()})
        scan_options.require_axis(_NAME, axis, shape)
        named = zip(self.members(given, "identity").items(), results, strict=True)
        numbers = tuple(_identity(value, name, type) for (name, value), type in named)

        pack = getattr(xs, "_make", tuple) if isinstance(xs, tuple) else None  # keeps a named tuple
        assumed = bool(given["assume_associative"])
        operator, constants = custom_operator(
            combine, results, numbers, pack, placement.adapter.dialect(), assumed
        )
        inputs = (*(array for array, _ in arrays.values()), *constants)

        def result(*groups: Arrays) -> Any:
            packed = [pack(group) if pack else group[0] for group in groups if group]
            return tuple(packed) if len(packed) > 1 else packed[0]

        call = Call.of(self, placement, operator, inputs, shape, axis, results, numbers)
        call.result = result
        return call


ASSOCIATIVE_SCAN = _AssociativeScan(_NAME, NoRule)


def _check_operands(combine: object, xs: object, identity: object) -> None:
    if not callable(combine):
        raise TypeError(f"combine must be a function of two arguments, not {type_name(combine)}")
    if isinstance(xs, list) and isinstance(identity, tuple | list):
        raise TypeError(
            "identity has several parts, but xs is a list, which counts as one array; "
            "pass tuple(xs), or a number as identity"
        )


def _result_type(placement: Placement, name: str, own: DType, wanted: Any) -> DType:
    result = own if wanted is None else scan_options.named_type(_NAME, placement.adapter, wanted)
    scan_options.check_types(_NAME, EVERY_KIND, name, own, result)
    return result


def _identity(value: Any, name: str, dtype: DType) -> complex:
    adapter = adapter_of(value)
    is_on_host = adapter and adapter.is_on_host(value, name)
    if adapter and is_on_host and adapter.ops.records(value):
        raise TypeError(f"{name} asks for a gradient, but {_NAME} has none; detach it")
    value = value.item() if is_on_host and not tuple(value.shape) else python_number(value)
    if not isinstance(value, PYTHON_NUMBERS):
        raise TypeError(
            f"{name} must be a number, not {type_name(value)}; "
            "to start each line from a value of its own, pass initial"
        )
    checked_number(value, name, dtype)
    return value
