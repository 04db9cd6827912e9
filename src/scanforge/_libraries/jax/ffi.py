"""Gives XLA our custom call, and its handler the plans.

JAX's Python callbacks would be lost when XLA partitions a program, and keep it out of JAX's
compilation cache.
"""

from __future__ import annotations

import ctypes
import hashlib
import struct
from collections.abc import Hashable, Mapping, Sequence

import jax

from scanforge import _first_use
from scanforge._backends import plans
from scanforge._backends.cpu import target
from scanforge._backends.cpu.runtime import compiler
from scanforge._backends.cpu.runtime.publishing import publish
from scanforge._backends.cpu.runtime.system import kept
from scanforge._engine.arrays import Device
from scanforge._libraries.jax import handler as jax_handler

TARGET = "scanforge"
_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA", "hip": "ROCM"}
_NO_PLAN = b"this program was built by another process; build it in this one"

_calls: dict[int, Hashable] = {}


def key_of(call: Hashable) -> int:
    """The custom call's one attribute. Equal in every process, so that programs can be cached."""
    key = int.from_bytes(hashlib.sha256(repr(call).encode()).digest()[:7], "little")
    while _calls.setdefault(key, call) != call:
        key += 1
    return key


def install(key: int, device: Device, steps: Sequence[plans.Placed]) -> None:
    """For good: XLA does not tell when a program is gone."""
    kind = jax_handler.KINDS.index(device.kind)
    plan = kept(plans.packed(steps))
    node = kept(struct.pack("5Q", *jax_handler.Node(0, key, kind, device.number, plan)))
    with _first_use.lock:
        # At the end of its bucket, so that no running call comes across a node that is not whole.
        link = ctypes.c_uint64.from_address(jax_handler.bucket_address(_table(), key))
        while link.value:
            link = ctypes.c_uint64.from_address(link.value)
        publish(ctypes.addressof(link), node)


@_first_use.once
def handlers() -> Mapping[str, int]:
    """The addresses of the native functions, which XLA knows from now on."""
    functions = compiler.load(jax_handler.build(target.host()))
    for kind, platform in _PLATFORMS.items():
        handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(functions[kind])
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=platform)
    return functions


@_first_use.once
def _table() -> int:
    table: int = ctypes.CFUNCTYPE(ctypes.c_uint64)(handlers()["table"])()
    head = struct.pack("2Q", *jax_handler.Table(kept(b"scanforge: "), kept(_NO_PLAN)))
    ctypes.memmove(table, head, len(head))
    return table
