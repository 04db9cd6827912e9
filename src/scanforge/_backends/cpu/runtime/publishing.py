"""Hands new records to native code that may be running."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from scanforge._backends.cpu import target
from scanforge._backends.cpu.codegen import atomics
from scanforge._backends.cpu.codegen.ir import Function, Module
from scanforge._backends.cpu.runtime import compiler
from scanforge._first_use import once


def publish(place: int, record: int) -> None:
    """Stores the record's address. On Arm, a plain store could be seen before the record is."""
    _release()(place, record)


@once
def _release() -> Callable[[int, int], None]:
    module = Module(target.host())
    atomics.release(*Function(module, "release", 2).arguments)
    form = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
    return form(compiler.load(module)["release"])
