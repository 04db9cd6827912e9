"""The instruction sets that kernels are compiled for."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from scanforge import _platform

# Shuffles are cheap within this many bytes of a vector, on every instruction set.
PIECE_BYTES = 16


class Target(NamedTuple):
    """A family of processors. All of its members run the same code, and so give the same bits."""

    name: str
    architecture: str
    processor: str
    vector_bytes: int
    has_fma: bool
    converts_float16: bool
    required_features: tuple[str, ...] = ()

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def has_masks(self) -> bool:
        """Whether loading or storing any part of a vector is as fast as the whole."""
        return self.name == "avx512"

    def can_mask_loads(self, itemsize: int) -> bool:
        """Whether one instruction loads part of a vector of such elements."""
        return self.has_masks or (self.name == "avx2" and itemsize >= 4)


_AVX512_FEATURES = ("AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL")

AVX512 = Target("avx512", "x86_64", "x86-64-v4", 64, True, True, _AVX512_FEATURES)
AVX2 = Target("avx2", "x86_64", "x86-64-v3", 32, True, True, ("AVX2", "FMA3", "F16C"))
SSE2 = Target("sse2", "x86_64", "x86-64", 16, False, False)
NEON = Target("neon", "aarch64", "generic", 16, True, True)


def available() -> list[Target]:
    """What this machine can run, best first."""
    machine = _platform.MACHINE.lower()
    if machine in ("aarch64", "arm64"):
        return [NEON]
    if machine not in ("x86_64", "amd64"):
        raise RuntimeError(
            f"scanforge's CPU kernels need x86-64, or AArch64 on Linux or macOS, not {machine}"
        )
    return [t for t in (AVX512, AVX2, SSE2) if all(map(__cpu_features__.get, t.required_features))]


@functools.cache
def host() -> Target:
    targets = {target.name: target for target in available()}
    wanted = os.environ.get("SCANFORGE_CPU") or next(iter(targets))
    if wanted.lower() not in targets:
        raise ValueError(
            f"SCANFORGE_CPU is {wanted!r}, but on this processor it can only be "
            f"{' or '.join(map(repr, targets))}"
        )
    return targets[wanted.lower()]
