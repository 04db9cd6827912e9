"""Paddle on the CPU, as a target."""

import warnings

import numpy as np
import pytest
from targets import Target, _replica

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "No ccache found")
    import paddle

    # Any test's program, with no call of ours in it, could otherwise crash a later test's.
    import scanforge._libraries.paddle.stale_values  # noqa: F401

_view = paddle._C_ops.view_dtype


class PaddleTarget(Target):
    """Data moves as plain integers, since Paddle has few operations on some of its types."""

    name = "paddle"

    def array(self, values, *, writable=False):
        dtype = self.dtype(values.dtype.name)
        is_aligned = values.flags.aligned and not any(s % values.itemsize for s in values.strides)
        if not (is_aligned and values.dtype.isnative) or values.ndim > 9:
            pytest.skip("Paddle cannot hold this layout")
        buffer, offset = _replica(values)
        carrier = values.dtype if values.dtype.kind == "c" else f"int{8 * values.itemsize}"
        flat = paddle.to_tensor(buffer.view(carrier))
        strides = [stride // values.itemsize for stride in values.strides]
        return _view(flat.as_strided(list(values.shape), strides, offset), dtype)

    def variable(self, values):
        """A leaf that records its gradient."""
        leaf = self.array(values.copy())
        leaf.stop_gradient = False
        return leaf

    def gradient(self, function, x, cotangent=None):
        """By reverse mode, of the sum of the results unless a cotangent is given."""
        leaf = self.variable(x)
        y = function(leaf)
        cotangent = np.ones_like(self.numpy(y)) if cotangent is None else cotangent
        try:
            return self.numpy(paddle.grad(y, leaf, self.array(cotangent))[0])
        except OSError as error:  # which Paddle makes of whatever a backward pass raises
            raise RuntimeError(str(error)) from error

    def numpy(self, array):
        assert isinstance(array, paddle.Tensor)
        assert array.place.is_cpu_place()
        return array.numpy().view(array.dtype.name.lower())

    def dtype(self, name):
        if "fnuz" in name:
            pytest.skip(f"Paddle has no {name}")
        return getattr(paddle.dtype, name.upper())

    def strides(self, array):
        return tuple(array.strides)


def targets(name):
    yield PaddleTarget()
