"""The derivatives of logcumsumexp.

Its Jacobian W is applied by `Mean` (W v) and `Share` (W transposed, times g). Since
dW[j, i] = W[j, i] (dx[i] - (W dx)[j]), their own derivatives need only these two again.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from scanforge._derivatives.broadcast import broadcast_to
from scanforge._derivatives.rule import ArrayOps, Arrays, Frame, Rule, Shapes
from scanforge._derivatives.scan import (
    Extended,
    Point,
    ScanArguments,
    ScanRule,
    batched,
    extended,
    line_shape,
    scan_arguments,
    scan_frame,
)
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library, Scalar
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import Shape
from scanforge._operators.softmax_weights import ScaledSum, WeightedMean, WeightedShare


class LogSumExpRule(ScanRule):
    neutral = (-math.inf,)

    def push(self, ops: ArrayOps, core: ScanRequest, at: Point, tangents: Arrays) -> Extended:
        tangent = Extended(tangents[0], _per_line(ops, core, tangents[1], at))
        return Mean(core).times(ops, _place(ops, core, at), tangent)

    def pull(self, ops: ArrayOps, core: ScanRequest, at: Point, cotangent: Extended) -> Arrays:
        return Share(core).times(ops, _place(ops, core, at), cotangent)


def _place(ops: ArrayOps, core: ScanRequest, at: Point) -> Arrays:
    return at.values[0], _per_line(ops, core, at.initial, at), at.marks


def _per_line(ops: ArrayOps, core: ScanRequest, initial: Array, at: Point) -> Array:
    if initial is None or isinstance(initial, Scalar):
        return initial
    return broadcast_to(ops, initial, line_shape(core, at.marks))


@dataclass(frozen=True)
class Weights(Rule):
    """A product with W: from (x, initial, marks) and an extended vector to an extended vector."""

    scan: ScanRequest
    needed_inputs = slice(None)
    needs_outputs = True

    def times(self, ops: ArrayOps, at: Arrays, vector: Extended) -> Extended:
        if vector.values is None:
            if vector.extra is None:
                return vector
            zeros = ops.zeros(self.scan.shape, self.scan.operator.dtype, at[0])
            vector = Extended(zeros, vector.extra)
        return extended(ops.apply(self, *at, *vector))

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        scan, marks = batched(self.scan, size), inputs[2]
        whole, line = scan.shape, line_shape(scan, marks)

        def spread(operand: Array, shape: Shape) -> Array:
            if operand is None or isinstance(operand, Scalar):
                return operand
            return broadcast_to(ops, ops.aligned([operand], len(shape) - 1)[0], shape)

        operands = map(spread, inputs, (whole, line, whole, whole, line))
        return ops.apply(type(self)(scan), *operands)

    def is_linear(self, inputs: Collection[int]) -> bool:
        return set(inputs) <= {3, 4}

    def frame(self, shapes: Shapes) -> Frame:
        return scan_frame(self.scan, (1, 4), marks=shapes[2])

    def within(self, shape: Shape) -> Rule:
        return type(self)(self.scan._replace(shape=shape))

    def _start(self, initial: Array) -> Array:
        return to_scalar(-math.inf, self.scan.operator.state_type) if initial is None else initial


class Mean(Weights):
    def run(self, library: Library, inputs: Arrays) -> Arrays:
        return engine.scan(*self.scan_arguments(library, inputs))

    def scan_arguments(self, library: Library, inputs: Arrays) -> ScanArguments:
        x, initial, marks, v, initial_v = inputs
        operator = WeightedMean(self.scan.operator.dtype)
        if initial_v is None:
            initial_v = to_scalar(0, operator.state_type)
        request = self.scan._replace(operator=operator, finals=(operator.state_type,))
        starts = self._start(initial), initial_v
        return scan_arguments(library, request, (x, v), starts, None, marks)

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        at, share = inputs[:3], Share(self.scan)
        v, mean, h = map(extended, (inputs[3:], outputs, cotangents))
        pulled = share.times(ops, at, h)
        return *_minus(_times(v, pulled), share.times(ops, at, _times(h, mean))), None, *pulled

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        at = inputs[:3]
        v, mean, dx, dv = map(extended, (inputs[3:], outputs, tangents[:2], tangents[3:]))
        moved = self.times(ops, at, _plus(dv, _times(v, dx)))
        return _minus(moved, _times(mean, self.times(ops, at, dx)))


class Share(Weights):
    def run(self, library: Library, inputs: Arrays) -> Arrays:
        x, initial, marks, g, final_g = inputs
        outward, back, starts = self.passes(initial, final_g)
        if outward.finals:
            request = outward._replace(outputs=())
            totals = scan_arguments(library, request, (x,), starts, None, marks)
            starts += [*engine.scan(*totals), final_g]
        trip = scan_arguments(library, back, (x, g), starts, None, marks)
        return engine.round_trip(outward._replace(finals=()), *trip)

    def passes(
        self, initial: Array, final_g: Array
    ) -> tuple[ScanRequest, ScanRequest, list[Array]]:
        """The scan out, the scan back, and the start of both.

        The second also starts from any finals of the first, and then from `final_g`.
        """
        dtype, state_type = self.scan.operator.dtype, self.scan.operator.state_type
        sums = (state_type.part, state_type)
        outward = self.scan._replace(
            operator=ScaledSum(dtype), outputs=sums, finals=() if final_g is None else sums
        )
        back = self.scan._replace(
            operator=WeightedShare(dtype),
            reverse=not self.scan.reverse,
            finals=() if initial is None or isinstance(initial, Scalar) else (state_type,),
        )
        return outward, back, [] if initial is final_g is None else [self._start(initial)]

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        at = inputs[:3]
        g, share, h = map(extended, (inputs[3:], outputs, cotangents))
        pushed = Mean(self.scan).times(ops, at, h)
        return *_minus(_times(h, share), self.times(ops, at, _times(g, pushed))), None, *pushed

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        at = inputs[:3]
        g, share, dx, dg = map(extended, (inputs[3:], outputs, tangents[:2], tangents[3:]))
        moved = _minus(dg, _times(g, Mean(self.scan).times(ops, at, dx)))
        return _plus(self.times(ops, at, moved), _times(dx, share))[: len(outputs)]


# Arithmetic in which None is zero.
def _times(a: Extended, b: Extended) -> Extended:
    return Extended(*(None if p is None or q is None else p * q for p, q in zip(a, b, strict=True)))


def _plus(a: Extended, b: Extended) -> Extended:
    return Extended(
        *(q if p is None else p if q is None else p + q for p, q in zip(a, b, strict=True))
    )


def _minus(a: Extended, b: Extended) -> Extended:
    return _plus(a, Extended(*(None if q is None else -q for q in b)))
