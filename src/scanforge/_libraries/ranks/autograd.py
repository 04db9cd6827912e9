"""Derivatives across ranks. The usual rules are made of scans, and here those span the ranks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from scanforge._derivatives.logcumsumexp import Mean, Share
from scanforge._derivatives.rule import ArrayOps, Arrays, Fused, Rule
from scanforge._derivatives.scan import ScanRule
from scanforge._derivatives.walk import WalkRule
from scanforge._engine import scan as engine
from scanforge._engine.arrays import Array, Library, Scalar
from scanforge._engine.blocks import Block
from scanforge._engine.scalars import to_scalar
from scanforge._engine.scan_plan import ScanRequest
from scanforge._libraries.ranks.relay import Carries, Relay
from scanforge._libraries.torch.adapter import TORCH
from scanforge._libraries.torch.autograd import TorchArrayOps
from scanforge._operators.cumprod import ScaledOperator
from scanforge._operators.extremes import Extreme, IndexedExtreme
from scanforge._operators.logcumsumexp import ExponentialOperator
from scanforge._operators.scan import ScanOperator
from scanforge._operators.softmax_weights import ScaledSum, WeightedMean, WeightedShare


class Known(NamedTuple):
    """Carries for which no collective is needed any more."""

    # Of the next scan in the call's direction.
    next: Carries | None = None
    # Of the scan with which its backward pass rebuilds the states.
    rebuilding: Carries | None = None


def rebuilding_operator(operator: ScanOperator) -> ScanOperator | None:
    """That of the rebuilding scan, if its states differ from the scan's own.

    PyTorch's backward pass runs on the conjugates of the inputs.
    """
    if isinstance(operator, ExponentialOperator):
        return ScaledSum(operator.dtype)
    if isinstance(operator, IndexedExtreme):
        return Extreme(operator.dtype, operator.highest)
    is_complex_product = isinstance(operator, ScaledOperator) and operator.dtype.kind == "complex"
    return operator if is_complex_product else None


def block_of(request: ScanRequest, values: Arrays, starts: Arrays, *limits: Array) -> Block:
    """`limits` are the mask and the marks."""
    mask, marks = (None if x is None else TORCH.argument(x) for x in limits)
    call = engine.restricted(request, list(map(TORCH.argument, values)), mask, marks)
    return Block(*call, [TORCH.argument(x) for x in starts if x is not None])


class ShardedArrayOps(TorchArrayOps):
    def __init__(self, relay: Relay, known: Known):
        super().__init__(TORCH)
        self._relay, self._known = relay, known

    def apply(self, rule: Rule, *inputs: Array) -> Arrays:
        if isinstance(rule, WalkRule):
            raise TypeError(
                "associative_scan has no gradient across ranks; detach its inputs, or use a scan "
                "that has one, such as distributed.linear_recurrence"
            )
        if isinstance(rule, ScanRule | Mean | Share):
            rule = _Sharded(rule, self._relay, self._known)
        return TORCH.ops.apply(rule, *inputs)

    def apply_fused(self, rule: Fused, *inputs: Array) -> Arrays:
        return rule.spelled_out(self, inputs)


@dataclass(frozen=True, eq=False)
class _Sharded(Rule):
    rule: ScanRule | Mean | Share
    relay: Relay
    known: Known

    @property
    def needed_inputs(self) -> slice:  # type: ignore[override]
        return self.rule.needed_inputs

    @property
    def needs_outputs(self) -> bool:  # type: ignore[override]
        return self.rule.needs_outputs

    def run(self, library: Library, inputs: Arrays) -> Arrays:
        rule = self.rule
        if isinstance(rule, Mean):
            return self._mean(rule, *inputs)
        if isinstance(rule, Share):
            return self._share(rule, *inputs)
        request, count = rule.request, len(rule.request.operator.input_types)
        block = block_of(request, inputs[:count], inputs[count:-2], *inputs[-2:])
        is_known = request.reverse == self.relay.reverse
        return self.relay.scan(block, self.known.next if is_known else None)

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        sharded = ShardedArrayOps(self.relay, Known(next=self.known.rebuilding))
        return self.rule.vjp(sharded, inputs, outputs, cotangents)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return self.rule.jvp(ShardedArrayOps(self.relay, Known()), inputs, outputs, tangents)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        raise TypeError("scanforge.distributed cannot run inside torch.func; use torch.autograd")

    def _mean(self, rule: Mean, x: Array, initial: Array, marks: Array, *v: Array) -> Arrays:
        operator = WeightedMean(rule.scan.operator.dtype)
        request = rule.scan._replace(operator=operator, finals=(operator.state_type,))
        tangent = to_scalar(0, operator.state_type) if v[1] is None else v[1]
        starts = rule.initial_or_identity(initial), tangent
        return self.relay.scan(block_of(request, (x, v[0]), starts, None, marks))

    def _share(self, rule: Share, x: Array, initial: Array, marks: Array, *g: Array) -> Arrays:
        scan, (on_values, on_final) = rule.scan, g
        dtype, state_type = scan.operator.dtype, scan.operator.state_type
        sums = (state_type.part, state_type)
        outward = scan._replace(
            operator=ScaledSum(dtype), outputs=sums, finals=() if on_final is None else sums
        )
        starts = [] if initial is on_final is None else [rule.initial_or_identity(initial)]
        block = block_of(outward, (x,), starts, None, marks)
        top, total, *finals = self.relay.scan(block, self.known.next)
        back = scan._replace(
            operator=WeightedShare(dtype),
            reverse=not scan.reverse,
            finals=() if initial is None or isinstance(initial, Scalar) else (state_type,),
        )
        starts += [*finals, on_final]
        return self.relay.scan(block_of(back, (top, total, x, on_values), starts, None, marks))
