"""The derivatives of linear_recurrence, and of cumprod, which is one without terms.

dh[t] = a[t] dh[t-1] + (da[t] h[t-1] + db[t]) is a recurrence again, and so is its transpose.
Nothing is divided, so zeros get their true gradient, and h is rebuilt in the state type.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from scanforge._derivatives.broadcast import broadcast_to, sum_to
from scanforge._derivatives.rule import Arrays, Calculus, Rule
from scanforge._derivatives.scan import Extended, Point, ScanRule, extended, or_zeros, with_marks
from scanforge._dtypes import DType
from scanforge._engine import elementwise
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library, Spec
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._layout import Shape
from scanforge._operators.recurrence import AbsorbingProduct, Adjoint, Exponential, Recurrence


class RecurrenceRule(ScanRule):
    @property
    def neutral(self) -> tuple[float, ...]:
        return 0 if self._linear.log_gates else 1, 0

    @property
    def _has_terms(self) -> bool:
        return isinstance(self.request.operator, Recurrence)

    @property
    def _linear(self) -> Recurrence:
        """The operator that carries derivatives."""
        operator, state_type = self.request.operator, self.state_type
        if isinstance(operator, Recurrence):
            return Recurrence(state_type, operator.gate_type, operator.log_gates, absorbs=True)
        return Recurrence(state_type, state_type, absorbs=True)

    def push(self, ops: Calculus, core: ScanRequest, at: Point, tangents: Arrays) -> Extended:
        da, db, initial = tangents if self._has_terms else (tangents[0], None, tangents[1])
        if da is not None:
            moved = self._times(ops, self._slope(ops, core, at), da)
            db = moved if db is None else moved + broadcast_to(ops, db, core.shape)
        request = core._replace(operator=self._linear, outputs=(self.state_type,))
        terms = self._gates(ops, at), or_zeros(ops, core, db, initial)
        return extended(RecurrenceRule.apply(ops, request, *terms, initial, None, at.marks))

    def pull(self, ops: Calculus, core: ScanRequest, at: Point, cotangent: Extended) -> Arrays:
        back = core._replace(
            operator=self._linear,
            reverse=not core.reverse,
            exclusive=True,
            outputs=(self.state_type,),
            finals=self.finals_for_initial(),
        )
        operands = (*at.values, at.initial, at.marks, *cotangent)
        if not (ops.records(*operands) or ops.traces(*operands)):
            return self._pull_fused(ops.library, core, back, at, cotangent)
        g, final = cotangent
        gates = self._gates(ops, at)
        terms = g if core.exclusive else self._times(ops, self._factors(ops, gates, g), g)
        passed = extended(RecurrenceRule.apply(ops, back, gates, terms, final, None, at.marks))
        db = passed.values if core.exclusive else passed.values + g
        da = None if self.shapes[0] is None else self._times(ops, self._slope(ops, core, at), db)
        return (da, db, passed.extra) if self._has_terms else (da, passed.extra)

    def _pull_fused(
        self, library: Library, core: ScanRequest, back: ScanRequest, at: Point, cotangent: Extended
    ) -> Arrays:
        linear, (g, final) = self._linear, cotangent
        adjoint = Adjoint(
            linear.dtype, linear.gate_type, linear.log_gates, True, (), core.exclusive
        )
        starts = []
        if at.initial is not None or final is not None:
            defaults = ((at.initial, 0 if self._has_terms else 1), (final, 0))
            values = (to_scalar(n, linear.dtype) if x is None else x for x, n in defaults)
            starts = [library.argument(value) for value in values]
        types = zip(at.values, self.shapes, (linear.gate_type, linear.dtype), strict=False)
        outputs = tuple(self._gradient_type(library, *entry) for entry in types)

        if self.shapes[0] is None and self._has_terms:
            back = back._replace(operator=adjoint, outputs=outputs[1:])
            inputs = with_marks(library, back, (at.values[0], g), at.marks)
            return None, *extended(engine.scan(*inputs, starts))
        outward = core._replace(exclusive=True, outputs=(linear.dtype,), finals=())
        adjoint = replace(adjoint, scan_inputs=core.operator.input_types)
        back = back._replace(operator=adjoint, outputs=outputs)
        inputs = with_marks(library, back, (*at.values, g), at.marks)
        return (*engine.round_trip(outward, *inputs, starts), None)[: len(self.shapes)]

    def _gradient_type(self, library: Library, x: Array, shape: Shape | None, wide: DType) -> DType:
        """The input's own type, unless the gradient is still to be summed."""
        kind = library.argument(x)[1]
        if isinstance(kind, Spec) and shape == self.request.shape and kind.dtype.kind == wide.kind:
            return kind.dtype
        return wide

    def _gates(self, ops: Calculus, at: Point) -> Array:
        return (
            at.values[0] if self._has_terms else ops.cast(at.values[0], self.request.operator.dtype)
        )

    def _factors(self, ops: Calculus, gates: Array, like: Array) -> Array:
        linear, gates = self._linear, ops.array(gates, like)
        return ops.apply(_Exponential(linear.gate_type), gates)[0] if linear.log_gates else gates

    def _slope(self, ops: Calculus, core: ScanRequest, at: Point) -> Array:
        """Of each state by its gate."""
        request = core._replace(exclusive=True, outputs=(self.state_type,), finals=())
        (before,) = RecurrenceRule.apply(ops, request, *at.values, at.initial, None, at.marks)
        if not self._linear.log_gates:
            return before
        return self._times(ops, before, self._factors(ops, at.values[0], before))

    def _times(self, ops: Calculus, a: Array, b: Array) -> Array:
        return ops.apply(_Product(self.state_type), a, b)[0]


@dataclass(frozen=True)
class _Product(Rule):
    """Unlike a library's product, it lets an unused inf spoil no derivative of any order."""

    dtype: DType
    needed_inputs = slice(None)

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        arguments = list(map(library.argument, inputs))
        return (elementwise.apply(AbsorbingProduct(self.dtype), self.dtype, arguments),)

    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        return [
            sum_to(ops, ops.apply(self, other, *cotangents)[0], tuple(own.shape), self.dtype)
            for own, other in (inputs, inputs[::-1])
        ]

    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        pairs = zip(inputs[::-1], tangents, strict=True)
        first, *rest = (ops.apply(self, other, d)[0] for other, d in pairs if d is not None)
        return (sum(rest, first),)

    def batch(self, ops: Calculus, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(self, *ops.aligned(inputs))


@dataclass(frozen=True)
class _Exponential(Rule):
    dtype: DType
    needs_outputs = True

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        argument = library.argument(inputs[0])
        return (elementwise.apply(Exponential(self.dtype), self.dtype, [argument]),)

    def vjp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        return ops.apply(_Product(self.dtype), *outputs, *cotangents)

    def jvp(self, ops: Calculus, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return ops.apply(_Product(self.dtype), *outputs, *tangents)

    def batch(self, ops: Calculus, size: int, inputs: Arrays) -> Arrays:
        return ops.apply(self, *inputs)
