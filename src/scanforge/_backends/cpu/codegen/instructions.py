"""Replacements for portable functions, where a processor has a better way."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scanforge._backends.cpu.codegen import functions
from scanforge._backends.cpu.target import SSE2, Target
from scanforge._dtypes import FLOAT32, UINT16, UINT32
from scanforge._expr import activations, conversions
from scanforge._expr.composite import Instructions
from scanforge._expr.graph import Value, intrinsic, isnan, where

if TYPE_CHECKING:
    from scanforge._backends.cpu.codegen.vectors import VectorFunction


def for_target(target: Target) -> Instructions:
    float16: Instructions = {
        conversions.from_float16: _from_float16,
        conversions.to_float16: _to_float16,
    }
    return {
        **functions.for_target(target),
        conversions.to_bfloat16: _to_bfloat16,
        **(float16 if target.converts_float16 else {}),
        **({} if target is SSE2 else {activations.floor: _floor}),
    }


def _floor(x: Value) -> Value:
    def write(code: VectorFunction, name: str) -> str:
        type = code.vector(x.type)
        return code.intrinsic(type, f"floor.v{code.width}f{x.type.bits}", f"{type} {name}")

    return intrinsic(write, x.type, x)


def _to_bfloat16(x: Value) -> Value:
    """NaN is replaced before rounding, or LLVM would narrow its mask too: slow on AVX2."""
    bits = where(isnan(x), conversions.NAN32, x.bitcast(UINT32))
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).cast(UINT16)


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
