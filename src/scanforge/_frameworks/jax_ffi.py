"""Lets XLA run scripts on its own buffers and stream, through its C interface for custom calls.

JAX's Python callbacks would be lost when XLA partitions a program, and keep it out of JAX's
compilation cache. The structures are those of `xla/ffi/api/c_api.h`, up to the last field in use.
"""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, Protocol

import jax

from scanforge._engine.arrays import CPU, Device
from scanforge._engine.rehearsal import Script

TARGET = "scanforge"
_VERSION = 0, 3
_METADATA_EXTENSION = 1
_INTERNAL_ERROR = 13


class Call(Protocol):
    def script(self, device: Device) -> Script: ...


_calls: dict[int, Call] = {}
_scripts: dict[tuple[int, Device], Script] = {}


def key_of(call: Call) -> int:
    """The custom call's one attribute. Equal in every process, so that programs can be cached."""
    key = int.from_bytes(hashlib.sha256(repr(call).encode()).digest()[:7], "little")
    while _calls.setdefault(key, call) != call:
        key += 1
    return key


def _structure(**fields: Any) -> Any:
    header = {"struct_size": c_size_t, "extension": c_void_p}
    return type("Structure", (ctypes.Structure,), {"_fields_": list((header | fields).items())})


class _Scalar(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("value", POINTER(c_uint64)))


_Service = ctypes.PYFUNCTYPE(c_void_p, c_void_p)  # returns an error, or null
_Version = _structure(major=c_int, minor=c_int)
_Api = _structure(
    version=_Version,
    internal=c_void_p,
    create_error=_Service,
    before_stream=c_void_p * 3,
    get_stream=_Service,
    before_device=c_void_p * 12,
    get_device=_Service,
)
_Buffer = _structure(dtype=c_int, data=c_size_t)
_Buffers = _structure(size=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _structure(
    size=c_int64, types=c_void_p, names=c_void_p, items=POINTER(POINTER(_Scalar))
)
_Frame = _structure(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    inputs=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)
_StreamQuery = _structure(context=c_void_p, stream=c_size_t)
_DeviceQuery = _structure(context=c_void_p, number=c_int)
_NewError = _structure(message=c_char_p, code=c_int)


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


class _Extension(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("type", c_int),
        ("next", c_void_p),
        ("metadata", POINTER(_Metadata)),
    )


def _play(frame: Any, device: Device, stream: int) -> None:
    key = frame.attributes.items[0][0].value[0]
    script = _scripts.get((key, device))
    if script is None:
        if key not in _calls:
            raise LookupError("this program was built by another process; build it in this one")
        script = _scripts[key, device] = _calls[key].script(device)
    addresses = [0]
    for buffers in (frame.inputs, frame.results):
        addresses += [buffer[0].data for buffer in buffers.items[: buffers.size]]
    script.play(addresses, stream)


_libc = ctypes.PyDLL(None)
_FloatModes = ctypes.c_uint64 * 16  # larger than any `fenv_t`
_usual_modes = _FloatModes()
_libc.fegetenv(_usual_modes)


def _on_cpu(frame: Any) -> None:
    """XLA's threads flush subnormals. Kernels must not, nor the workers that they may start."""
    modes = _FloatModes()
    _libc.fegetenv(modes)
    _libc.fesetenv(_usual_modes)
    try:
        _play(frame, CPU, 0)
    finally:
        _libc.fesetenv(modes)


def _on_gpu(kind: str) -> Callable[[Any], int | None]:
    def execute(frame: Any) -> int | None:
        api, context = frame.api[0], frame.context
        device = _DeviceQuery(ctypes.sizeof(_DeviceQuery), None, context)
        stream = _StreamQuery(ctypes.sizeof(_StreamQuery), None, context)
        error: int | None = api.get_device(byref(device)) or api.get_stream(byref(stream))
        if not error:
            _play(frame, Device(kind, device.number), stream.stream)
        return error

    return execute


def _handler(execute: Callable[[Any], int | None]) -> Any:
    def handle(address: int) -> int | None:
        frame = _Frame.from_address(address)
        try:
            if frame.extension:
                extension = _Extension.from_address(frame.extension)
                if extension.type == _METADATA_EXTENSION:
                    metadata = extension.metadata[0]
                    metadata.version = _Version(ctypes.sizeof(_Version), None, *_VERSION)
                    metadata.traits = 0  # not for command buffers: a first launch loads modules
                    return None
            return execute(frame)
        except BaseException as error:  # nothing may unwind into XLA
            message = f"scanforge: {type(error).__name__}: {error}".encode(errors="replace")
            details = _NewError(ctypes.sizeof(_NewError), None, message, _INTERNAL_ERROR)
            created: int = frame.api[0].create_error(byref(details))
            return created

    return ctypes.CFUNCTYPE(c_void_p, c_void_p)(handle)


_HANDLERS = {
    "cpu": _handler(_on_cpu),
    "CUDA": _handler(_on_gpu("cuda")),
    "ROCM": _handler(_on_gpu("hip")),
}
for _platform, _function in _HANDLERS.items():
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_function), platform=_platform)
