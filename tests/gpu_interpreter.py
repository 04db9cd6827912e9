"""Runs the GPU kernels on host memory, in Triton's interpreter."""

import contextlib
import ctypes
import os
from unittest import mock

import numpy as np

from scanforge._backends.gpu.backend import GpuBackend
from scanforge._backends.gpu.compiler import define
from scanforge._backends.gpu.dialects import PORTABLE
from scanforge._backends.gpu.routine import Runtime
from scanforge._engine import devices


class Interpreter(Runtime):
    dialect = PORTABLE

    def bind(self, kernel, programs, parameters):
        # Triton looks at this when it is imported, so a process either interprets or compiles.
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            import triton.language as tl
            from triton.runtime.interpreter import (
                InterpretedFunction,
                InterpreterBuilder,
                TensorHandle,
            )
            from triton.runtime.jit import JITFunction

        # If PyTorch's compiler imported Triton first, its library functions are not interpreted.
        JITFunction.__call__ = lambda own, *args, **options: InterpretedFunction(own.fn)(
            *args, **options
        )

        # Triton 3.9's own gives a comparison of two scalars the type of its operands.
        InterpreterBuilder.create_splat = lambda builder, type, scalar: TensorHandle(
            np.full(type.shape, scalar.data.reshape(-1)[0], scalar.data.dtype), scalar.dtype.scalar
        )

        function = InterpretedFunction(define(kernel))

        def typed(number, type):
            numpy_type, triton_type = (
                (np.int32, tl.int32) if type == "i32" else (np.int64, tl.int64)
            )
            data = np.array([number % 2**64], np.uint64).astype(numpy_type)
            return tl.tensor(TensorHandle(data, triton_type), triton_type)

        def run(words, stream):
            numbers = zip((*words, *parameters), kernel.signature, strict=True)
            with np.errstate(all="ignore"):
                function[(programs,)](*(typed(number, type) for number, (_, type) in numbers))

        return run

    def zeroing(self, size):
        return lambda words, stream: ctypes.memset(words[-1], 0, size)


@contextlib.contextmanager
def running_on(runtime):
    """Inside this block, arrays in host memory take the GPU back end with this runtime."""
    devices.forget_plans()
    try:
        with mock.patch.object(devices, "backend_for", lambda device: GpuBackend(runtime)):
            yield
    finally:
        devices.forget_plans()


def interpreting():
    return running_on(Interpreter())
