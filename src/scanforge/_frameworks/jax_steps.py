"""A rule as one operation of a JAX program: its results' types, and its custom call."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from scanforge._derivatives.rule import Arrays, Frame, Rule
from scanforge._dtypes import BY_NAME
from scanforge._engine.arrays import ANY_GPU, CACHE_SIZE, META, Array, Device, Scalar
from scanforge._engine.rehearsal import Buffer, Script, rehearse
from scanforge._engine.scalars import numpy_dtype
from scanforge._frameworks import jax_exit, jax_ffi
from scanforge._layout import Shape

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
        if platform == "cpu":
            jax_exit.finish_programs_at_exit()
        script = self._call(arrays).needs(KINDS[platform])
        types = [jax.ShapeDtypeStruct(shape, numpy_dtype(dtype)) for shape, dtype in script.results]
        types += [jax.ShapeDtypeStruct((size,), np.uint8) for size in script.spares]
        key = np.uint64(self.key(arrays))
        return tuple(
            jax.ffi.ffi_call(jax_ffi.TARGET, types)(*arrays, key=key)[: len(script.results)]
        )

    def _call(self, arrays: Arrays) -> _Call:
        buffers = (Buffer(tuple(x.shape), BY_NAME[x.dtype.name]) for x in arrays)
        return _Call(self.rule, tuple(self.filled(buffers)), self.wide)


@dataclass(frozen=True)
class _Call:
    rule: Rule
    operands: Sequence[Buffer | Scalar | None]
    wide: bool

    def needs(self, kind: str) -> Script:
        """A script that only tells the buffers. A GPU is chosen when the program runs."""
        return self._rehearse(Device(kind, ANY_GPU if kind in ("cuda", "hip") else 0))

    def script(self, device: Device) -> Script:
        script = self._rehearse(device)
        if script.spares != self.needs(device.kind).spares:
            raise AssertionError(f"{device} needs other working memory than XLA was asked for")
        return script

    def _rehearse(self, device: Device) -> Script:
        return rehearse(self.rule.run, self.operands, device, wide=self.wide)


@functools.lru_cache(CACHE_SIZE)
def _results(call: _Call) -> tuple[Buffer, ...]:
    return call.needs(META.kind).results
