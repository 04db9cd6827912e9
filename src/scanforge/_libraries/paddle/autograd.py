"""Gives Paddle's autograd our derivative rules."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import paddle

from scanforge._derivatives.rule import ArrayOps, Arrays, Rule
from scanforge._dtypes import DType, at_least_float32
from scanforge._engine import elementwise
from scanforge._engine.arrays import Array
from scanforge._engine.scalars import to_scalar
from scanforge._layout import Shape, broadcast_strides, resized
from scanforge._libraries.paddle import spent
from scanforge._libraries.paddle.static import untraced
from scanforge._libraries.paddle.views import (
    OURS,
    THEIRS,
    as_signed,
    reinterpreted,
    reshaped,
    restrided,
)


@contextlib.contextmanager
def _without_autocast() -> Iterator[None]:
    """At level O2, Paddle would narrow the operands of `reshape`, `where` and the like."""
    state = paddle.base.core._get_amp_attrs()
    level, state._amp_level = state._amp_level, paddle.base.core.AmpLevel.O0
    try:
        yield
    finally:
        state._amp_level = level


class PaddleArrayOps(ArrayOps):
    def records(self, *values: object) -> bool:
        for value in values:
            if isinstance(value, paddle.Tensor) and not value.stop_gradient and is_inexact(value):
                return bool(paddle.is_grad_enabled())
        return False

    def apply(self, rule: Rule, *inputs: Array) -> Arrays:
        recorded = [index for index, x in enumerate(inputs) if self.records(x)]
        if not recorded:
            return rule.run(self.library, inputs)
        step = _Step(self, rule.recorded(self, inputs), inputs, recorded)
        # In one list: of separate inputs, `paddle.grad` would refuse a gradient that it did not
        # ask for, without telling which those are.
        outputs: Arrays = Scanforge.apply(step, [inputs[index] for index in recorded])
        spent.guard(list(filter(is_inexact, outputs)), step)
        saves, step.saves = step.saves[: rule.saves], ()
        return [*(outputs if len(outputs) == 1 else map(_with_own_node, outputs)), *saves]

    @_without_autocast()
    def reshape(self, array: Array, shape: Shape) -> Array:
        return array if tuple(array.shape) == shape else reshaped(array, shape)

    @_without_autocast()
    def broadcast(self, array: Array, shape: Shape) -> Array:
        if tuple(array.shape) == shape:
            return array
        if self.records(array):
            return array.expand(list(shape))  # a copy

        def repeated(x: Array) -> Array:
            return restrided(x, shape, broadcast_strides(tuple(x.shape), tuple(x.strides), shape))

        return as_signed(repeated, array)

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype == THEIRS[dtype] else paddle._C_ops.cast(array, THEIRS[dtype])

    def concatenate(self, arrays: Arrays, axis: int) -> Array:
        return _moved(lambda *parts: paddle.concat(parts, axis), *arrays)

    def unstack(self, array: Array) -> Arrays:
        return [_dense(_moved(lambda x, n=n: x[..., n], array)) for n in range(array.shape[-1])]

    def where(self, condition: Array, if_true: Array, if_false: Array | float) -> Array:
        if not isinstance(if_false, paddle.Tensor):
            if_false = self.array(to_scalar(if_false, OURS[if_true.dtype]), if_true)
        return _moved(functools.partial(paddle.where, condition), if_true, if_false)

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        return _moved(lambda x: paddle.index_select(x, indices, axis), array)

    def place(self, array: Array, indices: Array, axis: int, length: int) -> Array:
        if not array.shape[axis]:
            return self.zeros(resized(tuple(array.shape), axis, length), OURS[array.dtype], array)
        # Paddle cannot scatter every type, so scatter the positions and gather the values.
        nowhere = self.zeros((length,), OURS[indices.dtype], indices)
        counts = paddle.scatter(nowhere, indices, paddle.ones_like(indices).cumsum())
        is_filled = self.reshape(counts > 0, resized((1,) * array.ndim, axis, length))
        return self.where(is_filled, self.take(array, (counts - 1).clip(0), axis), 0)

    def part(self, array: Array, axis: int, entries: slice) -> Array:
        return _moved(lambda x: ArrayOps.part(self, x, axis, entries), array)


def is_inexact(tensor: Array) -> bool:
    dtype = OURS.get(tensor.dtype)
    return dtype is not None and dtype.is_inexact


@_without_autocast()
def _with_own_node(output: Array) -> Array:
    """`paddle.grad` confuses the outputs of one node, if they are its inputs or cotangents."""
    return paddle._C_ops.reshape(output, list(output.shape)) if is_inexact(output) else output


def _dense(tensor: Array) -> Array:
    return tensor if tensor.is_contiguous() else tensor.clone().contiguous()


@_without_autocast()
def _moved(move: Callable[..., Array], *arrays: Array) -> Array:
    """`move` of arrays of one type, which if it is narrow may have no kernel and is widened."""

    def widened(*parts: Array) -> Array:
        dtype = OURS[parts[0].dtype]
        if dtype.bits >= 32:
            return move(*parts)
        wide = paddle.float32 if dtype.is_inexact else paddle.int32
        moved = move(*(part.astype(wide) for part in parts)).astype(parts[0].dtype)
        if dtype.is_minifloat:  # that cast carries the gradient, but saturates inf
            bits = (reinterpreted(_dense(part.detach()), paddle.int8) for part in parts)
            reinterpreted(widened(*bits), moved.dtype)._share_buffer_to(moved)
        return moved

    return as_signed(widened, *arrays)


class _Step:
    """One recorded call of a rule. Only its node in Paddle's graph keeps it alive."""

    def __init__(self, ops: PaddleArrayOps, rule: Rule, inputs: Arrays, recorded: list[int]):
        self._ops, self._rule, self._inputs, self._recorded = ops, rule, inputs, recorded
        self.saves: Arrays = ()
        self._models = [ops.library.describe(inputs[index], "array") for index in recorded]
        # A saved output would keep its own node alive for good, so outputs are made again.
        needed = range(len(inputs))[slice(None) if rule.needs_outputs else rule.needed_inputs]
        self._saved = {
            index: (weakref.ref(inputs[index]), inputs[index].inplace_version)
            for index in needed
            if isinstance(inputs[index], paddle.Tensor)
        }

    def run(self, ctx: Any) -> tuple[Array, ...]:
        inputs = self._inputs
        self._inputs = [None if isinstance(x, paddle.Tensor) else x for x in inputs]
        results = tuple(self._rule.run(self._ops.library, inputs))
        count = len(results) - self._rule.saves
        outputs, self.saves = results[:count], results[count:]
        ctx.save_for_backward(*(inputs[index] for index in self._saved), *self.saves)
        ctx.mark_non_differentiable(*(y for y in outputs if not is_inexact(y)))
        return outputs

    @_without_autocast()
    def pull(self, saved: Arrays, cotangents: Arrays) -> list[Array]:
        ops, rule = self._ops, self._rule
        gradients: Arrays = [None] * len(self._inputs)
        if any(g is not None for g in cotangents):
            inputs = self._point(saved[: len(self._saved)])
            saves = list(map(self._conjugate, saved[len(self._saved) :]))
            outputs = ops.apply(rule, *inputs) if rule.needs_outputs else [None] * len(cotangents)
            if len(cotangents) > 1 or rule.needs_outputs:  # so the rule may add or multiply them
                cotangents = list(map(self._computable, cotangents))
                inputs = list(map(self._computable, inputs)) if rule.needs_outputs else inputs
            gradients = rule.vjp(
                ops, inputs, [*outputs, *saves], [*cotangents, *[None] * len(saves)]
            )
        # Paddle's own nodes and optimisers expect a tensor, and a dense one.
        return [
            elementwise.full(x.shape, to_scalar(0, x.dtype), x.library, x.device)[0]
            if gradients[index] is None
            else _dense(ops.cast(gradients[index], x.dtype))
            for index, x in zip(self._recorded, self._models, strict=True)
        ]

    def _computable(self, x: Array) -> Array:
        """Paddle has no arithmetic on 16-bit floats on the CPU."""
        if isinstance(x, paddle.Tensor) and x.place.is_cpu_place():
            return self._ops.cast(x, at_least_float32(OURS[x.dtype]))
        return x

    def _point(self, saved: Arrays) -> Arrays:
        """Paddle wants the conjugate transpose: the plain one, at the conjugate point."""
        inputs = list(map(self._conjugate, self._inputs))
        for (index, (original, version)), x in zip(self._saved.items(), saved, strict=True):
            is_original = x is original()
            if is_original and x.inplace_version != version:
                raise RuntimeError(
                    "an input of scanforge was modified in place before its gradient was taken; "
                    "modify a clone instead"
                )
            if not is_original and index in self._recorded and paddle.is_grad_enabled():
                raise RuntimeError(
                    "scanforge has no higher derivative under saved_tensors_hooks, which detach "
                    "what it saves; drop the hooks, or create_graph"
                )
            inputs[index] = self._conjugate(x)
        return inputs

    def _conjugate(self, x: Array) -> Array:
        is_real = x is None or (isinstance(x, paddle.Tensor) and not x.is_complex())
        return x if is_real or not self._rule.is_holomorphic else x.conj()


class Scanforge(paddle.autograd.PyLayer):  # type: ignore[misc]
    """Runs a rule. Its name is part of what users see as a result's `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, step: _Step, recorded: Arrays) -> tuple[Array, ...]:
        ctx.step = step
        ctx.set_materialize_grads(False)
        return step.run(ctx)

    @staticmethod
    def backward(ctx: Any, *cotangents: Array) -> list[Array]:
        step: _Step = ctx.step
        return untraced(step.pull, ctx.saved_tensor(), cotangents)
