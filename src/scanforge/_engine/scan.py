"""Runs scans."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from scanforge._engine import elementwise
from scanforge._engine.arrays import Argument, Array, Library, Spec, words_of
from scanforge._engine.overlap import would_clobber
from scanforge._engine.scan_plan import ScanPlan, ScanRequest, plan_round_trip, plan_scan
from scanforge._operators.elementwise import Cast

Described = tuple[Array, Spec]


def scan(
    request: ScanRequest, inputs: Sequence[Described], initial: Sequence[Argument] = ()
) -> list[Array]:
    """New arrays: the outputs, then the finals."""
    arrays, specs = zip(*inputs, strict=True)
    plan = plan_scan(request, specs, tuple([kind for _, kind in initial]), None)
    return _run(plan, specs[0].library, arrays, initial, [new() for new in plan.outputs])


def scanner(request: ScanRequest, x: Spec, initial: Sequence[Argument]) -> Callable[[Array], Array]:
    """The quickest way to repeat a scan of one array that has one result."""
    (allocate,), _, run = plan_scan(request, (x,), tuple([kind for _, kind in initial]), None)
    address, (_, scalars) = x.library.address, words_of(initial)

    def scan_one(array: Array) -> Array:
        output = allocate()
        run((address(array), address(output), *scalars))
        return output

    return scan_one


def scan_into(
    out: Described, request: ScanRequest, inputs: Sequence[Described], initial: Sequence[Argument]
) -> list[Array]:
    """Like `scan`, with `out` as the only output."""
    library = out[1].library
    if would_clobber(*out, inputs, in_place=True) or would_clobber(*out, initial, in_place=False):
        values, *finals = scan(request, inputs, initial)
        elementwise.apply_into(*out, Cast(out[1].dtype), [library.argument(values)])
        return [out[0], *finals]
    arrays, specs = zip(*inputs, strict=True)
    plan = plan_scan(request, specs, tuple([kind for _, kind in initial]), out[1])
    return _run(plan, library, arrays, initial, [out[0]])


def round_trip(
    outward: ScanRequest,
    back: ScanRequest,
    inputs: Sequence[Described],
    initial: Sequence[Argument],
) -> list[Array]:
    """The results of `back`, whose first inputs are the outputs of `outward`.

    `inputs` and `initial` are the rest of what `back` takes, and begin with what `outward` does.
    """
    arrays, specs = zip(*inputs, strict=True)
    library = specs[0].library
    plan = plan_round_trip(outward, back, specs, tuple([kind for _, kind in initial]))
    if plan:
        return _run(plan, library, arrays, initial, [new() for new in plan.outputs])
    operator = outward.operator
    passed = scan(
        outward, inputs[: len(operator.input_types)], initial[: len(operator.initial_types)]
    )
    stored = [(array, library.describe(array, "array")) for array in passed]
    if back.outputs == outward.outputs[-1:]:
        return scan_into(stored[-1], back, [*stored, *inputs], initial)
    return scan(back, [*stored, *inputs], initial)


def _run(
    plan: ScanPlan,
    library: Library,
    inputs: Sequence[Array],
    initial: Sequence[Argument],
    outputs: list[Array],
) -> list[Array]:
    words = list(map(library.address, (*inputs, *outputs)))
    if initial or plan.finals:
        finals = [new() for new in plan.finals]
        addresses, scalars = words_of(initial)
        words += (*addresses, *map(library.address, finals), *scalars)
        outputs += finals
    plan.run(words)
    return outputs
