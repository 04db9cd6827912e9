"""What `sf.scan` means, as a plain loop over any library's arrays."""

import itertools

import numpy as np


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
