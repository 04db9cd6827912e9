"""Sharded JAX arrays, on two forced host devices."""

import pytest
from fresh_interpreter import run_python

QUICK = (
    "other_dimensions_stay_sharded",
    "a_steps_lanes_stay_sharded",
    "eager_calls_keep_the_sharding",
    "a_sharded_axis_is_gathered",
    "only_totals_cross_devices",
    "shard_map_runs_each_shard",
    "shard_map_takes_the_other_functions",
    "shard_map_may_leave_an_axis_to_xla",
    "mixing_devices_is_an_error_that_names_both",
)


@pytest.mark.parametrize("placement", ["devices[1]", "NamedSharding(mesh, jax.P('d'))"])
def test_python_exits_with_a_call_still_to_run(placement):
    script = f"""
import jax, numpy as np, scanforge as sf
from jax.sharding import Mesh, NamedSharding

devices = jax.devices()
mesh = Mesh(devices, ("d",))
x = jax.device_put(np.zeros((2, 900, 900), "float32"), {placement})
slow = jax.jit(lambda x: x @ x @ x)
sf.cumsum(slow(x), 1).block_until_ready()
for _ in range(5):
    sf.cumsum(slow(x), 1)
print("done")
"""
    assert run_python(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="2") == "done"


@pytest.mark.parametrize(
    ("devices", "checks"),
    [
        (2, QUICK),
        pytest.param(
            2,
            ["they_do_with_every_option", "the_chunks_of_a_custom_scan_stay_sharded"],
            marks=pytest.mark.slow,
        ),
        pytest.param(4, ["shard_map_may_leave_an_axis_to_xla"], marks=pytest.mark.slow),
    ],
    ids=["quick", "every option", "four devices"],
)
def test_on_several_devices(devices, checks):
    calls = "".join(f"checks.{name}(); print({name!r})\n" for name in checks)
    script = f"import jax_sharding_checks as checks\n{calls}"
    printed = run_python(script, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=str(devices))
    assert printed.split() == list(checks)
