"""A rule as one operation of a JAX program: its results' types, and its custom call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from scanforge._backends import plans
from scanforge._derivatives.rule import Arrays, Frame, Rule
from scanforge._dtypes import BY_NAME
from scanforge._engine.arrays import ANY_GPU, CACHE_SIZE, CPU, META, Array, Device, Scalar
from scanforge._engine.rehearsal import Buffer, Plan, rehearse
from scanforge._engine.scalars import numpy_dtype
from scanforge._layout import Shape
from scanforge._libraries.jax import ffi as jax_ffi

# Our kind of device for each of JAX's platforms.
KINDS = {"cpu": "cpu", "cuda": "cuda", "rocm": "hip"}


@dataclass(frozen=True)
class Step:
    """A rule, and its operands: Scalars and None as they are, and `...` for each array."""

    rule: Rule
    operands: tuple[Any, ...]
    # Whether JAX had 64-bit types.
    wide: bool

    def __str__(self) -> str:
        return type(self.rule).__name__

    @property
    def places(self) -> list[int]:
        """Of the arrays among the operands."""
        return [place for place, operand in enumerate(self.operands) if operand is ...]

    def filled(self, arrays: Iterable[Any], *, scalars: bool = True) -> list[Any]:
        """The operands, with these in the arrays' places. Unless `scalars`, the rest is None."""
        given = iter(arrays)
        return [next(given) if x is ... else x if scalars else None for x in self.operands]

    def frame(self, arrays: Arrays) -> Frame | None:
        return self.rule.frame(self.filled((x.shape for x in arrays), scalars=False))

    def within(self, shape: Shape) -> Step:
        return replace(self, rule=self.rule.within(shape))

    def results(self, arrays: Arrays) -> tuple[Buffer, ...]:
        return _results(self._call(arrays))

    def key(self, arrays: Arrays) -> int:
        return jax_ffi.key_of(self._call(arrays))

    def launch(self, platform: str, *arrays: Array) -> Arrays:
        """The custom call. XLA owns its working memory too, as further results."""
        plan = _prepared(self._call(arrays), platform)
        dtypes = [numpy_dtype(dtype) for _, dtype in plan.results]
        types = [
            jax.ShapeDtypeStruct(shape, np.uint8 if _is_packed(dtype) else dtype)
            for (shape, _), dtype in zip(plan.results, dtypes, strict=True)
        ]
        types += [jax.ShapeDtypeStruct((size,), np.uint8) for size in plan.spares]
        key = np.uint64(self.key(arrays))
        results = jax.ffi.ffi_call(jax_ffi.TARGET, types)(*map(_unpacked, arrays), key=key)
        return tuple(map(_packed, results, dtypes))

    def _call(self, arrays: Arrays) -> _Call:
        buffers = (Buffer(tuple(x.shape), BY_NAME[x.dtype.name]) for x in arrays)
        return _Call(self.rule, tuple(self.filled(buffers)), self.wide)


def _is_packed(dtype: Any) -> bool:
    """XLA may keep two of these in a byte, where a kernel expects one."""
    return bool(dtype == jax.numpy.float4_e2m1fn)


def _unpacked(array: Array) -> Array:
    return array.view(jax.numpy.uint4).astype(np.uint8) if _is_packed(array.dtype) else array


def _packed(array: Array, dtype: Any) -> Array:
    return array.astype(jax.numpy.uint4).view(dtype) if _is_packed(dtype) else array


@dataclass(frozen=True)
class _Call:
    rule: Rule
    operands: Sequence[Buffer | Scalar | None]
    wide: bool

    def plan(self, device: Device) -> Plan:
        return rehearse(self.rule.run, self.operands, device, wide=self.wide)


@functools.lru_cache(CACHE_SIZE)
def _results(call: _Call) -> tuple[Buffer, ...]:
    return call.plan(META).results


@functools.cache
def _prepared(call: _Call, platform: str) -> Plan:
    """Gives the handler a plan for each device that XLA may choose. All have these buffers."""
    key = jax_ffi.key_of(call)
    if platform == "cpu":
        plan = call.plan(CPU)
        jax_ffi.install(key, CPU, plan.steps)
        return plan
    needs, devices = call.plan(Device(KINDS[platform], ANY_GPU)), _gpus(platform)
    errors: dict[Device, Exception] = {}
    for device in devices:
        try:
            plan = call.plan(device)
        except (RuntimeError, MemoryError) as error:  # the program may never run on this one
            errors[device] = error
            continue
        assert plan.spares == needs.spares
        jax_ffi.install(key, device, plan.steps)
    for device, reason in errors.items():
        if len(errors) == len(devices):
            raise reason
        jax_ffi.install(key, device, [(plans.failure(str(reason)), ())])
    return needs


def _gpus(platform: str) -> list[Device]:
    try:
        return [
            Device(KINDS[platform], gpu.local_hardware_id)
            for gpu in jax.local_devices(backend=platform)
        ]
    except RuntimeError:  # lowered for a platform that this machine lacks
        return []
