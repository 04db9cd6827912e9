"""What `sf.scan` means, as a plain loop over any library's arrays."""

import itertools

import numpy as np

import scanforge as sf

M = sf.math
BATCH, LENGTH, CHANNELS = 3, 37, 5


def mapped(function, tree, *others):
    """The function of each leaf, in nested tuples, lists and dicts."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return {key: mapped(function, x, *(o[key] for o in others)) for key, x in tree.items()}
    if isinstance(tree, tuple | list):
        members = [mapped(function, *group) for group in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", type(tree))(members)
    return function(tree, *others)


def leaves(tree):
    found = []
    mapped(found.append, tree)
    return found


def loop(
    step,
    initial,
    xs=None,
    axis=0,
    *,
    length=None,
    reverse=False,
    where=None,
    segments=None,
    offsets=None,
    xp=np,
):
    """`xp` is NumPy or PyTorch. With `where` or `segments`, all leaves begin with their batch."""
    length = leaves(xs)[0].shape[axis] if length is None else length

    def at(x, t):
        return x[(slice(None),) * (axis % x.ndim) + (t,)]

    def stacked(trees):
        def stack(*parts):
            parts = [x if hasattr(x, "shape") else xp.asarray(x) for x in parts]
            shape = np.broadcast_shapes(*(x.shape for x in parts))
            return xp.stack([xp.broadcast_to(x, shape) for x in parts], axis)

        return mapped(stack, *trees)

    def chosen(condition, new, old):
        def choose(a, b):
            rank = max(np.ndim(a) if xp is np else getattr(a, "ndim", 0), getattr(b, "ndim", 0))
            return xp.where(condition[(...,) + (None,) * (rank - condition.ndim)], a, b)

        if not condition.ndim:
            return new if condition else old
        return mapped(choose, new, old)

    ys = [None] * length

    def run(state, start, stop):
        first, previous = state, None
        for t in reversed(range(start, stop)) if reverse else range(start, stop):
            if segments is not None and previous is not None:
                state = chosen(segments[..., t] != segments[..., previous], first, state)
            new, ys[t] = step(state, mapped(lambda x, t=t: at(x, t), xs))
            if where is not None:
                new = chosen(where[..., t], new, state)
                ys[t] = chosen(where[..., t], ys[t], mapped(xp.zeros_like, ys[t]))
            state, previous = new, t
        return state

    if offsets is None:
        return run(initial, 0, length), stacked(ys)
    finals = [
        run(mapped(lambda x, s=s: at(x, s % x.shape[axis]) if np.shape(x) else x, initial), *ends)
        for s, ends in enumerate(itertools.pairwise(map(int, offsets)))
    ]
    return stacked(finals), stacked(ys)


def scanned(target, step, initial, xs=None, *axis, outside=(), **options):
    """`sf.scan` on the target, with NumPy's arrays in and out. `step` also takes `outside`."""
    given, results = (initial, xs, outside, options), []

    def flat(*values):
        rest = iter(values)
        initial, xs, outside, options = mapped(lambda _: next(rest), given)
        results.append(sf.scan(lambda h, x: step(h, x, *outside), initial, xs, *axis, **options))
        return tuple(leaves(results[-1]))

    rest = iter(target.run(flat, *leaves(given)))
    return mapped(lambda _: next(rest), results[-1])


def assert_trees(got, wanted, tolerance=1e-11):
    """The same structure, shapes and values. With a tolerance of 0, the same types too."""
    assert repr(mapped(np.shape, got)) == repr(mapped(np.shape, wanted))
    for own, other in zip(leaves(got), leaves(wanted), strict=True):
        if tolerance:
            np.testing.assert_allclose(own, other, tolerance, tolerance)
        else:
            np.testing.assert_array_equal(own, other, strict=True)


def check(target, step, initial, xs=None, *axis, outside=(), tolerance=1e-11, **options):
    got = scanned(target, step, initial, xs, *axis, outside=outside, **options)
    wanted = loop(lambda h, x: step(h, x, *outside), initial, xs, *axis, **options)
    assert_trees(got, wanted, tolerance)
    return got


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def leaky(h, x):
    """Not affine, and all of it rounds as the loop does."""
    h = h / (1 + h * h) + x
    return h, h


def selective(h, x, a):
    u, dt, b, c = x
    h = M.exp(dt[..., None] * a) * h + (dt * u)[..., None] * b[:, None]
    return h, (h * c[:, None]).sum(-1)


def selective_operands(batch=BATCH, length=LENGTH, channels=CHANNELS, seed=0):
    """`xs` with the time on axis 1, and the array from outside."""
    u, dt = normal(2, batch, length, channels, seed=seed)
    return (u, abs(dt), *normal(2, batch, length, 4, seed=seed)), -abs(normal(channels, 4))


def limits(names, length=LENGTH, batch=(BATCH,)):
    """Those options, as in "where segments reverse". A name with "1" at its end has no batch."""
    rng, options = np.random.default_rng(length), {}
    for name in names.split():
        shape = (length,) if name.endswith("1") else (*batch, length)
        options[name.rstrip("1")] = {
            "where": rng.random(shape) < 0.7,
            "segments": np.cumsum(rng.random(shape) < 0.2, -1),
            # With empty segments at both ends and inside.
            "offsets": np.array([0, 0, 1, 17, 17, 18, 34, 37, 37]) * length // 37,
            "reverse": True,
        }[name.rstrip("1")]
    return options
