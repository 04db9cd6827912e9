"""Runs a checked call on arrays that are whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scanforge._calls import restrictions
from scanforge._calls.call import Call
from scanforge._derivatives.rule import Arrays
from scanforge._derivatives.scan import scan_arguments
from scanforge._engine import elementwise
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Scalar
from scanforge._engine.scan_plan import result_shape
from scanforge._first_use import once
from scanforge._operators.elementwise import Cast


def execute(call: Call, apply: Callable[..., Arrays] | None = None) -> Any:
    """What the public function returns. `apply` may stand for that of the definition's rule."""
    placement, request, inputs, starts = call.placement, call.request, call.inputs, call.starts
    ops, shape, axis = placement.adapter.ops, request.shape, request.axis
    count = len(request.outputs)
    cores, is_walked = request.operator.cores, request.operator.is_walked
    outs, targets = call.outs, [array for array, _ in call.outs]

    mask = None if call.mask is None else restrictions.aligned(ops, call.mask, shape, axis)
    marks, collectors = None, []
    if offsets := call.offsets:
        marks = offsets.marks()
        ends = zip(starts or call.identities, request.finals, cores, strict=False)
        collectors = [offsets.collector(x, type, request.reverse, core) for x, type, core in ends]
        starts = [
            offsets.spread(x, request.reverse, c) for x, c in zip(starts, cores, strict=False)
        ]
    elif call.ids is not None:
        marks = restrictions.id_marks(ops, call.ids, shape, axis)
        starts = starts if marks is None else call.starts_with_axis()

    follows = call.records or ops.traces(*inputs, *starts, mask, marks)
    # The engine flattens a lone array without a temporary one.
    is_lone = mask is marks is None and len(inputs) == count == 1
    flattens = axis is None and (follows or not is_lone)
    if flattens:
        request = call.flattened
    if flattens and not is_walked:
        inputs = [x if isinstance(x, Scalar) else ops.reshape(x, request.shape) for x in inputs]
        outs = [x if x[1].shape else placement.array(ops.reshape(x[0], (1,)), "out") for x in outs]
    if follows or is_walked:
        apply = _walked() if is_walked else apply or call.definition.rule.apply
        results = apply(ops, request, *inputs, *starts or [None], mask, marks)
    else:
        scan = scan_arguments(placement.adapter, request, inputs, starts, mask, marks)
        results = engine.scan_into(outs, *scan) if outs else engine.scan(*scan)

    values, finals = results[:count], results[count:]
    if flattens and not shape:
        values = [ops.reshape(y, result_shape(call.request, placement.adapter)) for y in values]
    if collectors:
        finals = [collect(final) for collect, final in zip(collectors, finals, strict=True)]
    for (out, spec), y in zip(outs if is_walked else (), values, strict=False):
        elementwise.apply_into(out, spec, Cast(spec.dtype), [placement.adapter.argument(y)])
    for array in targets:
        placement.adapter.mark_written(array)
    return call.result([*targets, *values[len(outs) :]], finals)


@once
def _walked() -> Callable[..., Arrays]:
    from scanforge._derivatives.stacks import walked

    return walked
