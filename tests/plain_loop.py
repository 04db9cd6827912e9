"""What the options of a scan mean, as one loop that serves every scan of the family."""

import numpy as np
import reference
from reference import COMPLEXES, EXTREMES, INEXACT, assert_equal, assert_identical, quietly

LONGEST_LOOP = 300


def identity(scan, dtype):
    dtype = np.dtype(dtype)
    if scan not in EXTREMES or dtype.name in INEXACT:
        return reference.IDENTITY[scan]
    ends = (False, True) if dtype.name == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return ends[scan == "cummin"]


def _choose(condition, chosen, others):
    return [np.where(condition, *pair) for pair in zip(chosen, others, strict=True)]


class Walk:
    """Which elements a call visits, in what order, and where it restarts.

    Its arrays have the axis first and in scan order. A line is one segment unless it has offsets.
    """

    def __init__(self, shape, axis, reverse=False, where=None, segments=None, offsets=None):
        self.source_shape = shape
        self.shape, self.axis = ((int(np.prod(shape)),), 0) if axis is None else (shape, axis)
        self.step = -1 if reverse else 1
        self.length = self.shape[self.axis]
        self.has_offsets = offsets is not None

        self.kept = self.along_axis(True if where is None else where)
        self.positions = self.along_axis(np.arange(self.length))
        self.sizes = np.diff(offsets if self.has_offsets else [0, self.length])[:: self.step]
        self.sizes = self.sizes.astype(np.int64)
        self.segment = np.repeat(np.arange(len(self.sizes)), self.sizes)
        if segments is None:
            segments = self.segment[:: self.step]
        ids = self.along_axis(segments)
        self.restarts = np.ones(ids.shape, bool)
        self.restarts[1:] = ids[1:] != ids[:-1]

    def ordered(self, array):
        return np.moveaxis(array, self.axis, 0)[:: self.step]

    def restored(self, array):
        """The inverse of `ordered`."""
        return np.moveaxis(array[:: self.step], 0, self.axis)

    def elements(self, operand):
        return self.ordered(np.broadcast_to(operand, self.source_shape).reshape(self.shape))

    def along_axis(self, option):
        option = np.asarray(option)
        if option.ndim != 1:
            return self.elements(option)
        lines = np.delete(self.shape, self.axis).tolist()
        option = option[:: self.step].reshape(-1, *[1] * len(lines))
        return np.broadcast_to(option, (self.length, *lines))

    @property
    def ends_shape(self):
        """That of `initial` and of the final value."""
        shape = list(self.shape)
        if self.has_offsets:
            shape[self.axis] = len(self.sizes)
        else:
            del shape[self.axis]
        return tuple(shape)

    def ends(self, array):
        """Initial or final values, with a row for each segment."""
        array = np.broadcast_to(array, self.ends_shape)
        return self.ordered(array) if self.has_offsets else array[None]

    # `running` returns three groups of rows.

    @property
    def before(self):
        return slice(0, self.length)

    @property
    def after(self):
        return slice(self.length, 2 * self.length)

    @property
    def finals(self):
        return slice(2 * self.length, None)

    def running(self, combine, *terms, in_order=False):
        """The states before each element, after each, and at the end of each segment.

        The terms are the parts of a state: a row for each segment's start, then the elements.
        """
        count = len(self.sizes)
        starts, elements = [term[:count] for term in terms], [term[count:] for term in terms]
        visit = self.one_by_one if in_order or self.length <= LONGEST_LOOP else self.in_blocks
        before, after = visit(combine, [start[self.segment] for start in starts], elements)
        finals, filled = [start.copy() for start in starts], self.sizes > 0
        for final, states in zip(finals, after, strict=True):
            final[filled] = states[np.flatnonzero(np.diff(self.segment, append=count))]
        return [np.concatenate(rows) for rows in zip(before, after, finals, strict=True)]

    def one_by_one(self, combine, starts, elements):
        before, after = ([np.empty_like(part) for part in elements] for _ in range(2))
        state = [start[:1] for start in starts]
        for t in range(self.length):
            row = slice(t, t + 1)
            old = _choose(self.restarts[row], [start[row] for start in starts], state)
            state = _choose(self.kept[row], combine(old, [part[row] for part in elements]), old)
            for rows, value in zip(before + after, old + state, strict=True):
                rows[row] = value
        return before, after

    def in_blocks(self, combine, starts, elements):
        """The same, regrouped to be quick on long lines. Products of gates must stay finite."""

        def combine_flagged(earlier, later):
            (restarted, filled, *old), (restarts, fills, *new) = earlier, later
            state = _choose(restarts | ~filled, new, _choose(fills, combine(old, new), old))
            return [restarted | restarts, filled | fills, *state]

        if self.kept.all() and not self.restarts[1:].any():
            first = combine([start[:1] for start in starts], [part[:1] for part in elements])
            terms = [np.concatenate([a, b[1:]]) for a, b in zip(first, elements, strict=True)]
            after = reference.running(combine, *terms)
        else:
            first = _choose(self.kept, combine(starts, elements), starts)
            terms = _choose(self.restarts, first, elements)
            flags = self.restarts, self.restarts | self.kept
            after = reference.running(combine_flagged, *flags, *terms)[2:]
        return _choose(self.restarts, starts, [np.roll(part, 1, 0) for part in after]), after


@quietly
def exact_scan(scan, walk, operands, dtype, initial=None, log_a=False):
    """The yardstick from `reference` for results of type `dtype`, with the rows of `walk`."""
    state = reference.state_type(scan, dtype)
    wide = reference.precise_type(dtype) if dtype.name in INEXACT else dtype
    start = identity(scan, dtype) if initial is None else initial
    starts = walk.ends(np.asarray(start).astype(state).astype(wide))
    x = walk.elements(np.asarray(operands[-1]).astype(dtype).astype(wide))

    def stacked(first, rest):
        return np.concatenate([np.broadcast_to(first, starts.shape), rest])

    terms = stacked(starts, x)
    if scan == "cumsum":
        return reference.ExactSum(terms, dtype, walk.running)
    if scan == "logcumsumexp":
        return reference.ExactLogSumExp(terms, dtype, walk.running)
    if scan in EXTREMES:
        return reference.ExactExtreme(scan, terms, stacked(-1, walk.positions), walk.running)
    if dtype.name not in INEXACT:
        return reference.ExactProduct(terms, walk.running)
    if scan == "cumprod":
        return reference.ExactFloatProduct(terms, dtype, walk.running)
    gates = np.asarray(operands[0]).astype(state).astype(wide)
    gates = walk.elements(np.exp(gates) if log_a else gates)
    return reference.ExactRecurrence(stacked(1, gates), terms, dtype, walk.running)


@quietly
def assert_follows(
    scan,
    result,
    *operands,
    exactly=False,
    axis=None,
    dtype=None,
    exclusive=False,
    include_initial=False,
    initial=None,
    return_final=False,
    return_indices=False,
    log_a=False,
    **course,
):
    """`result` is what the scan named `scan` may return for these arguments.

    `exactly` allows no error at all, for inputs on which no order of evaluation rounds. A type that
    comes from widening or promotion depends on the library, and is taken on trust.
    """
    assert isinstance(result, tuple) == (return_final or return_indices)
    values, *others = result if isinstance(result, tuple) else (result,)
    assert len(others) == return_indices + return_final
    types = {operand.dtype.name for operand in operands if isinstance(operand, np.ndarray)}
    if dtype is None and len(types) == 1 and (scan in EXTREMES or types <= set(INEXACT)):
        is_promoted = any(isinstance(x, complex) for x in operands) and not types <= set(COMPLEXES)
        dtype = None if is_promoted else types.pop()
    dtype = np.dtype(dtype or values.dtype)
    assert values.dtype == dtype

    walk = Walk(np.broadcast_shapes(*map(np.shape, operands)), axis, **course)
    exact = exact_scan(scan, walk, operands, dtype, initial, log_a)
    shape = list(walk.shape)
    shape[walk.axis] += include_initial
    assert values.shape == tuple(shape)

    def check(actual, rows):
        if exactly:
            assert_equal(actual, exact.values[rows])
        else:
            exact.check(actual, rows)

    rows = walk.before if exclusive else walk.after
    if include_initial:
        rows = np.r_[walk.before, 2 * walk.length]
    check(walk.ordered(values), rows)
    if return_indices:
        assert_identical(walk.ordered(others[0]), exact.indices[rows])
    if return_final:
        final = others[-1]
        assert (final.dtype, final.shape) == (reference.state_type(scan, dtype), walk.ends_shape)
        check(walk.ends(final), walk.finals)


@quietly
def derivatives(scan, operands, directions, cotangents, *, axis, initial, **options):
    """The chain rule applied to each step of the loop, for real operands of one shape.

    `directions` go with the operands and then `initial`, which has its full shape; `cotangents`
    with the values and then the final value. Returns the tangents of the latter and the gradients
    of the former.
    """
    exclusive, log_a = options.pop("exclusive", False), options.pop("log_a", False)
    walk = Walk(operands[0].shape, axis, **options)
    states = exact_scan(scan, walk, operands, operands[0].dtype, initial, log_a).values
    before, after, x = states[walk.before], states[walk.after], walk.elements(operands[0])

    # The slopes of a step's result: in the state before it, then in each operand.
    if scan == "cumsum":
        slopes = 1, 1
    elif scan == "logcumsumexp":
        slopes = np.exp(before - after), np.exp(x - after)
    elif scan == "cumprod":
        slopes = x, before
    elif scan in EXTREMES:
        slopes = after != x, after == x
    else:
        gates = np.exp(x.astype(states.dtype)) if log_a else x
        slopes = gates, before * gates if log_a else before, 1
    carry = np.where(walk.kept, slopes[0], 1).astype(states.dtype)
    slopes = [np.where(walk.kept, slope, 0).astype(states.dtype) for slope in slopes[1:]]

    def step(earlier, later):
        return [earlier[0] * later[0], later[0] * earlier[1] + later[1]]

    def shaped_like_ends(rows):
        return walk.restored(rows) if walk.has_offsets else rows[0]

    pushed = sum(s * walk.elements(d) for s, d in zip(slopes, directions, strict=False))
    starts = walk.ends(directions[-1])
    terms = np.concatenate([np.ones_like(starts), carry]), np.concatenate([starts, pushed])
    moved = walk.running(step, *terms)[1]
    tangents = [
        walk.restored(moved[walk.before if exclusive else walk.after]),
        shaped_like_ends(moved[walk.finals]),
    ]

    def from_next(rows):
        return np.roll(np.where(walk.restarts, 0, rows), -1, 0)

    on_values = walk.ordered(cotangents[0]).astype(states.dtype)
    on_after = from_next(on_values) if exclusive else on_values.copy()
    on_starts = np.zeros(starts.shape, states.dtype)
    if len(cotangents) > 1:
        on_finals, filled = walk.ends(cotangents[1]), walk.sizes > 0
        on_after[np.flatnonzero(np.diff(walk.segment, append=len(filled)))] += on_finals[filled]
        on_starts[~filled] = on_finals[~filled]
    on_after = reference.running(step, from_next(carry)[::-1], on_after[::-1])[1][::-1]
    on_before = carry * on_after + exclusive * on_values
    np.add.at(on_starts, walk.segment, np.where(walk.restarts, on_before, 0))
    gradients = [walk.restored(slope * on_after) for slope in slopes]
    return tangents, [*gradients, shaped_like_ends(on_starts)]
