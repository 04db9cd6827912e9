"""CuPy arrays as a target."""

import cupy
import numpy as np
import pytest
from targets import Target, _replica


class CuPyTarget(Target):
    name = "cupy-cuda"

    def array(self, values, *, writable=False):
        if values.ctypes.data % values.itemsize or not values.dtype.isnative:
            pytest.skip("CuPy has no unaligned or byte-swapped arrays")
        buffer, offset = _replica(values)
        memory = cupy.asarray(buffer).data + offset
        return cupy.ndarray(values.shape, values.dtype, memory, values.strides)

    def numpy(self, array):
        assert isinstance(array, cupy.ndarray)
        if not array.size:
            return np.empty(array.shape, array.dtype)
        # As bytes, since CuPy has no kernels for some of the types.
        spans = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
        before = -sum(span for span in spans if span < 0)
        size = before + sum(span for span in spans if span > 0) + array.itemsize
        buffer = cupy.ndarray(size, np.uint8, array.data - before).get()
        return np.ndarray(array.shape, array.dtype, buffer, before, array.strides)

    def dtype(self, name):
        return np.dtype(name)

    def strides(self, array):
        return tuple(stride // array.itemsize for stride in array.strides)


def targets(name):
    yield CuPyTarget()
