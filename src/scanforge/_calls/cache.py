"""A warm call builds a key, finds what an earlier call with that key did, and repeats it.

A key holds all that the checks look at, but for the values of offsets, which are checked each time.
Calls whose other checks read an array's values, or whose arguments have no key, are bound anew.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import Any

import numpy as np

from scanforge._adapters import adapter_of
from scanforge._calls import lists
from scanforge._calls.call import Call, Definition, Given, bind
from scanforge._calls.columns import is_pandas
from scanforge._calls.eager import execute
from scanforge._calls.restrictions import Offsets
from scanforge._derivatives.rule import ArrayOps, Arrays
from scanforge._engine import replay
from scanforge._engine.arrays import Array, Library, Scalar
from scanforge._engine.overlap import would_clobber
from scanforge._engine.replay import Entry, Replay
from scanforge._engine.scan_plan import ScanRequest

_EXACT = {type(None), bool, int}
_NUMBERS = {*_EXACT, float}
_bits = struct.Struct("dd").pack


def function_of(
    definition: Definition, signature: Callable[..., Given] | None = None
) -> Callable[..., Any]:
    """The scan as a function of whole arrays. `signature` names its arguments, or refuses them."""
    named = signature or definition.named

    def scan(*args: Any, **kwargs: Any) -> Any:
        key: list[Any] = [definition, *kwargs]
        arrays, library = [], None
        for value in (*args, *kwargs.values()) if kwargs else args:
            if (kind := type(value)) in _EXACT:
                key += kind, value
            elif (own := adapter_of(value)) and (part := own.key(value)):
                library = library or own
                key.append(part)
                arrays.append(value)
            elif library and value is kwargs.get("dtype") and (dtype := library.to_dtype(value)):
                key.append(dtype)
            elif part := number_key(value):
                key += kind, part
            else:
                library = None
                break
        if not library:
            if plain := _with_lists_read(definition, args, kwargs):
                return scan(*plain[0], **plain[1])
            return definition.run(named(*args, **kwargs), lambda *call: execute(bind(*call)))
        entry = replay.entry(library.default_float(), *key)
        if entry.replay:
            return entry.replay(arrays)
        given = named(*args, **kwargs)
        call = bind(definition, given)
        # Many keys come only once. But a library that compiles would then do so twice.
        is_due = entry.is_seen or library.ops.compiles
        if is_due and not entry.is_tried and call.placement.adapter is library:
            names = (*definition.positional[: len(args)], *kwargs)
            _prepare(entry, call, given, [name for name in names if adapter_of(given[name])])
        entry.is_seen = True
        return entry.replay(arrays) if entry.replay else execute(call)

    return scan


def _with_lists_read(
    definition: Definition, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """The arguments, with a NumPy array for a list or a column, where that has the same meaning."""
    if type(offsets := kwargs.get("offsets")) is list:
        return args, kwargs | {"offsets": lists.as_ndarray(offsets, "offsets")}
    if not args or definition.positional[1] != "axis" or "dtype" in kwargs:
        return None
    x, *others = args
    if not _NUMBERS.issuperset(map(type, (*others, *(kwargs | {"offsets": None}).values()))):
        return None  # another array may choose the library, or have labels of its own
    if type(x) is list:
        return (lists.as_ndarray(x, definition.positional[0]), *others), kwargs
    if is_pandas(x) and isinstance(getattr(x, "dtype", None), np.dtype):
        return (np.asarray(x), *others), kwargs
    return None


def number_key(value: object) -> bytes | None:
    """Its bits, since -0.0 == 0.0."""
    if isinstance(value, np.number | np.bool_):
        return value.tobytes()
    if type(value) is float or type(value) is complex:
        return _bits(value.real, value.imag)
    return None


def _prepare(entry: Entry, call: Call, given: Given, names: Sequence[str]) -> None:
    """`names` are those of the arguments that are arrays."""
    entry.is_tried, library = True, call.placement.adapter
    # An array that gives the axis is read too. A compiled program could not check offsets.
    known = {*call.definition.operands, "initial", "where", "segments", "out"}
    if not (library.ops.compiles or call.outs):
        known.add("offsets")
    if call.placement.has_read or not known.issuperset(names):
        return
    blank = _with_arrays(call, names, [None if name == "offsets" else ... for name in names])
    operands = (*blank.inputs, *blank.starts, blank.mask, blank.ids)
    if not all(x is None or x is ... or type(x) is Scalar for x in operands):
        return  # a number has become an array

    def run(arrays: Sequence[Array]) -> Any:
        return execute(_with_arrays(blank, names, arrays))

    if call.outs:
        entry.replay = _into(call, run, names.index("out"), [given[name] for name in names])
    elif not library.ops.compiles:
        inner = Entry() if call.offsets else entry
        inner.replay = (
            _with_gradient(call, blank, names) if call.records else _noting(inner, library, run)
        )
        if blank.offsets:
            entry.replay = _placing(blank.offsets, names.index("offsets"), inner)
    # A compiled program would hold a number, so each new one would compile again.
    elif all(given[n] is None or n in names for n in (*call.definition.operands, "initial")):
        compiled = library.ops.compiled(lambda *arrays: run(arrays))
        entry.replay = lambda arrays: compiled(*arrays)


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
        [new.get(name, x) for name, x in zip_longest(call.definition.operands, call.inputs)],
        call.identities,
        call.result,
        [new["initial"]] if "initial" in new else call.starts,
        None if call.mask is None else new.get("where", call.mask),
        new.get("segments", call.ids),
        call.offsets and call.offsets.replaced(new["offsets"]),
        [(new["out"], spec) for _, spec in call.outs],
    )


def _with_gradient(call: Call, blank: Call, names: Sequence[str]) -> Replay:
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
