"""Random graphs of small whole numbers, whose results are exact in any order of loops."""

import random

import numpy as np
import pytest
import walks
from targets import NumPyTarget

from scanforge._backends.cpu import tuning
from scanforge._dtypes import FLOAT32
from scanforge._engine.walk import Extent
from scanforge._expr import core, stages
from scanforge._expr.graph import const, where
from scanforge._expr.walk import Output, Pass, Port, Walk, argument, state

SIZES = 1, 2, 5, 11


class Drawer:
    def __init__(self, seed):
        self.dice, self.nodes = random.Random(seed), []

    def shape(self):
        return tuple(self.dice.choices(SIZES, k=self.dice.randrange(3)))

    def fitted(self, shape):
        """Some node, brought to that shape."""
        dice = self.dice
        x = dice.choice(self.nodes[-dice.choice([3, 99]) :])
        if x.shape == shape and dice.random() < 0.7:
            return x
        while len(x.shape) > len(shape) or (x.shape and dice.random() < 0.2):
            op = dice.choice(sorted(core.REDUCTIONS))
            x = self.kept(core.reduce(op, x, dice.randrange(len(x.shape))).cast(FLOAT32))
        places = dice.sample(range(len(shape)), len(x.shape))
        for dim, size in enumerate(shape[place] for place in places):
            while x.shape[dim] < size:
                entries = range(1, 2 * x.shape[dim], 2)
                spread = core.pad(x, dim, entries, entries.stop)
                x = dice.choice([spread, core.concatenate([x, -x], dim)])
            x = core.take(x, dim, range(x.shape[dim])[:: dice.choice([1, -1])][:size])
        return core.expand(x, shape, places)

    def kept(self, node):
        self.nodes.append(walks.call("remainder", node, const(7, FLOAT32)) - 3)
        return self.nodes[-1]

    def grown(self, shape):
        a, b = self.fitted(shape), self.fitted(self.dice.choice([shape, ()]))
        if self.dice.random() < 0.3:
            wider = (*shape, self.dice.choice(SIZES))
            b = core.reduce("sum", self.fitted(wider) * self.fitted(wider), len(shape))
        if shape and self.dice.random() < 0.2:
            a = a + core.broadcast(core.iota(shape[-1]).cast(FLOAT32), shape)
        return self.kept(self.dice.choice([a + b, a * b, where(a < b, a, -b)]))

    def parts(self, first):
        """Starts and nexts. A next may be a mere view of the state."""
        shapes = [self.shape() for _ in range(2)]
        self.nodes += [state(number, FLOAT32, x) for number, x in enumerate(shapes, first)]
        nexts = tuple(self.dice.choice([self.grown, self.grown, self.fitted])(x) for x in shapes)
        return tuple(core.full(1, FLOAT32, shape) for shape in shapes), nexts


def port(shape, has_time=True, has_lanes=True):
    rank = 2 + len(shape)
    return Port(rank, 0 if has_time else None, (1 if has_lanes else None,), tuple(range(2, rank)))


def drawn(seed):
    draw = Drawer(seed)
    cores, chance = [draw.shape() for _ in range(3)], lambda: draw.dice.random() < 0.7
    draw.nodes += [argument(number, FLOAT32, shape) for number, shape in enumerate(cores)]
    inputs = tuple(port(shape, chance(), chance()) for shape in cores)
    forward = draw.parts(0)
    last = draw.parts(2) if seed % 2 else forward
    values = [draw.grown(draw.shape()), draw.fitted(draw.shape())]
    outputs = [Output(port(x.shape, True, chance()), x, FLOAT32) for x in values]
    for number, x in enumerate(last[0], 2 * (seed % 2)):
        final = state(number, FLOAT32, x.shape)
        outputs.append(Output(port(x.shape, False, chance()), final, FLOAT32))
    saves = tuple(port(x.shape) for x in forward[0])
    passes = [Pass(*forward, ())] * (seed % 2) + [Pass(*last, tuple(outputs))]
    return Walk(1, inputs, passes[0], chance(), (*passes, None)[1], saves), cores


def check(seed):
    walk, cores = drawn(seed)
    rng = np.random.default_rng(seed)
    for lanes in 1, 11:
        extent = Extent(19, (lanes,))
        shapes = [extent.shape(*pair) for pair in zip(walk.inputs, cores, strict=True)]
        given = {n: rng.integers(-3, 4, x).astype(np.float32) for n, x in enumerate(shapes)}
        walks.check(NumPyTarget(), walks.Sample(walk, lambda *_, x=given: x, 0), extent)


@pytest.mark.parametrize("seed", range(6))
def test_random_graph(seed, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_UNROLLED_OPERATIONS", 0)
    if seed % 3 == 0:
        monkeypatch.setattr(tuning, "LONG_WALK", 0)
        monkeypatch.setattr(tuning, "FUNCTION_OPERATIONS", 9)
    check(seed)


def test_an_update_and_its_sum_share_one_loop():
    h, gate, weight = (argument(number, FLOAT32, (64,)) for number in range(3))
    new = walks.call("exp", gate) * h
    total = core.reduce("sum", new * weight, 0)
    (stage,) = stages.stages([new, total], {h, gate, weight})
    assert (stage.shape, stage.dim, stage.stored) == ((64,), 0, [new, total])


def test_a_product_of_matrices_stores_only_its_result():
    p, q = (argument(number, FLOAT32, (32, 32)) for number in range(2))
    result = walks.product(p, q)
    assert [stage.stored for stage in stages.stages([result], {p, q})] == [[result]]
