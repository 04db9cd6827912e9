"""Each kind of kernel on shapes that end inside a tile. `tools/sanitize.sh` runs these."""

import itertools

import numpy as np
import plain_loop
import pytest
import reference
import torch
import walks
from inputs import operands_for, options_for
from reference import assert_identical, sample
from targets import LONG, TorchTarget, describe

import scanforge as sf
from scanforge._backends.gpu import tuning
from scanforge._engine.walk import Extent

pytestmark = pytest.mark.slow

# Sizes that are multiples of 16 move in whole pieces.
SHAPES = [
    ((7, 37), 1),
    ((3, 2064), 1),
    ((1, LONG), 1),
    ((2, 20_016), 1),
    ((2, 301, 37), 1),
    ((2, 9001, 5), 1),
    ((1501, 48), 0),
    ((901, 203), 0),
    ((3, 1501), 0),
]


class Unpadded(TorchTarget):
    """An array ends where its allocation does."""

    def array(self, values, *, writable=False):
        raw = torch.from_numpy(values.copy().reshape(-1).view(np.uint8)).to(self.device)
        return raw.view(self.dtype(values.dtype.name)).reshape(values.shape)


@pytest.fixture
def unpadded(torch_target):
    return Unpadded(torch_target.name)


@pytest.mark.parametrize(("shape", "axis"), SHAPES, ids=describe)
@pytest.mark.parametrize(
    ("scan", "dtype", "names"),
    [
        ("cumsum", "bfloat16", "reverse include_initial"),
        ("logcumsumexp", "complex64", "exclusive initial return_final"),
        ("cummax", "int8", "segments return_indices"),
        ("linear_recurrence", "float32", "where offsets reverse"),
    ],
)
def test_a_scan(unpadded, scan, dtype, names, shape, axis):
    options = options_for(scan, names, shape, axis, dtype)
    unpadded.check(scan, *operands_for(scan, shape, dtype), **options)


@pytest.mark.parametrize(("shape", "axis"), SHAPES, ids=describe)
def test_a_gradient(unpadded, shape, axis):
    x, ones = sample(shape), np.ones(shape, "float32")
    start = np.full(np.delete(shape, axis), -np.inf)
    _, (expected, _) = plain_loop.derivatives(
        "logcumsumexp", [x], [x, start], [ones], axis=axis, initial=start
    )
    gradient = unpadded.gradient(lambda x: sf.logcumsumexp(x, axis), x)
    reference.assert_close(gradient, expected, eps=256)


@pytest.mark.parametrize(("shape", "axis"), SHAPES, ids=describe)
def test_carries_that_cancel(unpadded, shape, axis):
    gates, terms = np.full(shape, 30, "float32"), np.full(shape, -29, "float32")
    assert (unpadded.run(sf.linear_recurrence, gates, terms, axis, initial=1) == 1).all()


@pytest.mark.parametrize(("shape", "axis"), [((3, 20_011), 1), ((901, 203), 0)], ids=describe)
def test_a_scan_in_order(unpadded, shape, axis):
    x = sample(shape)
    clamped = unpadded.run(
        lambda x: sf.associative_scan(lambda h, x: sf.math.maximum(h + x, 0), x, axis, identity=0),
        x,
    )
    steps = itertools.accumulate(np.moveaxis(x, axis, 0), lambda h, x: np.maximum(h + x, 0))
    assert_identical(clamped, np.stack(list(steps), axis))


def test_many_arrays(unpadded):
    assert sf.all_finite([unpadded.array(sample(size)) for size in (1, 3, 4, 5, 1001, 70_003)])


@pytest.mark.parametrize("shape", [(10_003,), (301, 37)], ids=describe)
@pytest.mark.parametrize("dtype", ["float8_e5m2", "float32"])
def test_the_ieee_functions(unpadded, dtype, shape):
    x, y = sample(shape, dtype), sample(shape[::-1], dtype, seed=1)
    stepped = unpadded.run(lambda x, y: sf.nextafter(x, y.t()), x, y)
    assert_identical(stepped, reference.nextafter(x, y.T))
    assert_identical(unpadded.run(sf.ulp_distance, x, stepped), reference.ulp_distance(x, stepped))
    assert unpadded.run(sf.isfinite, x).all()
    assert unpadded.run(sf.all_finite, x)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="offsets on the host are checked")
def test_wrong_offsets_on_cuda():
    x = torch.ones(1001, device="cuda")
    for offsets in [-(2**40), 5, 2**40], [1001, 1002, -1], [900, 3, 1000]:
        options = {"offsets": torch.tensor(offsets, device="cuda"), "return_final": True}
        values, finals = sf.cumsum(x, 0, out=torch.full_like(x, torch.nan), **options)
        assert values.min() >= 1
        assert finals.shape == (2,)


@pytest.mark.parametrize("name", [*walks.SAMPLES, "team", "loops"])
def test_a_walk(unpadded, name):
    others = {"team": lambda: walks.selective(16, True), "loops": lambda: walks.matrices(15)}
    walks.check(unpadded, (walks.SAMPLES | others)[name](), Extent(37, (2, 37), 5))


@pytest.mark.parametrize("length", [101, 112])
def test_a_walk_in_slices(unpadded, monkeypatch, length):
    monkeypatch.setattr(tuning, "WALK", tuning.WALK._replace(sliced_bytes=0, shortest_slice=16))
    walks.check(unpadded, walks.selective(16, True), Extent(length, (2, 37), 5))
