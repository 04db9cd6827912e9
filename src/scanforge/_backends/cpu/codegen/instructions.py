"""Single instructions that replace portable functions where the processor has them."""

from __future__ import annotations

from scanforge._backends.cpu.codegen.vectors import VectorFunction
from scanforge._backends.cpu.target import Target
from scanforge._dtypes import FLOAT32, UINT16
from scanforge._expr import conversions
from scanforge._expr.graph import Value, intrinsic
from scanforge._expr.overrides import Overrides


def overrides(target: Target) -> Overrides:
    if not target.converts_float16:
        return {}
    return {conversions.from_float16: _from_float16, conversions.to_float16: _to_float16}


def _from_float16(bits: Value) -> Value:
    def write(code: VectorFunction, name: str) -> str:
        halves = f"<{code.width} x half>"
        name = code.assign(f"bitcast {code.vector(UINT16)} {name} to {halves}")
        return code.assign(f"fpext {halves} {name} to {code.vector(FLOAT32)}")

    return intrinsic(write, FLOAT32, bits)


def _to_float16(x: Value) -> Value:
    def write(code: VectorFunction, name: str) -> str:
        halves = f"<{code.width} x half>"
        name = code.assign(f"fptrunc {code.vector(FLOAT32)} {name} to {halves}")
        return code.assign(f"bitcast {halves} {name} to {code.vector(UINT16)}")

    return intrinsic(write, UINT16, x)
