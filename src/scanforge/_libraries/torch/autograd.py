"""Gives PyTorch's autograd our derivative rules."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from scanforge._adapters import adapter_of
from scanforge._derivatives.rule import ArrayOps, Arrays, Rule
from scanforge._derivatives.scan import ScanRule
from scanforge._dtypes import DType
from scanforge._engine import replay
from scanforge._engine.arrays import Array
from scanforge._layout import Shape, resized

# PyTorch moves these types only as their signed twins.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
_is_transforming = torch._C._are_functorch_transforms_active
_frame_tracer = torch._C._dynamo.eval_frame.get_eval_frame_callback
_is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
# From a rule, its inputs, and the function that would run it.
Runner = Callable[[Rule, Arrays, Callable[[Arrays], Arrays]], Arrays]
_runner: ContextVar[Runner | None] = ContextVar("runner", default=None)


class TorchArrayOps(ArrayOps):
    def records(self, *values: object) -> bool:
        for value in values:
            if isinstance(value, torch.Tensor) and (
                (value.requires_grad and torch.is_grad_enabled())
                # A transform's wrapper hides what the transforms around it record.
                or (is_inexact(value.dtype) if _is_wrapped(value) else _has_tangent(value))
            ):
                return True
        return False

    def pulls(self, value: object) -> bool:
        if not isinstance(value, torch.Tensor):
            return False
        while _is_wrapped(value) and not value.requires_grad:
            value = torch._C._functorch.get_unwrapped(value)
        return value.requires_grad and (torch.is_grad_enabled() or _is_transforming())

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
        step = _Step(self, rule, inputs)
        outputs: Arrays = function.apply(step, *inputs)
        return outputs[step.visible]

    def prepared(self, rule: Rule, inputs: Arrays) -> Callable[..., Arrays]:
        # The Python part of `Function.apply` is for transforms, whose tensors have no key.
        native: Any = super(torch.autograd.Function, Scanforge)
        step = _RepeatedStep(self, rule, inputs)
        apply, visible = partial(native.apply, step), step.visible
        return (lambda *inputs: apply(*inputs)[visible]) if visible.stop else apply

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return array.expand(shape)

    def cast(self, array: Array, dtype: DType) -> Array:
        return _cast(array, getattr(torch, dtype.name))

    def concatenate(self, arrays: Arrays, axis: int) -> Array:
        # Under `vmap` over nothing, `cat` raises IndexError for a piece without elements.
        return torch.cat([x for x in arrays if x.shape[axis]] or list(arrays[:1]), axis)

    def unstack(self, array: Array) -> Arrays:
        return [x.clone(memory_format=torch.contiguous_format) for x in array.unbind(-1)]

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
    """`move` of operands of one type, for which PyTorch may have no kernel."""
    dtype = arrays[0].dtype
    if (signed := _SIGNED.get(dtype)) is not None:
        return move(*(array.view(signed) for array in arrays)).view(dtype)
    if dtype is torch.complex32 or (dtype.is_floating_point and dtype.itemsize == 1):
        wide = torch.complex64 if dtype.is_complex else torch.float32
        return move(*(x.to(wide) if isinstance(x, torch.Tensor) else x for x in arrays)).to(dtype)
    return move(*arrays)


class _Step:
    """What a rule's derivatives need to know of its inputs, but for the tensors."""

    def __init__(self, ops: TorchArrayOps, rule: Rule, inputs: Arrays):
        self.ops, self.rule = ops, rule.recorded(ops, inputs)
        # The results that the caller expects.
        self.visible = slice(rule.saves - self.rule.saves or None)
        self._saves = self.rule.saves
        self._types = [x.dtype if isinstance(x, torch.Tensor) else None for x in inputs]
        self._scalars = [None if isinstance(x, torch.Tensor) else x for x in inputs]
        self._kept = [i for i in range(len(inputs))[rule.needed_inputs] if self._types[i]]

    def forward(self, ctx: Any, inputs: Arrays) -> tuple[Array, ...]:
        runner = _runner.get()
        outputs = tuple(runner(self.rule, inputs, self._run) if runner else self._run(inputs))
        self.remember(ctx, inputs, outputs)
        return outputs

    def remember(self, ctx: Any, inputs: Arrays, outputs: Arrays) -> None:
        ctx.step, ctx.output_models = self, [(y.shape, y.dtype, y.device) for y in outputs]
        ctx.set_materialize_grads(False)
        saves = outputs[len(outputs) - self._saves :]
        ctx.mark_non_differentiable(*saves)
        kept = [*(inputs[i] for i in self._kept), *(outputs if self.rule.needs_outputs else saves)]
        ctx.save_for_backward(*kept)
        ctx.save_for_forward(*kept)

    def pull(self, ctx: Any, saved: Arrays, cotangents: Arrays) -> tuple[Array, ...]:
        if all(g is None for g in cotangents):
            return (None,) * len(ctx.needs_input_grad)
        # PyTorch wants the conjugate transpose: the plain one, at the conjugate point.
        inputs, outputs = point = self._operands(saved, len(cotangents))
        if self.rule.is_holomorphic:
            inputs, outputs = ([x if x is None else x.conj() for x in part] for part in point)
        gradients = self.rule.vjp(self.ops, inputs, outputs, _with_memory(cotangents))
        wanted = zip(gradients, self._types, ctx.needs_input_grad[1:], strict=True)
        return None, *(
            _cast(g, t) if t and need and g is not None else None for g, t, need in wanted
        )

    def push(self, ctx: Any, saved: Arrays, tangents: Arrays) -> tuple[Array, ...]:
        models = ctx.output_models
        if not any(is_inexact(dtype) for _, dtype, _ in models):
            return (None,) * len(models)
        point = self._operands(saved, len(models))
        results = self.rule.jvp(self.ops, *point, _with_memory(tangents))
        return tuple(
            None
            if not is_inexact(dtype) or place >= len(models) - self._saves
            else torch.zeros(shape, dtype=dtype, device=device)
            if dy is None
            else _own(dy, dtype, tangents).reshape(shape)
            for place, (dy, (shape, dtype, device)) in enumerate(zip(results, models, strict=True))
        )

    def _run(self, inputs: Arrays) -> tuple[Array, ...]:
        return tuple(self.rule.run(self.ops.library, inputs))

    def _operands(self, saved: Arrays, outputs: int) -> tuple[Arrays, Arrays]:
        inputs = list(self._scalars)
        for index, tensor in zip(self._kept, saved, strict=False):
            inputs[index] = tensor
        results = saved[len(self._kept) :]
        return inputs, [*[None] * (outputs - len(results)), *results]


class _RepeatedStep(_Step):
    """Serves all calls that have one key, and replays the launches of both their passes.

    Forward mode has no key, so it never comes here.
    """

    def __init__(self, ops: TorchArrayOps, rule: Rule, inputs: Arrays):
        super().__init__(ops, rule, inputs)
        assert not rule.needs_outputs
        self._forward = replay.Entry()
        self._library: Any = ops.library

    def forward(self, ctx: Any, inputs: Arrays) -> Any:
        if _runner.get():
            return _Step.forward(self, ctx, inputs)
        entry, tensors = self._forward, [*itertools.compress(inputs, self._types)]
        ctx.step, ctx.materialize_grads = self, False
        if entry.replay:
            outputs = entry.replay(tensors)
        else:
            outputs = replay.first_run(entry, self._library, tensors, partial(self._run, inputs))
        saves = outputs[len(outputs) - self._saves :]
        if saves:
            ctx.mark_non_differentiable(*saves)
        if self._kept:
            ctx.save_for_backward(*map(inputs.__getitem__, self._kept), *saves)
        return outputs

    def pull(self, ctx: Any, saved: Arrays, cotangents: Arrays) -> Any:
        if torch.is_grad_enabled():  # this pass is to be differentiated too
            return _Step.pull(self, ctx, saved, cotangents)
        tensors: list[Array] = []
        key: list[object] = []
        for tensor in (*saved, *cotangents):
            if tensor is None:
                key.append(None)
            elif (part := self._library.key(tensor)) and not tensor._is_zerotensor():
                tensors.append(tensor)
                key.append(part)
            else:
                return _Step.pull(self, ctx, saved, cotangents)
        if (entry := replay.entry(self, *key)).replay:
            return entry.replay(tensors)
        pull = partial(_Step.pull, self, ctx, saved, cotangents)
        return replay.first_run(entry, self._library, tensors, pull)


class Scanforge(torch.autograd.Function):
    """Runs a rule. Its name is what users see as a result's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, step: _Step, *inputs: Array) -> tuple[Array, ...]:
        return step.forward(ctx, inputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        # If a compiled function has started this pass, keep its tracer out of our code.
        if torch.compiler.is_dynamo_compiling() or _frame_tracer():
            pulled: tuple[Array, ...] = untraced(Scanforge.backward, ctx, *cotangents)
            return pulled
        step: _Step = ctx.step
        return step.pull(ctx, ctx.saved_tensors, cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> tuple[Array, ...]:
        step: _Step = ctx.step
        return step.push(ctx, ctx.saved_tensors, tangents[1:])


class ScanforgeTransformed(torch.autograd.Function):
    """The form that torch.func asks for. It takes several times as long to call."""

    @staticmethod
    def forward(step: _Step, *inputs: Array) -> tuple[Array, ...]:
        return tuple(step.rule.run(step.ops.library, _with_memory(inputs)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Arrays) -> None:
        inputs[0].remember(ctx, inputs[1:], output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> tuple[Array, ...]:
        return Scanforge.backward(ctx, *cotangents)

    @staticmethod
    def jvp(ctx: Any, *tangents: Array) -> tuple[Array, ...]:
        # PyTorch turns forward mode off in here, which would make an outer jvp silently zero.
        step: _Step = ctx.step
        with forward_ad._set_fwd_grad_enabled(True):
            return step.push(ctx, [_primal(x) for x in ctx.saved_tensors], tangents[1:])

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[Any, ...], step: _Step, *inputs: Array
    ) -> tuple[tuple[Array, ...], int]:
        leading = [
            x if not isinstance(x, torch.Tensor) else x[None] if d is None else x.movedim(d, 0)
            for x, d in zip(inputs, in_dims[1:], strict=True)
        ]
        return tuple(step.rule.batch(step.ops, info.batch_size, leading)), 0


@contextlib.contextmanager
def running(runner: Runner) -> Iterator[None]:
    """`runner` gives the results of each rule that autograd records."""
    token = _runner.set(runner)
    try:
        yield
    finally:
        _runner.reset(token)


def skipping_scans() -> contextlib.AbstractContextManager[None]:
    """Autograd records each scan, but none runs: a scan's derivatives read only its inputs."""
    return running(_skip_scan)


def _skip_scan(rule: Rule, inputs: Arrays, run: Callable[[Arrays], Arrays]) -> Arrays:
    if not isinstance(rule, ScanRule) or rule.needs_outputs:
        return run(inputs)
    library = adapter_of(next(x for x in inputs if isinstance(x, torch.Tensor)))
    assert library
    return blank(rule.results(library, inputs), inputs)


def blank(results: Iterable[tuple[Shape, DType]], inputs: Arrays) -> tuple[Array, ...]:
    """With those shapes and types, and one element of memory each."""
    like = next(x for x in inputs if isinstance(x, torch.Tensor))
    return tuple(
        like.new_empty_strided(shape, [0] * len(shape), dtype=getattr(torch, dtype.name))
        for shape, dtype in results
    )


def untraced(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A call that `torch.compile` stays out of. Not a decorator, which would import all of it."""
    disable: Any = torch.compiler.disable
    return disable(function)(*args, **kwargs)


def _primal(x: Array) -> Array:
    ad: Any = forward_ad
    return x if x is None or not is_inexact(x.dtype) else ad.unpack_dual(x).primal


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
