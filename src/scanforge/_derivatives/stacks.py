"""Runs a combine of many scalars as one of vectors and matrices, on stacks of its arrays."""

from __future__ import annotations

from collections.abc import Sequence

from scanforge._derivatives.broadcast import broadcast_to
from scanforge._derivatives.combine import Chunks, Operands
from scanforge._derivatives.rule import ArrayOps, Arrays
from scanforge._dtypes import DType
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import Shape, broadcast_shapes
from scanforge._operators.combine import WalkedOperator
from scanforge._operators.rolling import Group, rolled


def walked(ops: ArrayOps, request: ScanRequest, *inputs: Array) -> Arrays:
    """Like `CombineRule.apply`, but autograd sees each of the walks."""
    if isinstance(request.operator, WalkedOperator):
        return Chunks(ops, request, inputs).scanned()
    named = Operands(request, inputs)
    operator, given = named.operator, named.given
    form = rolled(operator.graph, operator.dtypes)
    assert form is not None
    graph, slots, outside = form

    def stacks(role: str, groups: Sequence[Group], types: Sequence[DType]) -> list[Array]:
        return [
            _stack(ops, [given[role, n] for n in members], shape, types[members[0]], inputs[0])
            for members, shape in groups
        ]

    def of_groups(types: Sequence[DType]) -> tuple[DType, ...]:
        return tuple(types[group.members[0]] for group in slots if types)

    dtypes, types = of_groups(request.outputs), operator.initial_types
    operands = [
        *stacks("x", slots, request.outputs),
        *stacks("outside", outside, [x.type for x in operator.graph.outside]),
        *stacks("identity", slots, types),
        *(stacks("initial", slots, types) if ("initial", 0) in given else [None]),
        *inputs[-2:],
    ]
    stacked = request._replace(
        operator=WalkedOperator(dtypes[0], dtypes, graph, operator.in_order),
        outputs=dtypes,
        finals=of_groups(request.finals),
    )
    results: dict[tuple[int, int], Array] = {}
    for place, array in enumerate(Chunks(ops, stacked, operands).scanned()):
        is_final, number = divmod(place, len(slots))
        members, shape = slots[number]
        flat = ops.reshape(array, (*array.shape[: -len(shape)], len(members)))
        results |= {(is_final, n): x for n, x in zip(members, ops.unstack(flat), strict=True)}
    return [results[key] for key in sorted(results)]


def _stack(ops: ArrayOps, values: Arrays, core: Shape, dtype: DType, like: Array) -> Array:
    """A Scalar, if they are all that."""
    numbers = {x for x in values if type(x) is Scalar}
    if len(numbers) == 1 and all(type(x) is Scalar for x in values):
        return values[0]
    made = {number: ops.array(number, like) for number in numbers}
    arrays = [ops.cast(made[x] if type(x) is Scalar else x, dtype) for x in values]
    shape = broadcast_shapes(*(tuple(x.shape) for x in arrays))
    columns = [ops.reshape(broadcast_to(ops, x, shape), (*shape, 1)) for x in arrays]
    return ops.reshape(ops.concatenate(columns, len(shape)), (*shape, *core))
