"""The checks of `test_jax_sharding`. They need an interpreter in which JAX has two devices."""

import re

import jax
import jax.numpy as jnp
import numpy as np
from jax import P
from jax.sharding import AxisType, NamedSharding
from reference import sample
from refusals import refused

import scanforge as sf

SHAPE = (4, 10, 6)  # scanned along axis 1
COLLECTIVE = re.compile(r"all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter")
KINDS = AxisType.Auto, AxisType.Explicit


def mesh_of(kind):
    return jax.make_mesh((2,), ("d",), (kind,), devices=jax.devices("cpu"))


def run_sharded(function, mesh, *inputs):
    """Each input is a shape and a spec. Returns the results, and the collectives that they took."""
    values = [sample(shape, seed=seed) / 2 for seed, (shape, _) in enumerate(inputs)]
    expected = jax.jit(function)(*values)
    arrays = jax.device_put(values, [NamedSharding(mesh, spec) for _, spec in inputs])
    with jax.set_mesh(mesh):
        compiled = jax.jit(function).lower(*arrays).compile()
        results = compiled(*arrays)
    for result, right in zip(*map(jax.tree.leaves, (results, expected)), strict=True):
        np.testing.assert_allclose(result, right, rtol=1e-4, atol=1e-5)
    return results, set(COLLECTIVE.findall(compiled.as_text()))


def assert_halved(array, dim):
    assert array.addressable_shards[0].data.shape[dim] == array.shape[dim] // 2, array.sharding


def with_gradients(function):
    def both(*arrays):
        results, pull = jax.vjp(function, *arrays)
        return jax.tree.leaves((results, pull(results)))

    return both


def some_scans(x, y):
    return (
        *sf.linear_recurrence(x, y, 1, initial=y[:, 0], return_final=True),
        sf.logcumsumexp(x, 1, reverse=True),
        sf.nextafter(x, y),
    )


def all_options(x, y):
    offsets = [0, 3, 3, 10]
    return (
        *sf.cumsum(x, 1, offsets=offsets, initial=y[:, :3], return_final=True),
        *sf.logcumsumexp(x, 1, initial=y[:, 0], include_initial=True, return_final=True),
        sf.cumprod(x, 1, where=y > 0, exclusive=True),
        sf.cummax(x, 1, segments=(y > 0).astype(int), return_indices=True)[0],
        sf.linear_recurrence(x, y, 1, log_a=True, where=[True, False] * 5),
        sf.isnan(x) + sf.ulp_distance(x, y) * 1e-9,
        jax.vmap(lambda x: sf.cumsum(x, 0))(x),
        sf.associative_scan(sf.math.maximum, x, 1, identity=0),
    )


def other_dimensions_stay_sharded(function=some_scans):
    for kind in KINDS:
        for spec, dim in ((P("d"), 0), (P(None, None, "d"), -1)):
            inputs = [(SHAPE, spec)] * 2
            results, collectives = run_sharded(with_gradients(function), mesh_of(kind), *inputs)
            assert not collectives, (kind, spec, collectives)
            for result in results:
                assert_halved(result, dim)


def they_do_with_every_option():
    other_dimensions_stay_sharded(all_options)


def a_steps_lanes_stay_sharded():
    def layer(x, w):
        return sf.scan(lambda h, x: (sf.math.tanh(h * w + x), h), 0.0, x, 1)

    for kind in KINDS:
        # Only the gradient of a weight that the shards share has to cross devices.
        for x, w, dim, expected in (
            (P("d"), P(), 0, {"all-reduce"}),
            (P(None, None, "d"), P("d"), -1, set()),
        ):
            inputs = (SHAPE, x), (SHAPE[-1:], w)
            results, collectives = run_sharded(with_gradients(layer), mesh_of(kind), *inputs)
            assert collectives == expected, (kind, x, collectives)
            for result in results[:3]:
                assert_halved(result, dim)
        run_sharded(with_gradients(layer), mesh_of(kind), (SHAPE, P(None, "d")), (SHAPE[-1:], P()))


def the_chunks_of_a_custom_scan_stay_sharded():
    def scans(x):
        options = {"identity": 0, "include_initial": True, "return_final": True}
        return (
            sf.associative_scan(lambda p, q: q @ p / 4, x / 2, 1, core_ndim=2, **options),
            sf.associative_scan(lambda p, q: p + q, x.reshape(4, -1) / 99, 1, **options),
        )

    for kind in KINDS:
        inputs = (4, 1031, 4, 4), P("d")
        results, collectives = run_sharded(with_gradients(scans), mesh_of(kind), inputs)
        assert not collectives, (kind, collectives)
        for result in results:
            assert_halved(result, 0)
        run_sharded(with_gradients(scans), mesh_of(kind), ((4, 1030, 4, 4), P(None, "d")))


def eager_calls_keep_the_sharding():
    for kind in KINDS:
        x = jax.device_put(np.ones(SHAPE), NamedSharding(mesh_of(kind), P("d")))
        result = sf.cumsum(x, 1)
        assert_halved(result, 0)
        assert not COLLECTIVE.search(
            jax.jit(lambda x: sf.cumsum(x, 1)).lower(x).compile().as_text()
        )
        np.testing.assert_array_equal(result, np.ones(SHAPE).cumsum(1))


def a_sharded_axis_is_gathered():
    for kind in KINDS:
        call = with_gradients(lambda x: sf.logcumsumexp(x, 1))
        assert "all-gather" in run_sharded(call, mesh_of(kind), (SHAPE, P(None, "d")))[1]


def only_totals_cross_devices():
    def call(gates, x):
        gradient = jax.grad(lambda a: sf.linear_recurrence(a, x, 1).sum())(gates)
        return gradient, sf.all_finite([x, gates]), sf.all_finite(1 / (x - x.max()))

    for kind in KINDS:
        collectives = run_sharded(call, mesh_of(kind), ((6,), P()), (SHAPE, P("d")))[1]
        assert collectives == {"all-reduce"}, (kind, collectives)


def shard_map_runs_each_shard():
    gates, x = jnp.asarray(sample((6,)) / 2), jnp.asarray(sample(SHAPE))

    def call(gates, x):
        return sf.logcumsumexp(sf.linear_recurrence(gates, x, 1), 1, initial=0.0)

    expected = jax.jit(with_gradients(call))(gates, x)
    mesh = mesh_of(AxisType.Auto)
    for check in (True, False):
        mapped = jax.shard_map(
            call, mesh=mesh, in_specs=(P(), P("d")), out_specs=P("d"), check_vma=check
        )
        results = jax.jit(with_gradients(mapped))(gates, x)
        for result, right in zip([*results, mapped(gates, x)], expected * 2, strict=False):
            np.testing.assert_allclose(result, right, rtol=1e-4, atol=1e-5)
        assert not COLLECTIVE.search(jax.jit(mapped).lower(gates, x).compile().as_text())


def shard_map_takes_the_other_functions():
    def call(x):
        peaks = sf.associative_scan(sf.math.maximum, x, 1, identity=0)
        return peaks, sf.isinf(x), sf.ulp_distance(x, sf.nextafter(x, 9)), sf.all_finite(x)[None]

    x = np.array([[2, 1, 3], [1, -np.inf, 0]], "float32")
    mapped = jax.shard_map(call, mesh=mesh_of(AxisType.Auto), in_specs=P("d"), out_specs=P("d"))
    expected = [[2, 2, 3], [1, 1, 1]], np.isinf(x), np.ones((2, 3)), [True, False]
    for result, right in zip(jax.jit(mapped)(x), expected, strict=True):
        np.testing.assert_array_equal(result, right)


def shard_map_may_leave_an_axis_to_xla():
    mesh = jax.make_mesh((jax.device_count() // 2, 2), ("m", "d"), (AxisType.Auto,) * 2)
    specs = {"in_specs": P("m"), "out_specs": P("m"), "axis_names": {"m"}}
    call = jax.shard_map(lambda x: sf.cumsum(x, 1), mesh=mesh, **specs)
    x = jax.device_put(np.ones(SHAPE), NamedSharding(mesh, P("m", None, "d")))
    compiled = jax.jit(call).lower(x).compile()
    np.testing.assert_array_equal(compiled(x), np.ones(SHAPE).cumsum(1))
    assert not COLLECTIVE.search(compiled.as_text())


def mixing_devices_is_an_error_that_names_both():
    a, b = (jax.device_put(np.ones(3), device) for device in jax.devices("cpu"))
    with refused("a", "b", "cpu", "cpu:1", error=ValueError):
        sf.linear_recurrence(a, b)
    assert sf.linear_recurrence(jnp.ones(3), b).devices() == b.devices()
