"""Gives PyTorch's autograd our derivative rules."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch.autograd import forward_ad

from scanforge._derivatives.rule import Arrays, Calculus, Rule
from scanforge._derivatives.scan import ScanRule
from scanforge._dtypes import DType
from scanforge._engine.arrays import Array
from scanforge._layout import Shape, resized

# PyTorch moves these types only as their signed twins.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_is_transforming = torch._C._are_functorch_transforms_active
_frame_tracer = torch._C._dynamo.eval_frame.get_eval_frame_callback
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
_skips_scans = ContextVar("skips_scans", default=False)


class TorchCalculus(Calculus):
    def records(self, *values: object) -> bool:
        for value in values:
            if isinstance(value, torch.Tensor) and (
                (value.requires_grad and torch.is_grad_enabled())
                # A transform's wrapper hides what the transforms around it record.
                or (is_inexact(value.dtype) if _is_wrapped(value) else _has_tangent(value))
            ):
                return True
        return False

    def traces(self, *values: object) -> bool:
        for value in values:
            if isinstance(value, torch.Tensor) and _is_wrapped(value):
                return True
        return bool(_is_transforming())

    def apply(self, rule: Rule, *inputs: Array) -> Arrays:
        function: Any = ScanforgeTransformed
        if not self.traces(*inputs):
            if not self.records(*inputs):
                return rule.run(self.library, inputs)
            function = Scanforge
        outputs: Arrays = function.apply(self, rule, *inputs)
        return outputs

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return array.expand(shape)

    def cast(self, array: Array, dtype: DType) -> Array:
        return _cast(array, getattr(torch, dtype.name))

    def concatenate(self, arrays: Arrays, axis: int) -> Array:
        # Under `vmap` over nothing, `cat` raises IndexError for a piece without elements.
        return torch.cat([x for x in arrays if x.shape[axis]] or list(arrays[:1]), axis)

    def where(self, condition: Array, if_true: Array, if_false: Array | float) -> Array:
        return _moved(lambda a, b: torch.where(condition, a, b), if_true, if_false)

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        return _moved(lambda a: a.index_select(axis, indices), array)

    def place(self, array: Array, indices: Array, axis: int, length: int) -> Array:
        shape = resized(tuple(array.shape), axis, length)
        return _moved(lambda a: a.new_zeros(shape).index_copy(axis, indices, a), array)


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _has_tangent(tensor: torch.Tensor) -> bool:
    ad: Any = forward_ad
    return bool(ad._current_level >= 0 and ad.unpack_dual(tensor).tangent is not None)


def _moved(move: Callable[..., Array], *arrays: Array) -> Array:
    signed = _SIGNED.get(arrays[0].dtype)
    if signed is None:
        return move(*arrays)
    return move(*(array.view(signed) for array in arrays)).view(arrays[0].dtype)


class Scanforge(torch.autograd.Function):
    """Runs a rule. Its name is what users see as a result's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, ops: TorchCalculus, rule: Rule, *inputs: Array) -> tuple[Array, ...]:
        if _skips_scans.get() and isinstance(rule, ScanRule):
            outputs = _blank_results(ops, rule, inputs)
        else:
            outputs = tuple(rule.run(ops.library, inputs))
        _remember(ctx, ops, rule, inputs, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        # If a compiled function has started this pass, keep its tracer out of our code.
        if torch.compiler.is_dynamo_compiling() or _frame_tracer():
            pulled: tuple[Array, ...] = untraced(Scanforge.backward, ctx, *cotangents)
            return pulled
        if all(g is None for g in cotangents):
            return (None,) * len(ctx.needs_input_grad)
        # PyTorch wants the conjugate transpose: the plain one, at the conjugate point.
        saved = [None if x is None else x.conj() for x in ctx.saved_tensors]
        gradients = ctx.rule.vjp(ctx.ops, *_operands(ctx, saved), _with_memory(cotangents))
        wanted = zip(gradients, ctx.input_types, ctx.needs_input_grad[2:], strict=True)
        return (
            None,
            None,
            *(_cast(g, t) if need and g is not None else None for g, t, need in wanted),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> tuple[Array, ...]:
        return _pushed(ctx, ctx.saved_tensors, tangents[2:])


class ScanforgeTransformed(torch.autograd.Function):
    """The form that torch.func asks for. It takes several times as long to call."""

    @staticmethod
    def forward(ops: TorchCalculus, rule: Rule, *inputs: Array) -> tuple[Array, ...]:
        return tuple(rule.run(ops.library, _with_memory(inputs)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Arrays) -> None:
        _remember(ctx, inputs[0], inputs[1], inputs[2:], output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        return Scanforge.backward(ctx, *cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> tuple[Array, ...]:
        # PyTorch turns forward mode off in here, which would make an outer jvp silently zero.
        with forward_ad._set_fwd_grad_enabled(True):
            return _pushed(ctx, [_primal(x) for x in ctx.saved_tensors], tangents[2:])

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], ops: TorchCalculus, rule: Rule, *inputs: Array
    ) -> tuple[tuple[Array, ...], int]:
        leading = [
            x if not isinstance(x, torch.Tensor) else x[None] if d is None else x.movedim(d, 0)
            for x, d in zip(inputs, in_dims[2:], strict=True)
        ]
        return tuple(rule.batch(ops, info.batch_size, leading)), 0


@contextlib.contextmanager
def skipping_scans() -> Iterator[None]:
    """Autograd records each scan, but none runs: a scan's derivatives read only its inputs."""
    token = _skips_scans.set(True)
    try:
        yield
    finally:
        _skips_scans.reset(token)


def _blank_results(ops: TorchCalculus, rule: ScanRule, inputs: Arrays) -> tuple[Array, ...]:
    """With the results' shapes and types, and one element of memory each."""
    like = next(x for x in inputs if isinstance(x, torch.Tensor))
    return tuple(
        like.new_empty_strided(shape, [0] * len(shape), dtype=getattr(torch, dtype.name))
        for shape, dtype in rule.results(ops.library, inputs)
    )


def untraced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A call that `torch.compile` stays out of. Not a decorator, which would import all of it."""
    disable: Any = torch.compiler.disable
    return disable(function)(*args, **kwargs)


def _primal(x: Array) -> Array:
    ad: Any = forward_ad
    return x if x is None or not is_inexact(x.dtype) else ad.unpack_dual(x).primal


def _remember(ctx: Any, ops: TorchCalculus, rule: Rule, inputs: Arrays, outputs: Arrays) -> None:
    ctx.set_materialize_grads(False)
    ctx.ops, ctx.rule = ops, rule
    ctx.input_types = [x.dtype if isinstance(x, torch.Tensor) else None for x in inputs]
    ctx.output_models = [(y.shape, y.dtype, y.device) for y in outputs]
    ctx.scalars = [None if isinstance(x, torch.Tensor) else x for x in inputs]
    kept: list[Array] = [None] * len(inputs)
    needed = inputs[rule.needed_inputs]
    kept[rule.needed_inputs] = [x if isinstance(x, torch.Tensor) else None for x in needed]
    kept += [y if rule.needs_outputs else None for y in outputs]
    ctx.save_for_backward(*kept)
    ctx.save_for_forward(*kept)


def _pushed(ctx: Any, saved: Arrays, tangents: Arrays) -> tuple[Array, ...]:
    if not any(is_inexact(dtype) for _, dtype, _ in ctx.output_models):
        return (None,) * len(ctx.output_models)
    results = ctx.rule.jvp(ctx.ops, *_operands(ctx, saved), _with_memory(tangents))
    return tuple(
        None
        if not is_inexact(dtype)
        else torch.zeros(shape, dtype=dtype, device=device)
        if dy is None
        else _own(dy, dtype, tangents).reshape(shape)
        for dy, (shape, dtype, device) in zip(results, ctx.output_models, strict=True)
    )


def _operands(ctx: Any, saved: Arrays) -> tuple[Arrays, Arrays]:
    inputs = [s if x is None else x for s, x in zip(ctx.scalars, saved, strict=False)]
    return inputs, saved[len(inputs) :]


def _with_memory(derivatives: Arrays) -> Arrays:
    """Autograd has a kind of zero tensor without memory, which a kernel could not read."""
    return [
        d.clone() if isinstance(d, torch.Tensor) and d._is_zerotensor() else d for d in derivatives
    ]


def _cast(array: Array, dtype: torch.dtype) -> Array:
    return (array.real if array.is_complex() and not dtype.is_complex else array).to(dtype)


def _own(tangent: Array, dtype: torch.dtype, given: Arrays) -> Array:
    """A result's tangent, in memory of its own: in-place operations on the result update it."""
    shared = tangent._is_view() or any(tangent is other for other in given)
    return _cast(tangent.clone() if shared else tangent, dtype)
