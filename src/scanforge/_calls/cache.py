"""A warm call builds a key, finds what an earlier call with that key did, and repeats it.

A key holds all that the checks look at, but for the values of offsets, which are checked each time.
Calls whose other checks read an array's values, or whose arguments have no key, are bound anew.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from scanforge._adapters import adapter_of
from scanforge._calls import lists
from scanforge._calls.call import Definition, Given, bind
from scanforge._calls.columns import is_pandas
from scanforge._calls.eager import execute
from scanforge._calls.replays import prepare
from scanforge._engine import replay
from scanforge._engine.arrays import Array
from scanforge._engine.replay import Entry

_EXACT = {type(None), bool, int}
_NUMBERS = {*_EXACT, float}
_bits = struct.Struct("dd").pack
_MIRRORED = ("xs", "identity", "initial", "out")
# For the calls that differ only in their `combine`: what traces it, and what nests the results.
_combining: WeakKeyDictionary[Entry, tuple[Any, Any]] = WeakKeyDictionary()


def function_of(
    definition: Definition, signature: Callable[..., Given] | None = None
) -> Callable[..., Any]:
    """The scan as a function of whole arrays. `signature` names its arguments, or refuses them."""
    named = signature or definition.named

    def scan(*args: Any, **kwargs: Any) -> Any:
        arrays: list[Array] = []
        values = (*args, *kwargs.values()) if kwargs else args
        if not (entry := _entry([definition, *kwargs], values, kwargs, arrays)):
            if plain := _with_lists_read(definition, args, kwargs):
                return scan(*plain[0], **plain[1])
            return definition.run(named(*args, **kwargs), lambda *call: execute(bind(*call)))
        if not entry.replay:
            call = bind(definition, named(*args, **kwargs))
            prepare(entry, call, dict(zip(definition.positional, args, strict=False)) | kwargs)
            if not entry.replay:
                return execute(call)
        return entry.replay(arrays)

    def scan_with_combine(*args: Any, **kwargs: Any) -> Any:
        """Only a trace shows what `combine` does this time, so that is the rest of the key."""
        given, arrays, members = named(*args, **kwargs), list[Array](), dict[str, Any]()
        for name in (*definition.positional[1 : len(args)], *kwargs):
            is_mirrored = name in _MIRRORED and given[name] is not None
            members |= definition.members(given, name) if is_mirrored else {name: given[name]}
        alike = _entry([definition, type(given["xs"]), *members], members.values(), kwargs, arrays)
        if not alike or alike not in _combining:
            call = bind(definition, given)
            if alike and not call.placement.adapter.ops.compiles:
                _combining[alike] = call.trace, call.result
            return execute(call)
        trace, nested = _combining[alike]
        operator, outside, _ = traced = trace(given["combine"])
        entry = Entry() if operator.is_walked else replay.entry(alike, operator, *outside)
        if not entry.replay:
            call = bind(definition, {**given, "traced": traced})
            prepare(entry, call, members)
            if not entry.replay:
                return execute(call)
        results, count = entry.replay(arrays), len(operator.dtypes)
        results = results if type(results) is tuple else (results,)
        return nested(results[:count], results[count:])

    return scan_with_combine if definition.leading else scan


def _entry(
    key: list[Any], values: Iterable[Any], options: Given, arrays: list[Array]
) -> Entry | None:
    """For `key` with that of each value, if all have one. It appends the arrays among them."""
    library = None
    for value in values:
        if (kind := type(value)) in _EXACT:
            key += kind, value
        elif (own := adapter_of(value)) and (part := own.key(value)):
            library = library or own
            key.append(part)
            arrays.append(value)
        elif library and value is options.get("dtype") and (dtype := library.to_dtype(value)):
            key.append(dtype)
        elif part := number_key(value):
            key += kind, part
        else:
            return None
    return replay.entry(library.default_float(), *key) if library else None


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
