"""The public scan with the user's own operator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, SupportsIndex

from scanforge import _first_use
from scanforge._api import scan_options
from scanforge._api.arguments import PYTHON_NUMBERS, Home, common_shape, flag, type_name
from scanforge._api.capture import capturable
from scanforge._api.initial import checked_number
from scanforge._api.scan_call import Job, call_scan
from scanforge._api.scan_options import EVERY_KIND, Restrictions
from scanforge._derivatives.rule import Arrays
from scanforge._derivatives.scan import NoRule
from scanforge._dtypes import DType
from scanforge._engine.scalars import python_number
from scanforge._frameworks import framework_of

_NAME = "associative_scan"


@capturable
def associative_scan(
    combine: Callable[[Any, Any], Any],
    xs: Any,
    /,
    axis: SupportsIndex | None = None,
    *,
    identity: Any,
    assume_associative: bool = False,
    dim: SupportsIndex | None = None,
    dtype: Any = None,
    reverse: bool = False,
    exclusive: bool = False,
    include_initial: bool = False,
    initial: Any = None,
    return_final: bool = False,
    where: Any = None,
    segments: Any = None,
    offsets: Any = None,
    out: Any = None,
) -> Any:
    """The scan of `xs` under `combine`, which is traced into the same kernels as the other scans.

    It has no gradient.

    Args:
        combine: A function of (earlier, later), in scan order, written with Python's operators and
            `scanforge.math`. If it is associative, each line is scanned in parallel; otherwise in
            order, as by `itertools.accumulate`. It need not commute.
        xs: An array, or a tuple of arrays that broadcast. Each keeps its type.
        axis: The axis of the broadcast shape to run along. Needed above one dimension.
        identity: The numbers that fill a result which has seen no element.
        assume_associative: Scan in parallel without checking `combine`, for one that is associative
            only on the data that it will get.

    The other arguments are those of `cumsum`. If `xs` is a tuple, so are the arguments and the
    result of `combine`, `identity`, `initial`, `dtype`, `out`, the values and the final value.
    """
    _check_operands(combine, xs)
    if isinstance(xs, list) and isinstance(identity, tuple | list):
        raise TypeError(
            "identity has several parts, but xs is a list, which counts as one array; "
            "pass tuple(xs), or a number as identity"
        )
    flags = scan_options.checked_flags((reverse, exclusive, include_initial, return_final))
    limits, axis = Restrictions(where, segments, offsets), scan_options.given_axis(axis, dim)
    given = _members(xs, "xs", xs)
    starts = {} if initial is None else _members(initial, "initial", xs)
    outs = {} if out is None else _members(out, "out", xs)
    home = Home((*given.items(), *starts.items(), *outs.items(), *limits.members))
    job, result = _job(home, combine, xs, identity, dtype, axis, assume_associative)
    return result(*call_scan(home, job, flags, limits, starts, outs))


def _check_operands(combine: object, xs: object) -> None:
    if not callable(combine):
        raise TypeError(f"combine must be a function of two arguments, not {type_name(combine)}")
    if isinstance(xs, tuple) and not xs:
        raise ValueError("xs is an empty tuple; pass at least one array")


def _job(
    home: Home,
    combine: Callable[..., Any],
    xs: Any,
    identity: Any,
    dtype: Any,
    axis: int | None,
    assume_associative: object,
) -> tuple[Job, Callable[[Arrays, Arrays], Any]]:
    """Also what gives the values and the finals the form of `xs`."""
    with _first_use.lock:
        from scanforge._tracing import custom_operator

    given = _members(xs, "xs", xs)
    dtypes = [None] * len(given) if dtype is None else _members(dtype, "dtype", xs).values()
    arrays = {
        name: home.array(x, name, exact=wanted is not None, maskable=True)
        for (name, x), wanted in zip(given.items(), dtypes, strict=True)
    }
    results = tuple(
        _result_type(home, name, spec.dtype, wanted)
        for (name, (_, spec)), wanted in zip(arrays.items(), dtypes, strict=True)
    )
    shape = common_shape({name: spec.shape for name, (_, spec) in arrays.items()})
    scan_options.require_axis(_NAME, axis, shape)
    axis = scan_options.axis_within(_NAME, axis, shape)
    named = zip(_members(identity, "identity", xs).items(), results, strict=True)
    numbers = tuple(_identity(value, name, type) for (name, value), type in named)

    pack = getattr(xs, "_make", tuple) if isinstance(xs, tuple) else None  # keeps a named tuple
    assumed = flag(assume_associative, "assume_associative")
    operator, constants = custom_operator(combine, results, numbers, pack, assumed)
    inputs = (*(array for array, _ in arrays.values()), *constants)

    def result(*groups: Arrays) -> Any:
        packed = [pack(group) if pack else group[0] for group in groups if group]
        return tuple(packed) if len(packed) > 1 else packed[0]

    return Job(operator, NoRule, inputs, shape, axis, results, numbers), result


def _members(value: Any, name: str, xs: Any) -> dict[str, Any]:
    """The parts of an argument that mirrors `xs`, by their names."""
    if not isinstance(xs, tuple):
        return {name: value}
    if not isinstance(value, tuple | list):
        raise TypeError(f"{name} must be a tuple of {len(xs)}, as xs is, not {type_name(value)}")
    if len(value) != len(xs):
        raise ValueError(f"{name} has {len(value)} entries, but xs has {len(xs)}")
    return {f"{name}[{index}]": member for index, member in enumerate(value)}


def _result_type(home: Home, name: str, own: DType, wanted: Any) -> DType:
    result = own if wanted is None else scan_options.named_type(_NAME, home.framework, wanted)
    scan_options.check_types(_NAME, EVERY_KIND, name, own, result)
    return result


def _identity(value: Any, name: str, dtype: DType) -> complex:
    framework = framework_of(value)
    is_on_host = framework and framework.is_on_host(value, name)
    if framework and is_on_host and framework.ops.records(value):
        raise TypeError(f"{name} asks for a gradient, but {_NAME} has none; detach it")
    value = value.item() if is_on_host and not tuple(value.shape) else python_number(value)
    if not isinstance(value, PYTHON_NUMBERS):
        raise TypeError(
            f"{name} must be a number, not {type_name(value)}; "
            "to start each line from a value of its own, pass initial"
        )
    checked_number(value, name, dtype)
    return value
