"""The operators that stand for scanforge's functions in PyTorch's graphs.

Exported programs store these names and schemas, so an operator may only gain optional arguments.
Eager calls go around them: dispatch would double the time of a small call.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.library import custom_op
from torch.utils._python_dispatch import _disable_current_modes

from scanforge._calls import predicates
from scanforge._calls.cache import function_of
from scanforge._calls.call import DEFINITIONS
from scanforge._calls.restrictions import unpadded
from scanforge._calls.spacing import nextafter, ulp_distance
from scanforge._libraries.torch.autograd import is_inexact, skipping_scans
from scanforge._tracing import sketch

FLAGS = ("reverse", "exclusive", "include_initial", "return_final", "return_indices", "log_a")
_SCAN_ARGUMENTS = (
    "str function, Tensor? a, Tensor? b, Tensor? initial, "
    "Tensor? where, Tensor? segments, Tensor? offsets, "
    "Scalar? a_number, Scalar? b_number, Scalar? initial_number, int? axis, ScalarType? dtype, "
) + ", ".join(f"bool {flag}" for flag in FLAGS)
# Under a dispatch mode PyTorch turns off the last three too, and then ignores a lazy conjugation.
_AUTOGRAD_KEYS = ("AutogradFunctionality", "ADInplaceOrView", "Conjugate", "Negative", "ZeroTensor")
# Graphs name their functions.
_PREDICATES: dict[str, Any] = {
    f.__name__: f for f in (predicates.isnan, predicates.isinf, predicates.isfinite)
}
_SPACINGS: dict[str, Any] = {f.__name__: f for f in (nextafter, ulp_distance)}


def _scan_function(name: str) -> Any:
    return function_of(DEFINITIONS[name])


def _either(tensor: Tensor | None, number: Any) -> Any:
    return number if tensor is None else tensor


def _stand_in(operand: Any) -> Any:
    """Enough to learn a result's type from, without looking at a size that may be symbolic."""
    if isinstance(operand, Tensor):
        return torch.empty((1,) * operand.dim(), dtype=operand.dtype, device="meta")
    return {torch.SymInt: 1, torch.SymFloat: 1.0}.get(type(operand), operand)


def _empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype, *, ordered: bool) -> Tensor:
    """A graph must know each result's strides: those of `like` if `ordered`, or C order."""
    return torch.empty_like(like, dtype=dtype) if ordered else like.new_empty(shape, dtype=dtype)


def _arranged(result: Tensor, like: Tensor, *, ordered: bool) -> Tensor:
    """`result` with the strides that `_empty` promises. It nearly always has them."""
    if not ordered or like.is_contiguous():
        return result.contiguous()
    if result.stride() == torch.empty_like(like, device="meta").stride():
        return result
    return torch.empty_like(like, dtype=result.dtype).copy_(result)


class _Scan(NamedTuple):
    """The arguments of the operator. The input of a scan that takes one array is `b`."""

    function: str
    a: Any
    b: Any
    initial: Any
    where: Any
    segments: Any
    offsets: Any
    a_number: Any
    b_number: Any
    initial_number: Any
    axis: int | None
    dtype: torch.dtype | None
    reverse: bool
    exclusive: bool
    include_initial: bool
    return_final: bool
    return_indices: bool
    log_a: bool

    @property
    def operands(self) -> list[Any]:
        both = _either(self.a, self.a_number), _either(self.b, self.b_number)
        return [operand for operand in both if operand is not None]

    @property
    def leader(self) -> Tensor:
        leader: Tensor = _either(self.b, self.a)
        return leader

    def keeps_order(self, result: int, shape: Sequence[int]) -> bool:
        is_values = result <= self.return_indices and not self.include_initial
        return is_values and _same_shape(shape, self.leader.shape)

    def call(self, operands: Sequence[Any], **options: Any) -> list[Tensor]:
        options |= {flag: True for flag in FLAGS if getattr(self, flag)}
        results = _scan_function(self.function)(*operands, self.axis, dtype=self.dtype, **options)
        return list(results) if isinstance(results, tuple) else [results]

    def run(self) -> list[Tensor]:
        initial = _either(self.initial, self.initial_number)
        return self.call(self.operands, initial=initial, **_limits(self))


def _limits(call: _Scan | _Custom) -> dict[str, Any]:
    """A graph's offsets may be padded to its fixed shape, also on the CPU."""
    offsets = call.offsets
    if offsets is not None and offsets.is_cpu and not is_inexact(offsets.dtype):
        offsets = unpadded(offsets.numpy(force=True))
    return {"where": call.where, "segments": call.segments, "offsets": offsets}


def _same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    return len(first) == len(second) and all(a == b for a, b in zip(first, second, strict=True))


@custom_op("scanforge::scan", mutates_args=(), schema=f"({_SCAN_ARGUMENTS}) -> Tensor[]")
def scan(*arguments: Any) -> list[Tensor]:
    call = _Scan(*arguments)
    with _without_gradients():
        return [
            _arranged(result, call.leader, ordered=call.keeps_order(index, result.shape))
            for index, result in enumerate(call.run())
        ]


@scan.register_fake
def _scan_results(*arguments: Any) -> list[Tensor]:
    call = _Scan(*arguments)
    with _disable_current_modes():
        types = [result.dtype for result in call.call(list(map(_stand_in, call.operands)))]
    values, final = _scan_shapes(call, _broadcast_shape(call.operands))
    shapes = [values] * (1 + call.return_indices) + [final] * call.return_final
    return [
        _empty(call.leader, shape, dtype, ordered=call.keeps_order(index, shape))
        for index, (shape, dtype) in enumerate(zip(shapes, types, strict=True))
    ]


def _scan_shapes(call: _Scan | _Custom, given: list[int]) -> tuple[list[int], list[int]]:
    """Of the values, and of the final value."""
    line = [math.prod(given)] if call.axis is None or not given else given
    axis = (call.axis or 0) % len(line)
    before, after = line[:axis], line[axis + 1 :]
    values = [*before, line[axis] + int(call.include_initial), *after]
    segments = [] if call.offsets is None else [call.offsets.numel() - 1]
    return values if given or call.include_initial else [], [*before, *segments, *after]


def _broadcast_shape(operands: Sequence[Any]) -> list[int]:
    broadcast: Any = torch.broadcast_shapes
    return list(broadcast(*(x.shape for x in operands if isinstance(x, Tensor))))


@contextlib.contextmanager
def _autograd_inside_an_operator() -> Iterator[None]:
    internals: Any = torch._C
    with torch.inference_mode(False), contextlib.ExitStack() as stack:
        for name in _AUTOGRAD_KEYS:
            key = getattr(internals.DispatchKey, name)
            stack.enter_context(internals._SetExcludeDispatchKeyGuard(key, False))
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            yield


def _without_gradients() -> contextlib.ExitStack:
    """Where an operator runs. A loaded program may be given dual tensors: keep their tangents."""
    stack = contextlib.ExitStack()
    if forward_ad._current_level >= 0:
        stack.enter_context(_autograd_inside_an_operator())
    stack.enter_context(torch.no_grad())
    return stack


@custom_op(
    "scanforge::scan_backward",
    mutates_args=(),
    schema=f"(Tensor[] cotangents, bool[] wanted, {_SCAN_ARGUMENTS}) -> Tensor[]",
)
def _scan_backward(cotangents: list[Tensor], wanted: list[bool], *arguments: Any) -> list[Tensor]:
    """The wanted gradients of a, b and initial, from the same rules as an eager call's."""
    with _autograd_inside_an_operator():
        inputs: list[Any] = [
            x if x is None else x.detach().requires_grad_(is_wanted)
            for x, is_wanted in zip(arguments[1:4], wanted, strict=True)
        ]
        with skipping_scans():
            results = _Scan(arguments[0], *inputs, *arguments[4:]).run()
        leaves = [x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]
        floating = [result for result in results if is_inexact(result.dtype)]
        gradients = torch.autograd.grad(floating, leaves, cotangents, materialize_grads=True)
    # A gradient may be a view of a cotangent, which no operator may return.
    owned = (g.clone() if g._is_view() else g.detach() for g in gradients)
    return [_arranged(g, x, ordered=True) for g, x in zip(owned, leaves, strict=True)]


@_scan_backward.register_fake
def _gradients(cotangents: list[Tensor], wanted: list[bool], *arguments: Any) -> list[Tensor]:
    return [torch.empty_like(x) for x, w in zip(arguments[1:4], wanted, strict=True) if w]


def _remember_scan(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[1:7])
    ctx.function, ctx.options = inputs[0], inputs[7:]
    ctx.inexact = [is_inexact(result.dtype) for result in output]


def _pull_scan(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    wanted = list(ctx.needs_input_grad[1:4])
    floating = [g for g, inexact in zip(cotangents, ctx.inexact, strict=True) if inexact]
    pulled = iter(_scan_backward(floating, wanted, ctx.function, *ctx.saved_tensors, *ctx.options))
    gradients = [next(pulled) if is_wanted else None for is_wanted in wanted]
    return None, *gradients, *[None] * (3 + len(ctx.options))


scan.register_autograd(_pull_scan, setup_context=_remember_scan)


class _Custom(NamedTuple):
    """The arguments of the operator for `associative_scan`. A lone array counts as a tuple of one.

    The strings are in the notation of `_tracing/sketch.py`, with a word for each of `xs`. In
    `initial_numbers` and `dtypes`, "_" stands for the next of `initial` and for the array's type.
    """

    combine: str
    xs: list[Tensor]
    identity: str
    initial: list[Tensor]
    initial_numbers: str
    dtypes: str
    where: Any
    segments: Any
    offsets: Any
    axis: int | None
    reverse: bool
    exclusive: bool
    include_initial: bool
    return_final: bool

    def call(self, xs: Sequence[Tensor], **options: Any) -> list[Tensor]:
        """The values, then the final values."""
        results = _scan_function("associative_scan")(
            sketch.function_of(self.combine.removeprefix(sketch.ASSUMED)),
            tuple(xs),
            self.axis,
            identity=tuple(map(sketch.number_of, self.identity.split())),
            assume_associative=self.combine.startswith(sketch.ASSUMED),
            dtype=tuple(None if name == "_" else name for name in self.dtypes.split()),
            **{flag: getattr(self, flag) for flag in FLAGS[:4]},
            **options,
        )
        return [*results[0], *results[1]] if self.return_final else list(results)

    def run(self) -> list[Tensor]:
        tensors, words = iter(self.initial), self.initial_numbers.split()
        initial = tuple(next(tensors) if word == "_" else sketch.number_of(word) for word in words)
        return self.call(self.xs, initial=initial or None, **_limits(self))

    def model(self, result: int, shape: Sequence[int]) -> tuple[Tensor, bool]:
        """An input, and whether that result has its memory order."""
        if result < len(self.xs) and not self.include_initial:
            for x in self.xs:
                if _same_shape(shape, x.shape):
                    return x, True
        return self.xs[0], False


@custom_op(
    "scanforge::associative_scan",
    mutates_args=(),
    schema="(str combine, Tensor[] xs, str identity, Tensor[] initial, str initial_numbers, "
    "str dtypes, Tensor? where, Tensor? segments, Tensor? offsets, int? axis, "
    f"{', '.join(f'bool {flag}' for flag in FLAGS[:4])}) -> Tensor[]",
)
def associative_scan(*arguments: Any) -> list[Tensor]:
    call, results = _Custom(*arguments), []
    with _without_gradients():
        for index, result in enumerate(call.run()):
            like, ordered = call.model(index, result.shape)
            results.append(_arranged(result, like, ordered=ordered))
    return results


@associative_scan.register_fake
def _custom_results(*arguments: Any) -> list[Tensor]:
    call, results = _Custom(*arguments), []
    with _disable_current_modes():
        types = [result.dtype for result in call.call(list(map(_stand_in, call.xs)))]
    shapes = _scan_shapes(call, _broadcast_shape(call.xs))
    for index, dtype in enumerate(types):
        shape = shapes[index >= len(call.xs)]
        like, ordered = call.model(index, shape)
        results.append(_empty(like, shape, dtype, ordered=ordered))
    return results


@custom_op(
    "scanforge::missing_gradient",
    mutates_args=(),
    schema="(Tensor[] cotangents, ScalarType dtype) -> Tensor",
)
def _missing_gradient(cotangents: list[Tensor], dtype: torch.dtype) -> Tensor:
    """Raises when it runs: `torch.compile` traces a backward pass that nobody may ask for."""
    raise TypeError(
        "associative_scan has no gradient; detach its inputs, or use a scan that has one, "
        "such as linear_recurrence"
    )


@_missing_gradient.register_fake
def _traced_gradient(cotangents: list[Tensor], dtype: torch.dtype) -> Tensor:
    return cotangents[0].new_empty((), dtype=dtype)


def _remember_custom(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    call = _Custom(*inputs)
    ctx.models = [
        [(x.shape, x.dtype) if x.requires_grad else None for x in tensors]
        for tensors in (call.xs, call.initial)
    ]


def _pull_custom(ctx: Any, cotangents: list[Tensor]) -> tuple[Any, ...]:
    xs, initial = (
        [x and _missing_gradient(cotangents, x[1]).expand(x[0]) for x in models]
        for models in ctx.models
    )
    return None, xs, None, initial, *[None] * (len(_Custom._fields) - 4)


associative_scan.register_autograd(_pull_custom, setup_context=_remember_custom)


@custom_op("scanforge::predicate", mutates_args=(), schema="(str function, Tensor x) -> Tensor")
def predicate(function: str, x: Tensor) -> Tensor:
    return _arranged(_PREDICATES[function](x), x, ordered=True)


@predicate.register_fake
def _flags(function: str, x: Tensor) -> Tensor:
    return torch.empty_like(x, dtype=torch.bool)


@custom_op("scanforge::all_finite", mutates_args=(), schema="(Tensor[] tensors) -> Tensor")
def all_finite(tensors: list[Tensor]) -> Any:
    return predicates.all_finite(tensors)


@all_finite.register_fake
def _verdict(tensors: list[Tensor]) -> Tensor:
    return tensors[0].new_empty((), dtype=torch.bool)


@custom_op(
    "scanforge::spacing",
    mutates_args=(),
    schema="(str function, Tensor? x, Scalar? x_number, Tensor? y, Scalar? y_number, int steps) "
    "-> Tensor",
)
def spacing(function: str, x: Any, x_number: Any, y: Any, y_number: Any, steps: int) -> Tensor:
    options, leader = {} if steps == 1 else {"steps": steps}, _either(x, y)
    with _without_gradients():
        result = _SPACINGS[function](_either(x, x_number), _either(y, y_number), **options)
        return _arranged(result, leader, ordered=result.shape == leader.shape)


@spacing.register_fake
def _steps(function: str, x: Any, x_number: Any, y: Any, y_number: Any, steps: int) -> Tensor:
    operands, leader = (_either(x, x_number), _either(y, y_number)), _either(x, y)
    with _disable_current_modes():
        dtype = _SPACINGS[function](*map(_stand_in, operands)).dtype
    shape = _broadcast_shape(operands)
    return _empty(leader, shape, dtype, ordered=_same_shape(shape, leader.shape))


def _remember_spacing(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shapes = [None if x is None else x.shape for x in (inputs[1], inputs[3])]


def _pull_spacing(ctx: Any, cotangent: Tensor) -> tuple[Any, ...]:
    x = cotangent.sum_to_size(ctx.shapes[0]) if ctx.needs_input_grad[1] else None
    toward = cotangent.new_zeros(ctx.shapes[1]) if ctx.needs_input_grad[3] else None
    return None, x, None, toward, None, None


spacing.register_autograd(_pull_spacing, setup_context=_remember_spacing)


def _refuse_transform(*arguments: Any) -> None:
    raise RuntimeError(
        "torch.func cannot transform a recorded graph that calls scanforge, such as an exported "
        "program; transform the original function"
    )


# Left to PyTorch, `torch.func.jvp` would give these operators the derivative 0.
_TRANSFORMS: Any = torch.library.Library("scanforge", "IMPL")  # type: ignore[no-untyped-call]
for _name in ("scan", "scan_backward", "associative_scan", "spacing"):
    _TRANSFORMS.impl(_name, _refuse_transform, "FuncTorchDynamicLayerFrontMode")
    # Kernels read a lazy negation. PyTorch would resolve it with a copy, which Inductor gets wrong.
    _TRANSFORMS.impl(_name, torch.library.fallthrough_kernel, "Negative")
