"""Calls a step or a combine for a graph, and finds the results. `torch.compile` traces this."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from scanforge._calls import trees
from scanforge._calls.loop.state import check_pair
from scanforge._expr.walk import INTERVAL
from scanforge._libraries.torch.recording import Model, enter, leave
from scanforge._libraries.torch.traced_scan import custom_results
from scanforge._tracing.errors import explained
from scanforge._tracing.recording import unpack

# A state that still grows after so many rounds, beyond one for each leaf, never settles.
_SPARE_ROUNDS = 8


def _called(subject: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return function(*arguments)
    return explained(subject, function, *arguments)


def custom_scan(
    combine: Callable[..., Any], pack: Callable[[Any], Any], arguments: dict[str, Any]
) -> list[torch.Tensor]:
    xs, results = arguments["xs"], custom_results(arguments)
    ranks = arguments.get("core_ndim", [0] * len(xs))
    models = [
        (x.shape[x.ndim - rank :], _carried(result.dtype), _has_gradient(x, result.dtype))
        for x, rank, result in zip(xs, ranks, results, strict=False)
    ]
    inputs = enter([*models, *models], xs[0].device, True)
    earlier, later = pack(inputs[: len(xs)]), pack(inputs[len(xs) :])
    returns = unpack(_called("combine", combine, earlier, later), len(xs), isinstance(later, tuple))
    stored = [list(result) for result in results]
    return leave("associative_scan", inputs[0], list(returns), arguments, stored)


def loop(
    step: Callable[..., Any],
    state_tree: trees.Tree,
    xs_tree: trees.Tree,
    arguments: dict[str, Any],
    device: torch.device,
) -> Any:
    initial, axis, offsets = arguments["initial"], arguments["axis"], arguments["offsets"]
    timed = [*arguments["xs"], *([] if offsets is None else filter(_has_dimensions, initial))]
    if not all(-x.ndim <= axis < x.ndim for x in timed):
        return None
    xs = [_model(x, axis) for x in arguments["xs"]]
    state = [_start(x, None if offsets is None else axis, xs) for x in initial]
    for _ in range(len(state) + _SPARE_ROUNDS):
        inputs = enter([*state, *xs], device, False)
        rest = iter(inputs)
        pair = _called("step", step, trees.build(state_tree, rest), trees.build(xs_tree, rest))
        check_pair(pair)
        returns = trees.leaves_like(state_tree, pair[0], "initial")
        grown = [_joined(old, new) for old, new in zip(state, returns, strict=True)]
        if grown == state:
            y_tree = trees.flatten(pair[1], returns)
            results = _results(state, [_model(y) for y in returns[len(state) :]], arguments)
            slots = [_saved_bytes(model, arguments) for model in state]
            outputs = iter(
                leave("scan", inputs[0], returns, {**arguments, "slots": slots}, results)
            )
            return trees.build(state_tree, outputs), trees.build(y_tree, outputs)
        state = grown
    return None


def _has_dimensions(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.ndim > 0


def _has_gradient(x: Any, dtype: torch.dtype) -> bool:
    return _kind(dtype) >= 2 and isinstance(x, torch.Tensor) and x.requires_grad


def _kind(dtype: torch.dtype) -> int:
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def _carried(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype


def _model(x: Any, axis: int | None = None) -> Model:
    """Without the axis."""
    if not hasattr(x, "shape"):
        return [], _default_type(x), False
    shape = [size for dim, size in enumerate(x.shape) if axis is None or dim != axis % x.ndim]
    return shape, x.dtype, _has_gradient(x, x.dtype)


def _default_type(number: Any) -> torch.dtype:
    if isinstance(number, int | torch.SymInt):
        return torch.bool if isinstance(number, bool) else torch.int64
    dtype = torch.get_default_dtype()
    if isinstance(number, complex):
        return torch.complex128 if dtype == torch.float64 else torch.complex64
    return dtype


def _start(x: Any, axis: int | None, xs: Sequence[Model]) -> Model:
    """A 0-d tensor stands for a number. Beside others it would not yield, so it has their type."""
    model = _model(x, axis)
    if not isinstance(x, torch.Tensor):
        for shape, dtype, _ in xs:
            if (
                not shape
                and _kind(dtype) == _kind(model[1])
                and (dtype.itemsize >= 4 or _kind(dtype) > 1)
            ):
                return [], dtype, False
    return model


def _joined(old: Model, value: Any) -> Model:
    new = _model(value)
    ranks = [(_kind(x[1]), 2 if x[0] else 1) for x in (old, new)]
    if not hasattr(value, "shape"):
        ranks[1] = ranks[1][0], 0
    dtype = (old if ranks[0] > ranks[1] else new)[1]
    if ranks[0] == ranks[1] and old[1] != new[1]:
        dtype = torch.promote_types(old[1], new[1])
    return list(torch.broadcast_shapes(old[0], new[0])), dtype, old[2] or new[2]  # type: ignore[no-untyped-call]


def _length(arguments: dict[str, Any]) -> Any:
    return arguments["xs"][0].shape[arguments["axis"]] if arguments["xs"] else arguments["length"]


def _saved_bytes(model: Model, arguments: dict[str, Any]) -> Any:
    size = (_length(arguments) + INTERVAL - 1) // INTERVAL * _carried(model[1]).itemsize
    for count in model[0]:
        size = size * count
    return size


def _results(state: Sequence[Model], ys: Sequence[Model], arguments: dict[str, Any]) -> list[Any]:
    axis, offsets, length = arguments["axis"], arguments["offsets"], _length(arguments)
    limits = [arguments[name] for name in ("where", "segments") if arguments[name] is not None]
    batch = torch.broadcast_shapes(*[x.shape[:-1] for x in limits])  # type: ignore[no-untyped-call]

    def shaped(shape: Sequence[int], entries: int | None) -> list[int]:
        sizes = _with_batch(list(shape), list(batch))
        if entries is not None:
            sizes.insert(axis % (len(sizes) + 1), entries)
        return sizes

    segments = None if offsets is None else offsets.numel() - 1
    finals = [
        [x.dtype if isinstance(x, torch.Tensor) else _carried(dtype), shaped(shape, segments)]
        for x, (shape, dtype, _) in zip(arguments["initial"], state, strict=True)
    ]
    return [*finals, *[[dtype, shaped(shape, length)] for shape, dtype, _ in ys]]


def _with_batch(shape: list[int], batch: list[int]) -> list[int]:
    """With those dimensions of `where` and `segments` that it lacks: see `_tracing/batch.py`."""
    missing = [
        dim
        for dim, size in enumerate(batch)
        if size != 1 and shape[dim : dim + 1] != [size] and size not in shape
    ]
    if all(shape[dim : dim + 1] == [1] for dim in missing):
        return [batch[dim] if dim in missing else size for dim, size in enumerate(shape)]
    return [*[size if dim in missing else 1 for dim, size in enumerate(batch)], *shape]
