"""Compiles a kernel's source with Triton, which is imported only when the disk cache misses."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import linecache
import struct
import threading
from typing import Any, NamedTuple

from scanforge._backends import disk_cache
from scanforge._backends.gpu.source import Kernel

_HEADER = struct.Struct("<II")
# Each rounding is one that the source spells out, or kernels for two layouts could disagree.
# The overflow checks would be built only to be dropped again.
_OPTIONS = {"enable_fp_fusion": False, "num_stages": 1, "sanitize_overflow": False}
_knobs_lock = threading.Lock()


class Target(NamedTuple):
    """As in Triton: ("cuda", 90, 32) or ("hip", "gfx942", 64)."""

    backend: str
    architecture: int | str
    warp_size: int


class Binary(NamedTuple):
    image: bytes
    threads: int
    shared_bytes: int


def compile_kernel(kernel: Kernel, target: Target) -> Binary:
    def build() -> bytes:
        compiled = compile_with_triton(kernel, target)
        threads = compiled.metadata.num_warps * target.warp_size
        image: bytes = compiled.asm["cubin" if target.backend == "cuda" else "hsaco"]
        return _HEADER.pack(threads, compiled.metadata.shared) + image

    described = (
        triton_version(),
        target,
        _OPTIONS,
        kernel.warps,
        kernel.registers,
        kernel.signature,
        kernel.text,
    )
    payload = disk_cache.cached(repr(described), build)
    return Binary(payload[_HEADER.size :], *_HEADER.unpack_from(payload))


def compile_with_triton(kernel: Kernel, target: Target) -> Any:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    source = ASTSource(triton.JITFunction(define(kernel)), dict(kernel.signature))
    options = _OPTIONS | {"num_warps": kernel.warps, "maxnreg": kernel.registers}
    # Lines of a source that is in no file would cost a sixth of the time and most of the bytes.
    with _knobs_lock, triton.knobs.compilation.scope():
        triton.knobs.compilation.disable_line_info = True
        compiled = triton.compile(source, target=GPUTarget(*target), options=options)
    # The driver passes null for the scratch arguments that Triton appends.
    assert not getattr(compiled.metadata, "global_scratch_size", 0)
    return compiled


def define(kernel: Kernel) -> Any:
    """The kernel as a Python function whose source Triton can look up."""
    import triton.language

    filename = f"<scanforge kernel {hashlib.sha256(kernel.text.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(kernel.text), None, kernel.text.splitlines(True), filename)
    namespace: dict[str, Any] = {"tl": triton.language, "__name__": __name__}
    exec(compile(kernel.text, filename, "exec"), namespace)
    return namespace["kernel"]


@functools.cache
def triton_version() -> str:
    """Read from its source: an import would take longer than all else in a cached first call."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        raise ImportError("scanforge needs Triton for arrays on a GPU: pip install 'triton>=3.6'")
    with open(spec.origin, encoding="utf-8") as file:
        return "".join(line for line in file if line.startswith("__version__"))
