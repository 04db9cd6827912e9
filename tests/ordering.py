"""What it means for a result to keep the order of the exact scan, and lines that test it."""

import itertools

import numpy as np
import pytest
from inputs import boundaries, mask, segment_ids
from plain_loop import Walk
from reference import IDENTITY, quietly

ORDERED = ("cumsum", "cumprod", "logcumsumexp")
# Each scan with each direction that its exact values can keep.
COURSES = [(scan, way) for scan in ORDERED for way in (1, -1) if way > 0 or scan != "logcumsumexp"]
_WALK = ("reverse", "where", "segments", "offsets")


def weights(scan, shape, dtype, way=1, axis=-1, seed=0):
    """Skewed, and half of them the identity. The scan rises if `way` is 1, and falls if -1."""
    rng, length = np.random.default_rng(seed), shape[axis]
    logs = rng.standard_normal(shape, "float32").astype("float64")
    if scan == "logcumsumexp":
        x = 8 * logs
    else:
        # So that float16 seldom overflows, and the 16-bit factors still differ from 1.
        x = way * np.exp(3 * logs) / (4 * length if dtype == "float16" else 30 * length)
        x = np.exp(np.clip(x, -0.5, 0.5)) if scan == "cumprod" else x
    return np.where(rng.random(shape, "float32") < 0.5, IDENTITY[scan], x).astype(dtype)


def ties(scan, length, dtype, way=1, seed=0):
    """A line that stays so near a tie between two results that any rounding can tip it."""
    rng = np.random.default_rng(seed)
    digits = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}[dtype]
    state_digits = {"float32": 53, "float64": 106}.get(dtype, 24)
    # The smaller the terms, the further along the line do they tip the state.
    depth = state_digits + np.log2(length) * ((0.7 + 0.618 * seed) % 1) * (dtype != "float16")
    tiny = 2.0 ** -(depth + rng.integers(0, 5, length)) * rng.uniform(1, 2, length)
    x = np.where(rng.random(length) < 0.5 + 0.49 * rng.random(), 0, tiny)
    if scan == "cumprod":
        # Factors are too coarse for that, but their products can lie on or beside a tie.
        x = 1 + way * 2.0 ** (1 - digits) * (x > 0) * rng.integers(1, 4, length)
        x[0] = 1.5 if way > 0 else 0.75
    elif scan == "logcumsumexp":
        x = np.where(x > 0, rng.uniform(-1.0, -0.5, length) * digits, -np.inf)
        x[:2] = rng.uniform(0, 1, 2)
    else:
        x[:2] = 1, 2.0**-digits
        x *= way * 2.0**10  # float16 has room for few smaller terms
    return x.astype(dtype)


def crossed(*choices, every):
    """All combinations. One in `every` runs on each change, so that every choice has its turn."""
    numbered = itertools.product(*map(enumerate, choices))
    return [
        pytest.param(
            *(x for _, one in row for x in (one if isinstance(one, tuple) else (one,))),
            marks=[pytest.mark.slow] * bool(sum(i for i, _ in row) % every),
        )
        for row in numbered
    ]


def options_for(names, shape, axis, dtype):
    options = dict.fromkeys(names.split(), True)
    makers = {
        "where": lambda: mask(shape),
        "segments": lambda: segment_ids(shape, axis),
        "offsets": lambda: boundaries(shape[axis]),
        "initial": lambda: np.array(0.3, dtype),
    }
    return {name: makers[name]() if name in makers else True for name in options}


def tied_lines(scan, shape, axis, dtype, way):
    lines = [ties(scan, shape[axis], dtype, way, seed) for seed in range(shape[1 - axis])]
    return np.stack(lines, 1 - axis)


def _directions(scan, x):
    """1 or -1 for the way in which an element moves a positive result; NaN if neither."""
    if scan == "logcumsumexp":
        return np.where(np.isnan(x), np.nan, x > -np.inf)
    return np.sign(x) if scan == "cumsum" else np.where(x < 0, np.nan, np.sign(x - 1))


def _in_each_segment(flags, restarts):
    """For each element, whether any in its segment has its flag set."""
    order = np.moveaxis(restarts, 0, -1)
    firsts = np.flatnonzero(order)
    found = np.logical_or.reduceat(np.moveaxis(flags, 0, -1).reshape(-1), firsts)
    return np.moveaxis(found.repeat(np.diff(firsts, append=order.size)).reshape(order.shape), -1, 0)


@quietly
def assert_ordered(scan, result, x, axis=None, **options):
    """In each line or segment whose elements all go one way. Returns how many steps it checked."""
    y = result[0] if isinstance(result, tuple) else result
    walk = Walk(x.shape, axis, **{name: options[name] for name in _WALK if name in options})
    if not walk.restarts.size:
        return 0
    elements = walk.elements(x.astype(y.dtype)).astype("float64")
    ways = np.where(walk.kept, _directions(scan, elements), 0)
    rises, falls = (_in_each_segment(~(ways * way <= 0), walk.restarts) for way in (1, -1))
    is_one_way = ~(rises & falls)

    y = walk.ordered(y).astype("float64")
    if options.get("include_initial"):
        steps, counts = ways, is_one_way
    else:
        steps = ways[:-1] if options.get("exclusive") else ways[1:]
        counts = is_one_way[1:] & ~walk.restarts[1:]
    before, after = y[:-1], y[1:]
    if scan == "cumprod":
        steps = np.where(np.signbit(before), -steps, steps)
    # As in any sum, -0 + 0 is 0.
    repeats = (after == before) & ((np.signbit(after) == np.signbit(before)) | ~np.signbit(after))
    is_right = np.where(steps > 0, after >= before, np.where(steps < 0, after <= before, repeats))
    counts = counts & ~np.isnan(before) & ~(np.isnan(after) & (steps != 0))
    wrong = np.argwhere(counts & ~is_right)
    if len(wrong):
        at = tuple(wrong[0])
        raise AssertionError(
            f"{len(wrong)} steps are out of order; the first, at {wrong[0]} in scan order, goes "
            f"from {before[at].hex()} to {after[at].hex()} where the exact scan goes {steps[at]:+}"
        )
    return int(counts.sum())
