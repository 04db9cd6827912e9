"""Each schedule compiles for each supported NVIDIA GPU, which needs none to be present."""

import functools
import re

import gpu_samples
import pytest

from scanforge._backends.gpu import compiler

samples = functools.cache(gpu_samples.samples)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_120"])
@pytest.mark.parametrize("name", [*gpu_samples.CALLS, *gpu_samples.PREPARATIONS])
def test_a_schedule_compiles(name, architecture):
    image, log = compiler.compile_with_log(samples()[name], compiler.Target("cuda", architecture))
    assert image.startswith(b"\x7fELF")
    # An array in a thread's memory, or a copy of the arguments, would take far more.
    assert max(map(int, re.findall(r"(\d+) bytes stack frame", log))) < 300


def test_the_samples_cover_every_schedule():
    called = {re.search(r"\{ (\w+)<", k.text.splitlines()[-1])[1] for k in samples().values()}
    maps = {"map_dense", "map_tiled", "reduce_many", "stencil"}
    assert called == {"scan", "walk", "walk_in_loops", "add_up", *maps}
    schedules = (re.findall(r"Schedule SCHEDULE = (\w+)", k.text) for k in samples().values())
    assert {found[0] for found in schedules if found} == {"SHORT", "CHAINED", "IN_ORDER"}
