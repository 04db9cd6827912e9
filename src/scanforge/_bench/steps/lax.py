"""The examples in JAX, with `lax.scan` in the place of `sf.scan`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from scanforge._bench.cases import Array, Case
from scanforge._bench.steps import models
from scanforge._bench.steps.models import Function


def in_lax(case: Case) -> Function:
    forward = models.in_loop(case, _scan, jnp.cumsum)

    def forward_and_backward(*arrays: Array) -> Array:
        *arguments, cotangent = arrays
        places = models.learned(case, len(arguments))

        def of_learned(*learned: Array) -> Array:
            changed = dict(zip(places, learned, strict=True))
            return forward(*(changed.get(*numbered) for numbered in enumerate(arguments)))

        result, pull_back = jax.vjp(of_learned, *(arguments[place] for place in places))
        return result, *pull_back(cotangent)

    return forward_and_backward if case.method == "gradient" else forward


def _scan(
    step: Function, initial: Any, xs: Any, axis: int, *, reverse: bool = False, offsets: Any = None
) -> tuple[Any, Any]:
    """Like `sf.scan`, it computes in float32. With `offsets`, the state is the last segment's."""
    xs = jax.tree.map(lambda x: jnp.moveaxis(x, axis, 0), xs)
    first = jax.tree.leaves(xs)[0]
    starts = None if offsets is None else jnp.zeros(len(first), bool).at[offsets].set(True)

    def widened(arrays: Any) -> Any:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), arrays)

    def stored(y: Array) -> Array:
        return y.astype(first.dtype) if y.dtype == jnp.float32 else y

    def body(state: Any, now: Any) -> tuple[Any, Any]:
        x, is_start = now
        if is_start is not None:
            state = jax.tree.map(lambda new, old: jnp.where(is_start, new, old), initial, state)
        state, y = step(state, widened(x))
        return state, jax.tree.map(stored, y)

    # `lax.scan` wants the state in its full shape from the start.
    initial = widened(initial)
    grown, _ = jax.eval_shape(step, initial, widened(jax.tree.map(lambda x: x[0], xs)))
    state = jax.tree.map(lambda x, like: jnp.broadcast_to(x, like.shape), initial, grown)
    state, ys = jax.lax.scan(body, state, (xs, starts), reverse=reverse)
    return state, jax.tree.map(lambda y: jnp.moveaxis(y, 0, axis), ys)
