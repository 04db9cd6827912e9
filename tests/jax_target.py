"""JAX with 64-bit types, as a target: call by call, or with each call under `jit`."""

import os

import jax
import numpy as np
import pytest
from targets import Target

# The other libraries' tests share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class JaxTarget(Target):
    is_mutable = has_strides = False

    def __init__(self, name):
        self.name = name
        self.device = jax.devices("cuda" if "cuda" in name else "cpu")[0]

    def array(self, values, *, writable=False):
        if writable:
            pytest.skip("JAX's arrays are immutable")
        return jax.device_put(values.astype(values.dtype.newbyteorder("="), "C"), self.device)

    def numpy(self, array):
        assert isinstance(array, jax.Array)
        assert array.devices() == {self.device}
        return np.asarray(array)

    def dtype(self, name):
        return np.dtype(name)

    def promoted(self, a, b, in_numpy, in_torch):
        return jax.numpy.result_type(a, b, float)

    def strides(self, array):
        pytest.skip("JAX's arrays have no strides")

    def gradient(self, function, x, cotangent=None):
        """By reverse mode, of the sum of the results unless a cotangent is given.

        Conjugated as in PyTorch, so that all targets agree.
        """

        def pulled(x, cotangent=None):
            y, pull = jax.vjp(function, x)
            return pull(jax.numpy.ones_like(y) if cotangent is None else cotangent)[0]

        return self.run(pulled, x, *[] if cotangent is None else [cotangent.conj()]).conj()

    def tangent(self, function, x, direction):
        """By forward mode."""
        return self.run(lambda x, dx: jax.jvp(function, (x,), (dx,))[1], x, direction)


class JitTarget(JaxTarget):
    """Every array among a call's arguments is traced."""

    def run(self, function, *args, **options):
        def compiled(*args, **options):
            given = dict(enumerate(args)) | options
            traced = [key for key, value in given.items() if isinstance(value, jax.Array)]

            def call(*arrays):
                values = given | dict(zip(traced, arrays, strict=True))
                return function(*[values.pop(i) for i in range(len(args))], **values)

            return jax.jit(call)(*map(given.get, traced))

        return super().run(compiled, *args, **options)


def targets(name):
    target = (JitTarget if name == "jax-jit" else JaxTarget)(name)
    with jax.enable_x64(True), jax.default_device(target.device):
        yield target
