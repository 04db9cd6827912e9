"""Every scan with its options in combination, against the one plain loop."""

from math import inf, nan

import numpy as np
import pytest
from inputs import (
    CROSSINGS,
    boundaries,
    exact_operands_for,
    operands_for,
    options_for,
    whole_numbers,
)
from plain_loop import Walk
from reference import EXTREMES, FAMILY, assert_identical
from targets import ROUTES, emulated

import scanforge as sf


@pytest.mark.parametrize(
    ("scan", "route", "names"),
    [
        emulated(*case) if case[1] in ("rows", "columns") and i % 3 else case
        for i, case in enumerate(CROSSINGS)
    ],
)
def test_on_every_route(kernel_target, scan, route, names):
    shape, axis = ROUTES[route]
    options = options_for(scan, names, shape, axis)
    operands = exact_operands_for(scan, shape)
    kernel_target.check(scan, *operands, exactly=scan != "logcumsumexp", **options)


@pytest.mark.parametrize(
    ("scan", "route", "names"), [c for c in CROSSINGS if "segments" in c[2] or "offsets" in c[2]]
)
def test_nan_and_inf_never_cross_a_boundary(kernel_target, scan, route, names):
    shape, axis = ROUTES[route]
    options = options_for(scan, names, shape, axis)
    walk = Walk(shape, axis, segments=options.get("segments"), offsets=options.get("offsets"))
    numbers = walk.restored(np.add.accumulate(walk.restarts, dtype=int))

    def values(operands):
        result = kernel_target.run(getattr(sf, scan), *operands, **options)
        return result[0] if isinstance(result, tuple) else result

    operands = exact_operands_for(scan, shape)
    clean = values(operands)
    for parity, spoiler in enumerate([nan, -inf if scan == "cummin" else inf]):
        spoiled = numbers % 2 == parity
        result = values([np.where(spoiled, spoiler, x).copy() for x in operands])
        assert not np.isfinite(result[spoiled]).all()
        assert_identical(result[~spoiled], clean[~spoiled])


def random_call(scan, rng):
    """Operands and options: any rank, layout, axis, special values and form of each option."""

    def chance(probability=0.5):
        return bool(rng.random() < probability)

    def seed():
        return rng.integers(2**32)

    def shrunk(shape):
        return tuple(1 if chance(0.3) else size for size in shape)

    def varied(operand):
        if chance(0.3):
            spoilers = rng.choice([nan, inf, -inf, 0], operand.shape).astype(operand.dtype)
            operand = np.where(rng.random(operand.shape) < 0.05, spoilers, operand)
        order = rng.permutation(operand.ndim)
        return operand.transpose(order).copy().transpose(np.argsort(order))

    shape = tuple(rng.choice([1, 2, 3, 5, 9, 20], rng.integers(1, 4)).tolist())
    flattens = chance(0.2) and (scan != "linear_recurrence" or len(shape) == 1)
    axis = None if flattens else int(rng.integers(-len(shape), len(shape)))
    length = int(np.prod(shape)) if flattens else shape[axis]
    operands = list(operands_for(scan, shape, seed=seed()))
    options = {"axis": axis, "reverse": chance()}
    if scan in EXTREMES:
        operands, options["return_indices"] = [whole_numbers(shape, seed())], chance(0.7)
    if scan == "linear_recurrence":
        options["log_a"] = chance(0.3)
        operands[0] = operands[0][tuple(map(slice, shrunk(shape)))]
    # With an infinite gate, a * (h + b) and a * h + a * b differ in whether they are NaN.
    operands[-1] = varied(operands[-1])

    def along_axis(make):
        return make((length,) if chance(0.3) else shrunk(shape) if len(shape) > 1 else shape)

    if chance(0.6):
        options["where"] = along_axis(lambda shape: rng.random(shape) < 0.7)
    cut = rng.choice(["", "segments", "offsets"], p=[0.2, 0.4, 0.4])
    if cut == "segments":
        options["segments"] = along_axis(lambda shape: (rng.random(shape) < 0.2).astype("int64"))
    else:
        options["return_final"] = chance()
    if cut == "offsets":
        options["offsets"] = boundaries(length, seed())
    options["include_initial" if not cut and chance(0.7) else "exclusive"] = chance()
    if chance(0.6):
        ends = shrunk(Walk(shape, axis, offsets=options.get("offsets")).ends_shape)
        options["initial"] = -1.5 if chance(0.3) else np.asarray(whole_numbers(ends, seed()))
    return operands, options


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("scan", FAMILY)
def test_a_random_call(target, scan, seed):
    operands, options = random_call(scan, np.random.default_rng([FAMILY.index(scan), seed]))
    target.check(scan, *operands, **options)
