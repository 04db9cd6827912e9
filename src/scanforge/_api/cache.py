"""A warm call builds a key, finds what the first call with that key did, and repeats it.

A key holds all that the checks look at. Calls whose checks read an array's values, or whose
arguments have no key, such as lists and pandas' objects, are bound every time.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from scanforge._api.call import Call, Definition, Given, bind
from scanforge._api.eager import execute
from scanforge._engine import replay
from scanforge._engine.arrays import Array, Scalar
from scanforge._engine.overlap import would_clobber
from scanforge._engine.replay import Entry, Replay
from scanforge._frameworks import framework_of

_EXACT = {type(None), bool, int}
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
            elif (own := framework_of(value)) and (part := own.key(value)):
                library = own
                key.append(part)
                arrays.append(value)
            elif library and value is kwargs.get("dtype") and (dtype := library.to_dtype(value)):
                key.append(dtype)
            elif part := _number_key(value):
                key += kind, part
            else:
                library = None
                break
        if not library:
            return execute(bind(definition, named(*args, **kwargs)))
        entry = replay.entry(library.default_float(), *key)
        if entry.replay and (result := entry.replay(arrays)) is not None:
            return result
        given = named(*args, **kwargs)
        call = bind(definition, given)
        if entry.is_tried:
            return execute(call)
        names = (*definition.positional[: len(args)], *kwargs)
        by_name = {name: given[name] for name in names if framework_of(given[name])}
        return _first_call(entry, call, given, by_name)

    return scan


def _number_key(value: object) -> bytes | None:
    """Its bits, since -0.0 == 0.0."""
    if isinstance(value, np.number | np.bool_):
        return value.tobytes()
    if type(value) is float or type(value) is complex:
        return _bits(value.real, value.imag)
    return None


def _first_call(entry: Entry, call: Call, given: Given, arrays: Mapping[str, Array]) -> Any:
    library, values = call.home.framework, list(arrays.values())
    inputs = (*call.definition.operands, "initial")
    # An array that gives the axis, say, is read too.
    is_read = call.home.has_read or not {*inputs, "where", "segments", "out"}.issuperset(arrays)
    # A compiled program would hold the number, so each new one would compile again.
    has_numbers = any(given[name] is not None and name not in arrays for name in inputs)
    if is_read or (library.ops.compiles and has_numbers):
        entry.is_tried = True
    elif library.ops.compiles:
        entry.replay, entry.is_tried = _compiled(call, given, list(arrays)), True
    elif call.outs:
        return _first_call_into(entry, call, list(arrays).index("out"), values)
    elif not call.records:
        return replay.first_run(entry, library, values, lambda: execute(call))
    elif len(set(map(id, values))) == len(values):
        entry.replay, entry.is_tried = _with_gradient(call, values), True
    return entry.replay(values) if entry.replay else execute(call)


def _compiled(call: Call, given: Given, names: Sequence[str]) -> Replay:
    definition, options = call.definition, {k: x for k, x in given.items() if k not in names}

    def scan(*arrays: Array) -> Any:
        return execute(bind(definition, options | dict(zip(names, arrays, strict=True))))

    compiled = call.home.framework.ops.compiled(scan)
    return lambda arrays: compiled(*arrays)


def _with_gradient(call: Call, arrays: Sequence[Array]) -> Replay | None:
    """If the derivative rule takes the arrays just as they are given."""
    request, ops = call.request, call.home.framework.ops
    is_aligned = call.mask is None or len(call.mask.shape) == len(request.shape)
    if request.axis is None or call.ids is not None or not is_aligned:
        return None
    operands = (*call.inputs, *(call.starts or [None]), call.mask, None)
    constants = [x for x in operands if x is None or isinstance(x, Scalar)]
    places = {id(x): place for place, x in enumerate([*arrays, *constants])}
    if not all(id(x) in places for x in operands):
        return None
    pick = itemgetter(*(places[id(x)] for x in operands))
    apply = ops.prepared(call.definition.rule.of(ops, request, operands), operands)

    def scan(arrays: Sequence[Array]) -> Any:
        results = apply(*pick([*arrays, *constants]))
        return results[0] if len(results) == 1 else tuple(results)

    return scan


def _first_call_into(entry: Entry, call: Call, place: int, arrays: Sequence[Array]) -> Any:
    """Only a call whose `out`, at `place`, is writable and apart from its inputs is repeated."""
    library = call.home.framework
    specs = [library.describe(array, "array") for array in arrays]

    def is_free(arrays: Sequence[Array]) -> bool:
        others = list(zip(arrays, specs, strict=True))
        out, spec = others.pop(place)
        return not (library.why_immutable(out) or would_clobber(out, spec, others, in_place=False))

    if not is_free(arrays):
        return execute(call)
    own = Entry()
    result = replay.first_run(own, library, arrays, lambda: execute(call))
    launch = own.replay

    def scan(arrays: Sequence[Array]) -> Any:
        if not (launch and is_free(arrays)):
            return None
        result = launch(arrays)
        library.mark_written(arrays[place])
        return result

    entry.replay, entry.is_tried = scan, own.is_tried
    return result
