"""Operands and options for any scan of the family."""

import numpy as np
from plain_loop import Walk
from reference import COMPLEXES, EXTREMES, FAMILY, INTEGERS, sample
from targets import ROUTES


def gates(shape, dtype="float32", seed=0):
    """Of either sign or any phase, and near enough to 1 for products to stay in range."""
    z = sample(shape, "complex128" if dtype in COMPLEXES else "float64", seed)
    spread = 0.5 / np.sqrt(max(z.shape, default=1) + 1)
    return np.asarray(z / abs(z) * np.exp(spread * sample(shape, "float64", seed + 1))).astype(
        dtype
    )


def operands_for(scan, shape, dtype="float32", seed=0):
    """Random operands on which no scan overflows, underflows or soon stops changing."""
    x = sample(shape, dtype, seed)
    if dtype == "bool":
        return (~x if scan in ("cumprod", "cummin") else x,)
    if scan == "linear_recurrence":
        return gates(shape, dtype, seed + 1), x
    if scan == "cumprod":
        return (x | 1 if dtype in INTEGERS else gates(shape, dtype, seed),)
    return (x,)


def whole_numbers(shape, seed=0):
    return np.round(2 * sample(shape, seed=seed))


def exact_operands_for(scan, shape, seed=0):
    """Operands in float32 on which nothing but logcumsumexp rounds, and with many ties.

    On long lines the error bound of a product is too wide to show a lost carry. These show it.
    """
    x, signs = whole_numbers(shape, seed), np.sign(sample(shape, seed=seed + 1))
    if scan == "linear_recurrence":
        return signs, x
    if scan == "cumprod":
        rng = np.random.default_rng(seed)
        signs.flat[rng.integers(signs.size, size=12)] *= np.array([2, 0.5] * 6, "float32")
        return (signs,)
    return (x,)


def mask(shape, seed=0):
    return np.random.default_rng(seed).random(shape) < 0.7


def boundaries(length, seed=0):
    """Offsets with empty segments at both ends and inside, segments of one, and a long one."""
    cuts = np.random.default_rng(seed).integers(length // 3 + 1, size=3 + length // 2000)
    # Where blocks meet, if the line is long enough to have several.
    edges = [edge + d for edge in (2**12, 2**14) for d in (-1, 0, 0, 1) if edge < length // 3]
    late = max(length - 3, 0)
    return np.sort([0, 0, *cuts, cuts[0], *edges, late, min(late + 1, length), length, length])


def segment_ids(shape, axis, seed=0):
    """Other runs in each line. The ids are not sorted, and come back."""
    lines = np.empty((int(np.prod(np.delete(shape, axis))), shape[axis]), "int64")
    for i, line in enumerate(lines):
        sizes = np.diff(boundaries(len(line), seed + i))
        line[:] = np.repeat(np.arange(len(sizes)) % 3 - 1, sizes)
    return np.moveaxis(lines.reshape(*np.delete(shape, axis), shape[axis]), -1, axis).copy()


def options_for(scan, names, shape, axis, dtype="float32", seed=0):
    """Values for the options in `names`, which are separated by spaces, and for the axis."""
    options = {"axis": axis} | dict.fromkeys(names.split(), True)
    if scan not in EXTREMES:
        options.pop("return_indices", None)
    if "where" in options:
        options["where"] = mask(shape, seed)
    if "segments" in options:
        options["segments"] = segment_ids(shape, axis, seed)
    if "offsets" in options:
        options["offsets"] = boundaries(shape[axis], seed)
    if "initial" in options:
        ends = Walk(shape, axis, offsets=options.get("offsets")).ends_shape
        options["initial"] = np.asarray(whole_numbers(ends, seed + 2) + 0.5).astype(dtype)
    return options


_OPTION_SETS = (
    "where include_initial return_final",
    "segments reverse initial return_indices",
    "offsets initial return_final return_indices",
    "where offsets reverse exclusive initial return_final",
    "where segments exclusive return_indices",
)
# Each scan, and each set of options, on each route through the kernels.
CROSSINGS = [
    (scan, route, _OPTION_SETS[(i + j) % len(_OPTION_SETS)])
    for i, scan in enumerate(FAMILY)
    for j, route in enumerate(ROUTES)
]
