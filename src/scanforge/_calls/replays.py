"""Turns a checked call into a function of its arrays, for later calls with the same key."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import Any

from scanforge._adapters import adapter_of
from scanforge._calls.call import Call
from scanforge._calls.eager import execute
from scanforge._calls.restrictions import Offsets
from scanforge._derivatives.rule import ArrayOps, Arrays
from scanforge._engine import replay
from scanforge._engine.arrays import Array, Library, Scalar
from scanforge._engine.overlap import would_clobber
from scanforge._engine.replay import Entry, Replay
from scanforge._engine.scan_plan import ScanRequest


def prepare(entry: Entry, call: Call, arguments: Mapping[str, Any]) -> None:
    """Gives `entry` a replay, if one is due and possible. Its results are never nested."""
    library, is_seen, entry.is_seen = call.placement.adapter, entry.is_seen, True
    # Many keys come only once. But a library that compiles would then do so twice.
    if entry.is_tried or not (is_seen or library.ops.compiles):
        return
    entry.is_tried, names = True, [name for name, x in arguments.items() if adapter_of(x)]
    # An array that gives the axis is read too. A compiled program could not check offsets.
    known = {*call.input_names, *call.start_names, "where", "segments", "out"}
    if not (library.ops.compiles or call.outs):
        known.add("offsets")
    if call.placement.has_read or not known.issuperset(names):
        return
    held = dict(zip(call.input_names, call.inputs, strict=False))
    if any(held[name] is not arguments[name] for name in names if name in held):
        return  # it has been converted or moved
    blank = _with_arrays(call, names, [None if name == "offsets" else ... for name in names])
    operands = (*blank.inputs, *blank.starts, blank.mask, blank.ids)
    if not all(x is None or x is ... or type(x) is Scalar for x in operands):
        return  # a number has become an array

    def run(arrays: Sequence[Array]) -> Any:
        return execute(_with_arrays(blank, names, arrays))

    # A compiled program would hold a number, so each new one would compile again.
    has_numbers = not {*call.input_names, *call.start_names}.issubset(names)
    if call.outs:
        entry.replay = _into(call, run, names.index("out"), [arguments[name] for name in names])
    elif library.ops.compiles and not has_numbers:
        compiled = library.ops.compiled(lambda *arrays: run(arrays))
        entry.replay = lambda arrays: compiled(*arrays)
    else:
        inner = Entry() if call.offsets else entry
        if not (call.records or library.ops.compiles):
            inner.replay = _noting(inner, library, run)
        elif call.request.operator.is_walked:  # it has several rules
            inner.replay = run
        else:
            inner.replay = _through_rule(call, blank, names)
        if blank.offsets:
            entry.replay = _placing(blank.offsets, names.index("offsets"), inner)


def _noting(entry: Entry, library: Library, run: Replay) -> Replay:
    """`run`, until it has been noted and its replay can take its place."""
    noted = Entry()

    def scan(arrays: Sequence[Array]) -> Any:
        result = replay.first_run(noted, library, arrays, lambda: run(arrays))
        if noted.is_tried:
            entry.replay = noted.replay or run
        return result

    return scan


def _placing(offsets: Offsets, place: int, inner: Entry) -> Replay:
    def scan(arrays: Sequence[Array]) -> Any:
        assert inner.replay
        return inner.replay([*arrays[:place], offsets.placed(arrays[place]), *arrays[place + 1 :]])

    return scan


def _with_arrays(call: Call, names: Sequence[str], arrays: Sequence[Array]) -> Call:
    new = dict(zip(names, arrays, strict=True))
    return Call(
        call.definition,
        call.placement,
        call.request,
        [new.get(name, x) for name, x in zip_longest(call.input_names, call.inputs)],
        [new.get(name, x) for name, x in zip_longest(call.identity_names, call.identities)],
        [new.get(name, x) for name, x in zip_longest(call.start_names, call.starts)],
        None if call.mask is None else new.get("where", call.mask),
        new.get("segments", call.ids),
        call.offsets and call.offsets.replaced(new["offsets"]),
        [(new["out"], spec) for _, spec in call.outs],
        call.input_names,
        call.start_names,
        call.identity_names,
    )


def _through_rule(call: Call, blank: Call, names: Sequence[str]) -> Replay:
    request, ops, rule = call.request, call.placement.adapter.ops, call.definition.rule
    is_aligned = call.mask is None or len(call.mask.shape) == len(request.shape)
    if request.axis is None or call.ids is not None or call.offsets or not is_aligned:
        prepared: list[Callable[..., Arrays]] = []

        def apply_prepared(ops: ArrayOps, request: ScanRequest, *operands: Array) -> Arrays:
            if not prepared:
                prepared.append(ops.prepared(rule.of(ops, request, operands), operands))
            return prepared[0](*operands)

        return lambda arrays: execute(_with_arrays(blank, names, arrays), apply_prepared)

    # The rule takes the arrays just as they are given.
    def operands(call: Call) -> Arrays:
        return *call.inputs, *(call.starts or [None]), call.mask, None

    apply = ops.prepared(rule.of(ops, request, operands(call)), operands(call))
    # With each array's place standing for it.
    places = operands(_with_arrays(call, names, range(len(names))))
    pick = itemgetter(*(x if type(x) is int else len(names) + i for i, x in enumerate(places)))

    def scan(arrays: Sequence[Array]) -> Any:
        results = apply(*pick([*arrays, *places]))
        return results[0] if len(results) == 1 else tuple(results)

    return scan


def _into(call: Call, run: Replay, place: int, arrays: Sequence[Array]) -> Replay:
    """A key does not say whether `out`, at `place`, is writable, or apart from the inputs."""
    placement, library, own = call.placement, call.placement.adapter, Entry()
    specs = [library.describe(array, "array") for array in arrays]

    def scan(arrays: Sequence[Array]) -> Any:
        others = list(zip(arrays, specs, strict=True))
        out, spec = others.pop(place)
        if library.why_immutable(out):
            placement.output(out, spec.shape, spec.dtype)  # which says so
        if would_clobber(out, spec, others, in_place=False):
            return run(arrays)
        if not (repeat := replay.entry_for(own, library, arrays).replay):
            return replay.first_run(own, library, arrays, lambda: run(arrays))
        result = repeat(arrays)
        library.mark_written(out)
        return result

    return scan
