"""JAX, compiled ahead of time."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from scanforge._bench.cases import Array, Case
from scanforge._bench.contenders.base import Contender, Implementation, sum_type
from scanforge._bench.contenders.ours import public_call
from scanforge._bench.contenders.recipes import is_segmented_exclusive_sum, refuse_indices, spell
from scanforge._bench.devices.base import Call, Device, Stopwatch
from scanforge._bench.steps.lax import in_lax


class Jax(Contender):
    def __init__(self, device: Device):
        super().__init__(device)
        self._on_gpu = device.name != "cpu"
        self._programs: dict[Case, Implementation] = {}
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        jax.config.update("jax_enable_x64", True)
        if not self._on_gpu:
            jax.config.update("jax_platforms", "cpu")
        elif jax.default_backend() == "cpu":
            raise NotImplementedError("installed without GPU support")

    def bind(self, case: Case, inputs: Sequence[Array]) -> Call:
        return functools.partial(self._compiled(case, inputs), *map(self.adopt, inputs))

    def _compiled(self, case: Case, inputs: Sequence[Array]) -> Implementation:
        function, shapes = self.implementation(case), [tuple(x.shape) for x in inputs]

        # Arrays cross flat, so that JAX cannot infer an unusual layout from their strides.
        def on_flat(*arrays: Array) -> Array:
            return function(*map(jnp.reshape, arrays, shapes))

        if case not in self._programs:
            flat = (
                jax.ShapeDtypeStruct((math.prod(x.shape),), str(x.dtype).removeprefix("torch."))
                for x in inputs
            )
            self._programs[case] = jax.jit(on_flat).lower(*flat).compile()
        return self._programs[case]

    def implement(self, case: Case) -> Implementation:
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
        if isinstance(result, tuple):
            return tuple(map(self.hand_back, result))
        result.block_until_ready()
        return self.device.xp.from_dlpack(result) if self._on_gpu else np.asarray(result)

    def prepare(self, case: Case, inputs: Sequence[Array]) -> None:
        # Without a run, because JAX never returns the memory that it would take.
        self._compiled(case, inputs)
        if self._on_gpu:
            _compute_stream()

    def stopwatch(self, call: Call) -> Stopwatch:
        if not self._on_gpu:
            return self.device.stopwatch(lambda: jax.block_until_ready(call()))
        self.device.wait()
        cuda = self.device.xp.cuda
        stopwatch, stream = self.device.stopwatch(call), cuda.ExternalStream(_compute_stream())

        def on_its_stream() -> float:
            with cuda.stream(stream):
                return stopwatch()

        return on_its_stream

    def finish(self, result: Array) -> None:
        result.block_until_ready()

    def peak_bytes(self, call: Call) -> None:
        """Its allocator is its own."""


@functools.cache
def _compute_stream() -> int:
    """The stream on which JAX queues all its work, so that the same events can time it."""
    streams: list[int] = []

    def note(context: Any, out: Array) -> None:
        streams.append(context.stream)

    jax.jit(buffer_callback(note, jax.ShapeDtypeStruct((1,), jnp.int32)))().block_until_ready()
    return streams[0]


class ScanforgeOnJax(Jax):
    def implement(self, case: Case) -> Implementation:
        return public_call(case)


class JaxLoop(Jax):
    """The recurrence as a compiled loop over time, which on a CPU can beat the parallel form."""

    def implement(self, case: Case) -> Implementation:
        if case.model:
            return in_lax(case)
        if case.function != "linear_recurrence" or case.marks or self._on_gpu:
            raise NotImplementedError("only recurrences, on a CPU")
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
