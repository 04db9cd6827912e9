"""Random steps for `sf.scan`, judged by PyTorch's loop and its autograd in float64."""

import contextlib
from functools import partial
from types import SimpleNamespace

import numpy as np
import small_cuts
import torch
from stepping import loop, mapped

import scanforge as sf
from fuzzing.memory import values_of

# The dimensions that a value may have: the batch, and three others.
_DIMS = range(4)
_TOLERANCES = {"float64": 1e-10, "float32": 1e-4, "bfloat16": 2**-6}
_FUNCTIONS = "tanh sin sigmoid exp abs where maximum logaddexp concatenate stack sum logsumexp"
_IN_TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in _FUNCTIONS.split()},
    softplus=torch.nn.functional.softplus,
    max=torch.amax,
)


def _index(dim, item):
    return (slice(None),) * dim + (item,)


class _Step:
    """Inside, each value has all four dimensions, with size 1 along those that it lacks.

    No operation enlarges a difference by much, so that errors stay near those of one step.
    """

    def __init__(self, dice, has_batch, has_kinks, is_affine):
        self._dice, self.has_kinks = dice, has_kinks
        self._has_matrices = has_matrices = dice.chance(0.25)
        mixed = {dim for dim in _DIMS[1:] if dice.chance(0.2 if is_affine else 0.5)}
        self._mixed = sorted(mixed | {2, 3} if has_matrices else mixed)
        self.sizes = [dice.vary([1, 2, 3, 5, 9]), *map(self._size, _DIMS[1:])]
        if has_matrices:
            self.sizes[3] = self.sizes[2]

        def drawn(counts, batch):
            chances = [batch, 0.5, *[0.85 if has_matrices else 0.5] * 2]
            return [{d for d in _DIMS if dice.chance(chances[d])} for _ in range(dice.pick(counts))]

        self.xs = drawn([1, 2, 3], 1 if has_batch else 0.7)
        self.outside = drawn([0, 1, 2], 0.2)
        self.states = drawn([1, 1, 2, 3], 1 if has_batch else 0.7)
        # The first x is the end of a wider array, along this dimension.
        self.wide = dice.pick([None, None, *sorted(self.xs[0] - {0})])

        # A value is its dimensions, and a function of the library and the values before it.
        self._values = [(dims, None) for dims in (*self.xs, *self.outside, *self.states)]
        self._inputs = range(len(self.xs) + len(self.outside))
        states, pool = range(len(self._inputs), len(self._values)), list(self._inputs)
        self._grow(pool)
        self._nexts = [self._affine(h, pool) for h in states] if is_affine else None
        pool += states
        self._grow(pool)
        self._nexts = self._nexts or [self._squashed(h, pool) for h in states]
        ys = [dice.pick([*pool[-3:], *self._nexts]) for _ in range(dice.pick([0, 1, 1, 1, 2]))]
        self._ys = [self._binary(y, states[0], lambda xp, a, b: a + b) for y in ys]

    def shape(self, dims):
        return tuple(self.sizes[dim] for dim in sorted(dims))

    def run(self, xp, outside, zeros, state, x):
        """`zeros` gives each part of the state its shape, whatever that of `initial` is."""
        x = list(x)
        if self.wide is not None:
            x[0] = x[0][_index(sorted(self.xs[0]).index(self.wide), slice(2, None))]
        given = [
            *x,
            *outside,
            *(h if z is None else h + z for h, z in zip(state, zeros, strict=True)),
        ]
        values = [
            value[tuple(slice(None) if dim in dims else None for dim in _DIMS)]
            for value, (dims, _) in zip(given, self._values, strict=False)
        ]
        for _, function in self._values[len(given) :]:
            values.append(function(xp, values))

        def squeezed(place):
            dims = self._values[place][0]
            return values[place][tuple(slice(None) if dim in dims else 0 for dim in _DIMS)]

        return tuple(map(squeezed, self._nexts)), tuple(map(squeezed, self._ys))

    def _size(self, dim):
        if dim in self._mixed:
            return self._dice.pick([1, 2, 2, 3, 4, 4, 5, 16 if dim == 3 else 3])
        return self._dice.vary(
            self._dice.pick([[1], [2, 3, 5], [7, 16, 17, 33] if dim == 1 else [4]])
        )

    def _add(self, dims, function):
        self._values.append((dims, function))
        return len(self._values) - 1

    def _unary(self, a, function, dims=None):
        dims = self._values[a][0] if dims is None else dims
        return self._add(dims, lambda xp, values: function(xp, values[a]))

    def _binary(self, a, b, function):
        dims = self._values[a][0] | self._values[b][0]
        return self._add(dims, lambda xp, values: function(xp, values[a], values[b]))

    def _grow(self, pool):
        for _ in range(self._dice.pick([0, 1, 2, 4, 6])):
            a, b = self._dice.pick(pool[-3:]), self._dice.pick(pool)
            dims = [dim for dim in self._mixed if dim in self._values[a][0]]
            if dims and self._dice.chance():
                pool.append(self._mix(a, b, self._dice.pick(dims)))
            else:
                pool.append(self._elementwise(a, b))

    def _elementwise(self, a, b):
        number = self._dice.fill.uniform(0.2, 0.9)
        smooth = [
            lambda xp, a, b: number * a - (1 - number) * b,
            lambda xp, a, b: xp.tanh(a) * xp.sin(b) / 2,
            lambda xp, a, b: xp.sigmoid(a) / (1 + xp.softplus(b)),
            lambda xp, a, b: xp.logaddexp(a, b) - number,
            lambda xp, a, b: xp.exp(-a * a) * number + b / 4,
        ]
        kinked = [lambda xp, a, b: xp.maximum(a, b), lambda xp, a, b: (xp.abs(a - number) + b) / 2]
        if self._dice.chance(0.15):  # an input is exact, so both sides take the same branch
            c = self._dice.pick(self._inputs)
            dims = set().union(*(self._values[place][0] for place in (a, b, c)))
            return self._add(dims, lambda xp, values: xp.where(values[c] > 0, values[a], values[b]))
        return self._binary(a, b, self._dice.pick(smooth + kinked * self.has_kinks))

    def _mix(self, a, b, dim):
        dims, size, others = self._values[a][0], self.sizes[dim], self._values[b][0]
        first, rest, last = (_index(dim, x) for x in (slice(1), slice(1, None), slice(-1, None)))
        kinds = ["mean", "logsumexp", "pick", "shift", "stack", *["max"] * self.has_kinks]
        if self._has_matrices:
            kinds += ["transpose"] * 2 + ["matmul"] * 4 * (3 in dims and 2 in others)
        match self._dice.pick(kinds):
            case "mean":
                return self._mean(a, dim)
            case "logsumexp" | "max" as name:
                return self._unary(
                    a, lambda xp, a: getattr(xp, name)(a, dim, keepdims=True), dims - {dim}
                )
            case "pick":
                return self._unary(a, lambda xp, a: a[last], dims - {dim})
            case "shift":
                return self._unary(a, lambda xp, a: xp.concatenate([a[rest], a[first] / 2], dim))
            case "stack":
                items = [_index(dim, place) for place in reversed(range(size))]
                return self._unary(a, lambda xp, a: xp.stack([a[item] for item in items], dim))
            case "transpose":
                return self._unary(a, lambda xp, a: a.mT, {{2: 3, 3: 2}.get(d, d) for d in dims})
        dims, size = (dims - {3}) | (others - {2}), self.sizes[3]
        return self._add(dims, lambda xp, v: xp.tanh(v[a]) @ xp.tanh(v[b]) / (2 * size))

    def _mean(self, a, dim):
        size, dims = self.sizes[dim], self._values[a][0] - {dim}
        return self._unary(a, lambda xp, a: xp.sum(a, dim, keepdims=True) / size, dims)

    def _fitted(self, h, pool):
        """One of the latest values that needs no lane reduced to fit the state."""
        room = self._values[h][0]
        fitting = [a for a in pool if self._values[a][0] <= room.union(self._mixed)]
        a = self._dice.pick(fitting[-3:]) if fitting else None
        for dim in sorted(self._values[a][0] - room) if fitting else ():
            a = self._mean(a, dim)
        return a

    def _affine(self, h, pool):
        gate, term = self._fitted(h, pool), self._fitted(h, pool)
        if gate is None:
            return self._unary(h, lambda xp, h: 0.9 * h + 0.1)
        dims = [dim for dim in self._mixed if dim in self._values[h][0]]
        if dims and self._dice.chance():
            h = self._binary(h, self._mean(h, dims[0]), lambda xp, a, b: (a - b) / 2)
        h = self._binary(h, gate, lambda xp, h, gate: xp.sigmoid(gate) * h)
        return self._binary(h, term, lambda xp, a, b: a + b)

    def _squashed(self, h, pool):
        return self._binary(h, self._fitted(h, pool), lambda xp, h, a: h / 2 + 0.3 * xp.tanh(a))


def _options(dice, memory, length, batch):
    options, rng = {}, dice.fill

    def line():
        return rng.random((*batch, length) if dice.chance() else length)

    if dice.chance(0.25):
        options["where"] = line() < dice.vary([0.1, 0.7, 1])
    if dice.chance(0.2):
        options["segments"] = np.cumsum(line() < dice.vary([0.01, 0.3]), -1)
    elif dice.chance(0.25):
        inner = np.sort(rng.integers(0, length + 1, dice.vary([0, 1, 5])))
        options["offsets"] = np.r_[0, inner, length]
    placed = {name: memory.place(x, may_repeat=False) for name, x in options.items()}
    return placed | {"reverse": dice.chance(0.3)}


def _arrays(dice, memory, step, dtype, axis, length, segments):
    """`initial`, `xs`, the arrays from outside, and the zeros that shape the state."""

    def drawn(shape, time=None):
        shape = _with_time(shape, axis, time)
        values = dice.fill.normal(size=shape).astype(dtype)
        return memory.place(values, may_repeat=not step.has_kinks)

    shapes = [list(step.shape(dims)) for dims in step.xs]
    if step.wide is not None:
        shapes[0][sorted(step.xs[0]).index(step.wide)] += 2
    initial, zeros = [], []
    for shape in map(step.shape, step.states):
        form = dice.pick(["whole", "whole", "shrunk", "number"])
        own = dice.shrunk(shape) if form == "shrunk" else shape
        initial.append(dice.fill.normal() if form == "number" else drawn(own, segments))
        zeros.append(None if form == "whole" else memory.place(np.zeros(shape, dtype)))
    outside = [drawn(step.shape(dims)) for dims in step.outside]
    return tuple(initial), [drawn(shape, length) for shape in shapes], outside, zeros


def _with_time(shape, axis, time):
    place = axis % (len(shape) + 1)
    return shape if time is None else (*shape[:place], time, *shape[place:])


def check_step(dice, memory, with_gradients=False):
    dtype = dice.pick(["float64", "float64", "float32", "float32", "bfloat16"])
    # Rounding could put the two sides of a kink's gradient apart, and so could a tie.
    has_kinks, is_affine = dtype == "float64" and dice.chance(), dice.chance(0.35)
    axis, is_cut = dice.pick([0, 1, 1, -1]), is_affine and dice.chance(0.7)
    step = _Step(dice, axis == 1, has_kinks, is_affine)
    length = dice.vary([64, 97, 300] if is_cut else [1, 2, 15, 16, 17, 33, 48, 70])
    options = _options(dice, memory, length, step.sizes[:1] if axis == 1 else ())
    segments = len(options["offsets"].values) - 1 if "offsets" in options else None
    arguments = _arrays(dice, memory, step, dtype, axis, length, segments)
    wanted = [with_gradients and dice.chance(0.8) for group in arguments[:3] for _ in group]

    def run(scan, math, initial, xs, outside, zeros, **options):
        """The results, and the gradients of a weighted sum of them."""
        rest, variables = iter(wanted), []

        def variable(x):
            if next(rest) and isinstance(x, torch.Tensor):
                variables.append(x := x.detach().requires_grad_())
            return x

        initial, xs, outside = mapped(variable, (initial, xs, outside))
        final, ys = scan(partial(step.run, math, outside, zeros), initial, xs, axis, **options)
        return (*final, *ys, *(_gradients([*final, *ys], variables) if variables else ()))

    def scan(*arguments, **options):
        return run(sf.scan, sf.math, *arguments, **options)

    def whole_loop(function, initial, *arguments, **options):
        shapes = (_with_time(step.shape(dims), axis, segments) for dims in step.states)
        initial = (torch.as_tensor(x, dtype=torch.float64) for x in initial)
        initial = tuple(map(torch.broadcast_to, initial, shapes))
        return loop(function, initial, *arguments, **options, xp=torch)

    def exact(x):
        if not isinstance(x, np.ndarray):
            return x
        return torch.from_numpy(x.astype("f8") if x.dtype == dtype else x)

    with small_cuts.small() if is_cut else contextlib.nullcontext():
        got = memory.call(scan, *arguments, **options)
    arguments, options = mapped(exact, values_of((arguments, options)))
    reference = run(whole_loop, _IN_TORCH, *arguments, **options)
    for place, (own, other) in enumerate(zip(got, reference, strict=True)):
        other = other.detach().numpy()
        assert own.shape == other.shape, f"result {place}: {own.shape}, not {other.shape}"
        error = abs(own.astype("f8") - other).max()
        assert error <= _TOLERANCES[dtype] * (1 + abs(other).max()), f"result {place}: {error}"


def check_step_gradients(dice, memory):
    check_step(dice, memory, with_gradients=True)


def _gradients(results, variables):
    """The weights are small positive integers, which every type holds."""
    results = [y for y in results if y.requires_grad]
    if not results:
        return [torch.zeros_like(x) for x in variables]
    weights = [(1 + torch.arange(y.numel()) % 3).reshape(y.shape).to(y) for y in results]
    return torch.autograd.grad(results, variables, weights, materialize_grads=True)
