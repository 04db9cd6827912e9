"""JAX, compiled ahead of time."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Contender, Implementation, sum_type
from scanforge._bench.contenders.recipes import is_segmented_exclusive_sum, refuse_indices, spell
from scanforge._bench.devices.base import Call, Device, Stopwatch
from scanforge._bench.inputs import operands

# Few enough that JAX queues them all without waiting for the GPU.
_CALLS_PER_BATCH = 7
# Keeps a large GPU busy for a few milliseconds.
_DELAY_ELEMENTS = 2**30


class Jax(Contender):
    def __init__(self, device: Device):
        super().__init__(device)
        self._on_gpu = device.name != "cpu"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax.config.update("jax_enable_x64", True)
        if not self._on_gpu:
            jax.config.update("jax_platforms", "cpu")
        elif jax.default_backend() == "cpu":
            raise NotImplementedError("installed without GPU support")

    def implement(self, case: Case) -> Implementation:
        function, wanted = self._spell(case), operands(case)

        # Arrays cross flat, so that JAX cannot infer an unusual layout from their strides.
        def on_flat(*arrays: Array) -> Array:
            return function(*(x.reshape(o.shape) for x, o in zip(arrays, wanted, strict=True)))

        flat = [jax.ShapeDtypeStruct((math.prod(o.shape),), o.dtype.name) for o in wanted]
        compiled: Implementation = jax.jit(on_flat).lower(*flat).compile()
        return compiled

    def _spell(self, case: Case) -> Implementation:
        refuse_indices(case)
        if is_segmented_exclusive_sum(case):
            return lambda x, ids: jax.lax.associative_scan(_add_in_segment, (ids, x))[1] - x
        axis, reverse = case.axis or 0, case.keywords.get("reverse", False)

        def recurrence(a: Array, b: Array) -> Array:
            pairs = jnp.broadcast_to(a, b.shape), b
            return jax.lax.associative_scan(_compose, pairs, reverse, axis)[1]

        return spell(
            jnp,
            case,
            cumsum=lambda x: jax.lax.cumsum(x.astype(sum_type(case)), axis, reverse),
            cumprod=lambda x: jax.lax.cumprod(x.astype(sum_type(case)), axis, reverse),
            logcumsumexp=lambda x: jax.lax.cumlogsumexp(x, axis, reverse),
            cummax=lambda x: jax.lax.cummax(x, axis, reverse),
            cummin=lambda x: jax.lax.cummin(x, axis, reverse),
            linear_recurrence=recurrence,
        )

    def adopt(self, array: Array) -> Array:
        self.device.wait()
        flat = array.reshape(-1)
        return jnp.from_dlpack(flat) if self._on_gpu else jax.device_put(flat)

    def hand_back(self, result: Array) -> Array:
        result.block_until_ready()
        return self.device.xp.from_dlpack(result) if self._on_gpu else np.asarray(result)

    def prepare(self, case: Case, inputs: Sequence[Array]) -> None:
        # Without a run, because JAX never returns the memory that it would take.
        self.implementation(case)
        if self._on_gpu:
            self._delay()

    def stopwatch(self, call: Call) -> Stopwatch:
        if not self._on_gpu:
            return self.device.stopwatch(lambda: call().block_until_ready())
        self.device.wait()
        return functools.partial(self._seconds_on_own_stream, call)

    def _seconds_on_own_stream(self, call: Call) -> float:
        """Events cannot see JAX's stream, so a batch is queued behind a delay and timed from there.

        That leaves out launch time, as for the others. L2 is not flushed, which favours JAX.
        """
        delay = self._delay()
        last = _queue_batch(call)
        if delay.is_ready():  # the host did not get ahead, so the batch's start was missed
            last.block_until_ready()
            start = time.perf_counter()
            last = _queue_batch(call)
        else:
            delay.block_until_ready()
            start = time.perf_counter()
        last.block_until_ready()
        return (time.perf_counter() - start) / _CALLS_PER_BATCH

    @functools.cached_property
    def _delay(self) -> Call:
        def spin(scale: Array) -> Array:
            ramp = scale * jax.lax.iota(jnp.float32, _DELAY_ELEMENTS)
            return jnp.sin(jnp.cos(jnp.sin(ramp))).sum()

        return functools.partial(jax.jit(spin), jnp.float32(1 / _DELAY_ELEMENTS))


class JaxLoop(Jax):
    """The recurrence as a compiled loop over time, which on a CPU can beat the parallel form."""

    def _spell(self, case: Case) -> Implementation:
        if case.function != "linear_recurrence" or case.marks:
            raise NotImplementedError("only recurrences")
        axis, reverse = case.axis or 0, case.keywords.get("reverse", False)

        def loop(a: Array, b: Array) -> Array:
            terms = jnp.moveaxis(b, axis, 0)
            gates = None if case.variant else jnp.moveaxis(a, axis, 0)

            def step(state: Array, inputs: Array) -> Array:
                gate, term = inputs
                state = (a.squeeze() if gate is None else gate) * state + term
                return state, state

            _, states = jax.lax.scan(
                step, jnp.zeros_like(terms[0]), (gates, terms), reverse=reverse
            )
            return jnp.moveaxis(states, 0, axis)

        return loop


def _compose(earlier: Array, later: Array) -> Array:
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def _add_in_segment(earlier: Array, later: Array) -> Array:
    return later[0], jnp.where(earlier[0] == later[0], earlier[1] + later[1], later[1])


def _queue_batch(call: Call) -> Array:
    for _ in range(_CALLS_PER_BATCH - 1):
        call()
    return call()
