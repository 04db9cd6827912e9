"""The derivatives of logcumsumexp.

Its Jacobian W is applied by `Mean` (W v) and `Share` (W transposed, times g). Since
dW[j, i] = W[j, i] (dx[i] - (W dx)[j]), their own derivatives need only these two again.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from scanforge._derivatives.rule import Arrays, Calculus, Rule
from scanforge._derivatives.scan import Extended, ScanRule
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library, Scalar
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._operators.softmax_weights import ScaledSum, WeightedMean, WeightedShare


class LogSumExpRule(ScanRule):
    needs_inputs = True

    def push(self, ops: Calculus, core: ScanRequest, at: Extended, tangent: Extended) -> Extended:
        return Mean(core).times(ops, at, tangent)

    def pull(self, ops: Calculus, core: ScanRequest, at: Extended, cotangent: Extended) -> Extended:
        return Share(core).times(ops, at, cotangent)


@dataclass(frozen=True)
class Weights(Rule):
    """A product with W: from (x, initial) and an extended vector to an extended vector."""

    scan: ScanRequest
    needs_inputs = True
    needs_outputs = True

    def times(self, ops: Calculus, at: Extended, vector: Extended) -> Extended:
        if vector.values is None:
            if vector.extra is None:
                return vector
            zeros = ops.zeros(tuple(at.values.shape), self.scan.operator.dtype, at.values)
            vector = Extended(zeros, vector.extra)
        return _extended(ops.apply(self, *at, *vector))

    def initial_or_identity(self, initial: Array) -> Array:
        return to_scalar(-math.inf, self.scan.operator.state_type) if initial is None else initial


class Mean(Weights):
    def run(self, library: Library, inputs: Arrays) -> Arrays:
        x, initial, v, initial_v = inputs
        operator = WeightedMean(self.scan.operator.dtype)
        if initial_v is None:
            initial_v = to_scalar(0, operator.state_type)
        return engine.scan(
            self.scan._replace(operator=operator, finals=(operator.state_type,)),
            [(array, library.describe(array, "tangent")) for array in (x, v)],
            [library.argument(self.initial_or_identity(initial)), library.argument(initial_v)],
        )

    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        at, v, mean, h = map(_extended, (inputs[:2], inputs[2:], outputs, cotangents))
        share = Share(self.scan)
        pulled = share.times(ops, at, h)
        return *_minus(_times(v, pulled), share.times(ops, at, _times(h, mean))), *pulled

    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        at, v, mean, dx, dv = map(
            _extended, (inputs[:2], inputs[2:], outputs, tangents[:2], tangents[2:])
        )
        moved = self.times(ops, at, _plus(dv, _times(v, dx)))
        return _minus(moved, _times(mean, self.times(ops, at, dx)))


class Share(Weights):
    def run(self, library: Library, inputs: Arrays) -> Arrays:
        x, initial, g, final_g = inputs
        dtype, state_type = self.scan.operator.dtype, self.scan.operator.state_type
        sums = (state_type.part, state_type)
        outward = self.scan._replace(operator=ScaledSum(dtype), outputs=sums, finals=())
        back = self.scan._replace(
            operator=WeightedShare(dtype),
            reverse=not self.scan.reverse,
            finals=() if initial is None or isinstance(initial, Scalar) else (state_type,),
        )
        arrays = [(array, library.describe(array, "gradient")) for array in (x, g)]
        starts = []
        if initial is not None or final_g is not None:
            starts.append(library.argument(self.initial_or_identity(initial)))
        if final_g is not None:
            finals = engine.scan(outward._replace(outputs=(), finals=sums), arrays[:1], starts)
            starts += map(library.argument, (*finals, final_g))
        return engine.round_trip(outward, back, arrays, starts)

    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        at, g, share, h = map(_extended, (inputs[:2], inputs[2:], outputs, cotangents))
        pushed = Mean(self.scan).times(ops, at, h)
        return *_minus(_times(h, share), self.times(ops, at, _times(g, pushed))), *pushed

    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        at, g, share, dx, dg = map(
            _extended, (inputs[:2], inputs[2:], outputs, tangents[:2], tangents[2:])
        )
        moved = _minus(dg, _times(g, Mean(self.scan).times(ops, at, dx)))
        return _plus(self.times(ops, at, moved), _times(dx, share))[: len(outputs)]


def _extended(arrays: Arrays) -> Extended:
    return Extended(*(*arrays, None)[:2])


# Arithmetic in which None is zero.
def _times(a: Extended, b: Extended) -> Extended:
    return Extended(*(None if p is None or q is None else p * q for p, q in zip(a, b, strict=True)))


def _plus(a: Extended, b: Extended) -> Extended:
    return Extended(
        *(q if p is None else p if q is None else p + q for p, q in zip(a, b, strict=True))
    )


def _minus(a: Extended, b: Extended) -> Extended:
    return _plus(a, Extended(*(None if q is None else -q for q in b)))
