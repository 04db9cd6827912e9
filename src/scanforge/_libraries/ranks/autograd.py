"""Derivatives across ranks. The usual rules are made of scans, and here those span the ranks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from scanforge._derivatives.logcumsumexp import Mean, Share
from scanforge._derivatives.rule import ArrayOps, Arrays, Fused, Rule
from scanforge._derivatives.scan import ScanRule, scan_arguments
from scanforge._derivatives.walk import WalkRule
from scanforge._engine.arrays import Array, Library
from scanforge._engine.blocks import Block
from scanforge._engine.scan_plan import ScanRequest
from scanforge._libraries.ranks.relay import Carries, Relay
from scanforge._libraries.torch.adapter import TORCH
from scanforge._libraries.torch.autograd import TorchArrayOps
from scanforge._operators.cumprod import ScaledOperator
from scanforge._operators.extremes import Extreme, IndexedExtreme
from scanforge._operators.logcumsumexp import ExponentialOperator
from scanforge._operators.scan import ScanOperator
from scanforge._operators.softmax_weights import ScaledSum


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
    return Block(*scan_arguments(TORCH, request, values, starts, *limits))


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
        if isinstance(rule, Share):
            return self._share(rule, *inputs)
        block = Block(*rule.scan_arguments(library, inputs))
        is_known = isinstance(rule, ScanRule) and rule.request.reverse == self.relay.reverse
        return self.relay.scan(block, self.known.next if is_known else None)

    def vjp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, cotangents: Arrays) -> Arrays:
        sharded = ShardedArrayOps(self.relay, Known(next=self.known.rebuilding))
        return self.rule.vjp(sharded, inputs, outputs, cotangents)

    def jvp(self, ops: ArrayOps, inputs: Arrays, outputs: Arrays, tangents: Arrays) -> Arrays:
        return self.rule.jvp(ShardedArrayOps(self.relay, Known()), inputs, outputs, tangents)

    def batch(self, ops: ArrayOps, size: int, inputs: Arrays) -> Arrays:
        raise TypeError("scanforge.distributed cannot run inside torch.func; use torch.autograd")

    def _share(self, rule: Share, x: Array, initial: Array, marks: Array, *g: Array) -> Arrays:
        on_values, on_final = g
        outward, back, starts = rule.passes(initial, on_final)
        block = block_of(outward, (x,), starts, None, marks)
        top, total, *finals = self.relay.scan(block, self.known.next)
        starts += [*finals, on_final]
        return self.relay.scan(block_of(back, (top, total, x, on_values), starts, None, marks))
