"""Gives JAX our rules, as two primitives: a step, and the linear map that is its derivative.

The second stays whole for reverse mode, which then gets the rule's own fused transpose. Any other
transformation spells it out in steps.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jax._src.dispatch import prim_requires_devices_during_lowering
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from scanforge._derivatives.rule import ArrayOps, Arrays, Fused, Rule, Unbatched
from scanforge._dtypes import DType
from scanforge._engine.arrays import CACHE_SIZE, Array, Scalar
from scanforge._engine.scalars import converted, numpy_dtype, python_number, to_scalar
from scanforge._layout import Shape, resized
from scanforge._libraries.jax.sharding import Division, shared_context
from scanforge._libraries.jax.steps import KINDS, Step

_step_p, _tangent_p = Primitive("scanforge"), Primitive("scanforge_tangent")


def has_wide_types() -> bool:
    return bool(jax.enable_x64.value)


class JaxArrayOps(ArrayOps):
    compiles = True
    conjugates = False

    def __repr__(self) -> str:
        """As a jaxpr shows it."""
        return "jax"

    def records(self, *values: object) -> bool:
        return any(isinstance(x, jax.core.Tracer) and _is_inexact(x) for x in values)

    def traces(self, *values: object) -> bool:
        return True

    def is_on_cpu(self, array: Array) -> bool:
        """A guess, since a tracer has no device."""
        return bool(jax.default_backend() == "cpu")

    def apply(self, rule: Rule, *inputs: Array) -> Arrays:
        if isinstance(rule, Unbatched):
            return rule.run(self.library, inputs)
        step, arrays = self._step(rule, inputs, not _has_tracer(inputs))
        return _compiled(self, step)(*arrays.values())

    def prepared(self, rule: Rule, inputs: Arrays) -> Callable[..., Arrays]:
        step, arrays = self._step(rule, inputs, is_eager=True)
        numbers = {
            place: x if type(inputs[place]) is Scalar else None for place, x in arrays.items()
        }
        compiled = _compiled(self, step)

        def apply(*inputs: Array) -> Arrays:
            if _has_tracer(inputs):  # which has the key of an array
                return self.apply(rule, *inputs)
            return compiled(*[inputs[place] if x is None else x for place, x in numbers.items()])

        return apply

    def _step(self, rule: Rule, inputs: Arrays, is_eager: bool) -> tuple[Step, dict[int, Array]]:
        """With the arrays that it takes, by their places among the inputs."""
        inputs = [
            self._number(x, is_eager) if type(x) is Scalar and rule.takes_array(place) else x
            for place, x in enumerate(inputs)
        ]
        operands = tuple([x if x is None or type(x) is Scalar else ... for x in inputs])
        arrays = {place: x for place, x in enumerate(inputs) if operands[place] is ...}
        return Step(rule, operands, has_wide_types()), arrays

    def apply_fused(self, rule: Fused, *inputs: Array) -> Arrays:
        return self.apply(rule, *inputs)

    def compiled(self, function: Callable[..., Array]) -> Callable[..., Array]:
        return _jit(function)

    def array(self, value: Array | Scalar, like: Array) -> Array:
        return jnp.asarray(self._value(value)) if isinstance(value, Scalar) else value

    def reshape(self, array: Array, shape: Shape) -> Array:
        return array.reshape(shape)

    def broadcast(self, array: Array, shape: Shape) -> Array:
        return jnp.broadcast_to(array, shape)

    def cast(self, array: Array, dtype: DType) -> Array:
        return _cast(array, self._type(dtype))

    def concatenate(self, arrays: Arrays, axis: int) -> Array:
        shardings = (_sharding_beside(x, axis) for x in arrays)
        if sharding := max(filter(None, shardings), key=lambda s: any(s.spec), default=None):
            arrays = [jax.sharding.reshard(x, sharding) for x in arrays]
        return jnp.concatenate(arrays, axis)

    def gathered(self, array: Array, axis: int) -> Array:
        sharding = _sharding_beside(array, axis)
        return array if sharding is None else jax.sharding.reshard(array, sharding)

    def where(self, condition: Array, if_true: Array, if_false: Array | float) -> Array:
        return jnp.where(condition, if_true, if_false)

    def take(self, array: Array, indices: Array, axis: int) -> Array:
        taken = array.at[(slice(None),) * axis + (indices,)]
        return taken.get(mode="promise_in_bounds", out_sharding=_sharding_beside(array, axis))

    def place(self, array: Array, indices: Array, axis: int, length: int) -> Array:
        sharding = _sharding_beside(array, axis)
        zeros = jnp.zeros(resized(array.shape, axis, length), array.dtype, out_sharding=sharding)
        return zeros.at[(slice(None),) * axis + (indices,)].set(array, out_sharding=sharding)

    def _number(self, scalar: Scalar, is_eager: bool) -> Array | Scalar:
        """A Scalar is part of a program, so eager calls would compile one for each value."""
        value, dtype = self._value(scalar), self.library.available(scalar.dtype)
        if is_eager and 0 < abs(value.item()) < math.inf:
            return value
        return scalar if dtype is scalar.dtype else to_scalar(python_number(value[()]), dtype)

    def _value(self, scalar: Scalar) -> npt.NDArray[Any]:
        parts = np.array(scalar.words, numpy_dtype(scalar.dtype.part.unsigned))
        return converted(parts.view(numpy_dtype(scalar.dtype)), self._type(scalar.dtype)).reshape(
            ()
        )

    def _type(self, dtype: DType) -> Any:
        return numpy_dtype(self.library.available(dtype))


def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = "scanforge"
    compiled: Callable[..., Any] = jax.jit(function, inline=True)
    return compiled


@functools.lru_cache(CACHE_SIZE)
def _compiled(ops: ArrayOps, step: Step) -> Callable[..., Arrays]:
    def bind(*arrays: Array) -> Arrays:
        axes = frozenset().union(*(jax.typeof(x).manual_axis_type.varying for x in arrays))
        return tuple(_step_p.bind(*(_varying(x, axes) for x in arrays), ops=ops, step=step))

    return _jit(bind)


# The types of JAX's values.


def _has_tracer(values: Arrays) -> bool:
    return any(isinstance(x, jax.core.Tracer) for x in values)


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _as_arrays(values: Arrays) -> list[Array]:
    """JAX hands a program's constants to its rules as they were given: in NumPy, or as numbers."""
    return [x if x is None or isinstance(x, jax.Array) else jnp.asarray(x) for x in values]


def _cast(array: Array, dtype: Any) -> Array:
    drops_part = jnp.iscomplexobj(array) and not jnp.issubdtype(dtype, jnp.complexfloating)
    return jax.lax.convert_element_type(array.real if drops_part else array, dtype)


def _varying(array: Array, axes: frozenset[Any]) -> Array:
    """Inside `shard_map`, an array's type says over which axes of the mesh it may differ."""
    missing = axes - jax.typeof(array).manual_axis_type.varying
    return jax.lax.pcast(array, tuple(sorted(missing, key=str)), to="varying") if missing else array


def _sharding_beside(array: Array, axis: int) -> Any:
    """The array's explicit sharding, if it has one, without that of the axis."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return None
    spec = (None if d == axis else entry for d, entry in enumerate(sharding.spec))
    return sharding.update(spec=jax.P(*spec))


def _sharded_as(array: Array, type: Any) -> Array:
    is_same = tuple(jax.typeof(array).sharding.spec) == tuple(type.sharding.spec)
    return array if is_same else jax.sharding.reshard(array, type.sharding)


def _as_type(array: Array | None, type: Any) -> Array:
    array = jnp.zeros(type.shape, type.dtype) if array is None else _cast(array, type.dtype)
    array = jnp.broadcast_to(array, type.shape)
    return _sharded_as(_varying(array, type.manual_axis_type.varying), type)


def _is_zero(derivative: Any) -> bool:
    return isinstance(derivative, ad.Zero) or jax.typeof(derivative).dtype == jax.dtypes.float0


def _zero(array: Array) -> Any:
    return ad.Zero(jax.typeof(array).to_tangent_aval())


def _merged(chosen: Sequence[bool], given: Iterable[Array], others: Arrays) -> list[Array]:
    """`others`, but for the chosen ones, which come from `given` in turn."""
    rest = iter(given)
    return [next(rest) if is_chosen else x for is_chosen, x in zip(chosen, others, strict=True)]


def _differentiated(
    function: Callable[..., Arrays], arrays: Arrays, tangents: Arrays
) -> tuple[Arrays, Arrays]:
    moving = [not _is_zero(tangent) for tangent in tangents]
    point, direction = (list(itertools.compress(part, moving)) for part in (arrays, tangents))
    both: tuple[Arrays, Arrays]
    both = jax.jvp(lambda *moved: function(*_merged(moving, moved, arrays)), point, direction)
    return both


# A step.


def _step_impl(*arrays: Array, ops: ArrayOps, step: Step) -> Arrays:
    with jax.disable_jit(False):
        return _compiled(ops, step)(*arrays)


def _step_types(*types: Any, ops: ArrayOps, step: Step) -> list[Any]:
    shardings = Division(step, types).result_shardings([type.sharding for type in types])
    return [
        types[0].update(shape=shape, dtype=numpy_dtype(dtype), weak_type=False, sharding=sharding)
        for (shape, dtype), sharding in zip(step.results(types), shardings, strict=True)
    ]


def _spelled_out(ops: ArrayOps, step: Step, *arrays: Array) -> Arrays:
    assert isinstance(step.rule, Fused)
    types = _step_types(*map(jax.typeof, arrays), ops=ops, step=step)
    return list(map(_as_type, step.rule.spelled_out(ops, step.filled(_as_arrays(arrays))), types))


def _lower_step(platform: str, context: Any, *values: Any, ops: ArrayOps, step: Step) -> Any:
    shared = shared_context(context)
    if shared is None:
        return mlir.lower_fun(functools.partial(step.launch, platform))(context, *values)
    if isinstance(step.rule, Fused) and not step.frame(context.avals_in):
        return mlir.lower_fun(functools.partial(_spelled_out, ops, step))(context, *values)
    launch = functools.partial(Division(step, context.avals_in).launch, platform)
    results = mlir.lower_fun(launch)(shared.replace(), *values)  # a context serves one lowering
    if not any(any(type.sharding.spec) for type in context.avals_out):
        return results
    shardings = [type.sharding for type in context.avals_out]
    unsharded = [t.update(sharding=t.sharding.update(spec=jax.P())) for t in context.avals_out]
    constrain = mlir.lower_fun(lambda *arrays: jax.sharding.reshard(list(arrays), shardings))
    return constrain(context.replace(avals_in=unsharded), *results)


def _refuse_platform(context: Any, *_: Any, **__: Any) -> Any:
    raise TypeError(
        f"scanforge has no kernels for JAX's {', '.join(context.module_context.platforms)} "
        f"platform; move the arrays to one of {', '.join(KINDS)}"
    )


def _batch_step(arrays: Arrays, dims: Sequence[int | None], *, ops: ArrayOps, step: Step) -> Any:
    pairs = list(zip(_as_arrays(arrays), dims, strict=True))
    size = next(x.shape[d] for x, d in pairs if d is not None)
    leading = (x[None] if d is None else jnp.moveaxis(x, d, 0) for x, d in pairs)
    results = step.rule.batch(ops, size, step.filled(leading))
    return results, [0] * len(results)


def _step_jvp(arrays: Arrays, tangents: Arrays, *, ops: ArrayOps, step: Step) -> Any:
    moving = [not _is_zero(t) for t in tangents]
    derivative, results = _Derivative.of(ops, step, arrays, moving)
    count = len(results) - derivative.step.rule.saves + step.rule.saves
    zeros = list(map(_zero, results))
    if not (any(moving) and any(derivative.inexact)):
        return results[:count], zeros[:count]
    if isinstance(step.rule, Fused):
        spelled_out = functools.partial(_spelled_out, ops, step)
        return results, _differentiated(spelled_out, arrays, tangents)[1]
    seen = itertools.compress([*arrays, *results], derivative.seen)
    pushed = _tangent_p.bind(
        *seen, *itertools.compress(tangents, moving), ops=ops, derivative=derivative
    )
    return results[:count], _merged(derivative.inexact, pushed, zeros)[:count]


def _transpose_step(cotangents: Arrays, *arrays: Array, ops: ArrayOps, step: Step) -> Arrays:
    linear = list(map(ad.is_undefined_primal, arrays))
    if not step.rule.is_linear(list(itertools.compress(step.places, linear))):
        raise TypeError(
            "only cumsum, linear_recurrence in b and initial, and a scan in what its step is "
            "linear in, can be transposed"
        )
    zeros = [_as_type(None, x.aval) for x in itertools.compress(arrays, linear)]
    point = _merged(linear, zeros, arrays)
    derivative, results = _Derivative.of(ops, step, point, linear)
    seen = list(itertools.compress([*point, *results], derivative.seen))
    pulled = derivative.pull(ops, seen, list(itertools.compress(cotangents, derivative.inexact)))
    return _merged(linear, map(_as_type, pulled, map(jax.typeof, zeros)), [None] * len(arrays))


# Its derivative.


@dataclass(frozen=True)
class _Derivative:
    """From the arrays that are `seen` and the `moving` inputs' tangents to those of the results."""

    step: Step
    # For each input array, and then each result.
    seen: tuple[bool, ...]
    moving: tuple[bool, ...]
    results: tuple[Any, ...]

    @classmethod
    def of(
        cls, ops: ArrayOps, step: Step, arrays: Arrays, moving: Sequence[bool]
    ) -> tuple[_Derivative, Arrays]:
        """Also runs the step, for its results and what the derivative needs it to save."""
        shapes = (np.shape(x) if moves else None for x, moves in zip(arrays, moving, strict=True))
        rule = step.rule.for_gradients(step.filled(shapes, scalars=False))
        derived = replace(step, rule=rule)
        saves_more = rule.saves > step.rule.saves
        results = _step_p.bind(*arrays, ops=ops, step=derived if saves_more else step)
        needed = range(len(step.operands))[rule.needed_inputs]
        seen = [place in needed for place in step.places]
        seen += [rule.needs_outputs] * (len(results) - rule.saves) + [True] * rule.saves
        return cls(derived, tuple(seen), tuple(moving), tuple(map(jax.typeof, results))), results

    def __str__(self) -> str:
        return str(self.step)

    @property
    def inexact(self) -> list[bool]:
        """For each result, whether it has a tangent."""
        count = len(self.results) - self.step.rule.saves
        return [place < count and _is_inexact(type) for place, type in enumerate(self.results)]

    @property
    def types(self) -> list[Any]:
        return [type.to_tangent_aval() for type in itertools.compress(self.results, self.inexact)]

    def push(self, ops: ArrayOps, *arrays: Array) -> Arrays:
        count = sum(self.seen)
        tangents = _merged(self.moving, _as_arrays(arrays[count:]), [None] * len(self.moving))
        pushed = self.step.rule.jvp(
            ops, *self._point(arrays[:count]), self.step.filled(tangents, scalars=False)
        )
        return list(map(_as_type, itertools.compress(pushed, self.inexact), self.types))

    def pull(self, ops: ArrayOps, seen: Arrays, cotangents: Arrays) -> Arrays:
        given = _as_arrays([None if _is_zero(g) else g for g in cotangents])
        if all(g is None for g in given):
            return [None] * sum(self.moving)
        given = _merged(self.inexact, given, [None] * len(self.results))
        pulled = self.step.rule.vjp(ops, *self._point(seen), given)
        return [pulled[place] for place in itertools.compress(self.step.places, self.moving)]

    def _point(self, seen: Arrays) -> tuple[Arrays, Arrays]:
        arrays, count = _merged(self.seen, seen, [None] * len(self.seen)), len(self.moving)
        arrays = _as_arrays(arrays)
        return self.step.filled(arrays[:count]), arrays[count:]


def _push(*arrays: Array, ops: ArrayOps, derivative: _Derivative) -> Arrays:
    return derivative.push(ops, *arrays)


def _batch_tangent(arrays: Arrays, dims: Sequence[int | None], **parameters: Any) -> Any:
    pushed = jax.vmap(functools.partial(_push, **parameters), tuple(dims))(*arrays)
    return pushed, [0] * len(pushed)


def _tangent_jvp(arrays: Arrays, tangents: Arrays, **parameters: Any) -> Any:
    return _differentiated(functools.partial(_push, **parameters), arrays, tangents)


def _transpose_tangent(
    cotangents: Arrays, *arrays: Array, ops: ArrayOps, derivative: _Derivative
) -> Arrays:
    count = sum(derivative.seen)
    if any(map(ad.is_undefined_primal, arrays[:count])):
        raise TypeError("a scan's derivative is not linear in the point where it is taken")
    pulled = zip(derivative.pull(ops, arrays[:count], cotangents), arrays[count:], strict=True)
    return [None] * count + [
        _as_type(g, x.aval) if g is not None and ad.is_undefined_primal(x) else None
        for g, x in pulled
    ]


for _primitive in (_step_p, _tangent_p):
    _primitive.multiple_results = True
    prim_requires_devices_during_lowering.add(_primitive)  # as `custom_partitioning` does

_step_p.def_impl(_step_impl)
_step_p.def_abstract_eval(_step_types)
mlir.register_lowering(_step_p, _refuse_platform)
for _platform in KINDS:
    mlir.register_lowering(_step_p, functools.partial(_lower_step, _platform), platform=_platform)
batching.primitive_batchers[_step_p] = _batch_step
ad.primitive_jvps[_step_p] = _step_jvp
ad.primitive_transposes[_step_p] = _transpose_step

_tangent_p.def_impl(_push)
_tangent_p.def_abstract_eval(lambda *_, ops, derivative: derivative.types)
mlir.register_lowering(_tangent_p, mlir.lower_fun(_push))
batching.primitive_batchers[_tangent_p] = _batch_tangent
ad.primitive_jvps[_tangent_p] = _tangent_jvp
ad.primitive_transposes[_tangent_p] = _transpose_tangent
